"""csGM-LDA's inner loops. N images, D components, K topics, C tags; M is one image's tag count.

`model` is a `parameters.Parameters`. Images' tags come as CSR arrays, `tag_start` and `tag_index`.
"""

import math

import numpy as np

from distlda.engine.jit import kernel
from distlda.methods.csgm_lda.parameters import Parameters

Array = np.ndarray

LOG_TWO_PI = math.log(2 * math.pi)
# A topic whose eta is below this has exp(E log theta) under e^-20, and never gains mass again.
ACTIVE_ETA = 0.05
# Keeps products of two exponentials clear of denormals, which are many times slower.
LOWEST_EXPONENT = -300.0
LOWEST_ZETA = 1e-20


@kernel
def digamma(x: float) -> float:
    shift = 0.0
    while x < 10:
        shift -= 1 / x
        x += 1
    y = 1 / (x * x)
    series = y * (1 / 12 - y * (1 / 120 - y * (1 / 252 - y * (1 / 240 - y / 132))))
    return shift + math.log(x) - 0.5 / x - series


@kernel
def _shortlist(fit: Array, tags: Array, model: Parameters, score: Array, topics: Array) -> None:
    """Overwrites `topics` (S,) with the best by the topics' own Gaussians and the tags' beta."""
    weight = max(len(tags), 1)
    for k in range(len(score)):
        score[k] = weight * fit[k]
    for tag in tags:
        log_beta = model.log_beta[tag]
        for k in range(len(score)):
            score[k] += log_beta[k]
    size = 0
    for k in range(len(score)):
        if size < len(topics):
            size += 1
        elif score[k] <= score[topics[size - 1]]:
            continue
        place = size - 1
        while place > 0 and score[topics[place - 1]] < score[k]:
            topics[place] = topics[place - 1]
            place -= 1
        topics[place] = k


@kernel
def _whole_image_fit(v: Array, tags: Array, k: int, model: Parameters, pooled_log: float) -> float:
    """log p(v, tags | k), if every feature and tag took topic k."""
    total = 0.0
    centre, pooled = model.topic_mean[k], model.pooled_precision
    for tag in tags:
        slot = model.slot[tag, k]
        squares = np.float32(0)
        if slot >= 0:
            mean, precision = model.mean[slot], model.precision[slot]
            for d in range(len(v)):
                squares += precision[d] * (v[d] - mean[d]) * (v[d] - mean[d])
            total += 0.5 * model.log_precision[slot]
        else:
            offset = model.offset[tag]
            for d in range(len(v)):
                gap = v[d] - centre[d] - offset[d]
                squares += pooled[d] * gap * gap
            total += 0.5 * pooled_log
        total += model.log_beta[tag, k] - 0.5 * squares
    if len(tags) == 0:
        for d in range(len(v)):
            total -= 0.5 * pooled[d] * (v[d] - centre[d]) ** 2
        total += 0.5 * pooled_log
    return total - 0.5 * LOG_TWO_PI * len(v) * max(len(tags), 1)


@kernel
def _feature_fit(
    v: Array, tags: Array, k: int, model: Parameters, out: Array, scale: Array
) -> None:
    """Overwrites `out` (D,) with log prod_m p(v_d | k, w_m) + a constant, and `scale` (D,)."""
    centre, pooled = model.topic_mean[k], model.pooled_precision
    out[:] = 0
    scale[:] = 1
    for m in range(max(len(tags), 1)):
        slot = model.slot[tags[m], k] if len(tags) else -1
        if slot >= 0:
            mean, precision = model.mean[slot], model.precision[slot]
            for d in range(len(v)):
                out[d] -= 0.5 * precision[d] * (np.float64(v[d]) - mean[d]) ** 2
                scale[d] *= precision[d]
        else:
            offset, tagged = model.offset[tags[m] if len(tags) else 0], min(len(tags), 1)
            for d in range(len(v)):
                out[d] -= 0.5 * pooled[d] * (np.float64(v[d]) - centre[d] - tagged * offset[d]) ** 2
                scale[d] *= pooled[d]
        # One logarithm for many tags, taken before their product can overflow.
        if m % 16 == 15 or m >= len(tags) - 1:
            for d in range(len(v)):
                out[d] += 0.5 * math.log(scale[d])
                scale[d] = 1


@kernel
def _exponentiate(table: Array) -> float:
    """Overwrites `table` with exp(table - each column's largest). Returns the sum of those."""
    peak = table[0].copy()
    for row in table:
        for j in range(len(peak)):
            peak[j] = max(peak[j], row[j])
    for row in table:
        for j in range(len(peak)):
            row[j] = 1.0 if row[j] == peak[j] else math.exp(max(row[j] - peak[j], LOWEST_EXPONENT))
    return peak.sum()


@kernel
def _mix(table: Array, alpha: Array, eta: Array, eta_sum: float, rounds: int, tol: float) -> float:
    """Eq. 18 for one image, whose D features and M tags are the columns of `table` (A, D + M).

    `table` comes as log-likelihoods and is overwritten with zeta and phi. `eta` (A,) is updated.
    Returns the columns' part of the bound.
    """
    bound = _exponentiate(table)
    weight, inverse = np.empty(len(eta)), np.empty(table.shape[1])
    settled = False
    for done in range(rounds + 1):
        inverse[:] = 0
        for a in range(len(eta)):
            weight[a] = math.exp(max(digamma(eta[a]) - digamma(eta_sum), LOWEST_EXPONENT))
            for j in range(len(inverse)):
                inverse[j] += weight[a] * table[a, j]
        for j in range(len(inverse)):
            inverse[j] = 1 / inverse[j]
        if settled or done == rounds:
            break
        settled = True
        for a in range(len(eta)):
            mass = 0.0
            for j in range(len(inverse)):
                mass += table[a, j] * inverse[j]
            updated = alpha[a] + weight[a] * mass
            settled = settled and abs(updated - eta[a]) < tol
            eta[a] = updated
    for a in range(len(eta)):
        for j in range(len(inverse)):
            table[a, j] *= weight[a] * inverse[j]
    return bound - np.log(inverse).sum()


@kernel
def _start_eta(fits: Array, alpha: Array, words: int, eta: Array) -> None:
    """Overwrites `eta`, so that theta starts as the whole image's posterior over topics."""
    peak = fits.max()
    for s in range(len(eta)):
        eta[s] = alpha[s] * math.exp(max(fits[s] - peak, LOWEST_EXPONENT))
    total = eta.sum()
    for s in range(len(eta)):
        eta[s] = alpha[s] + words * eta[s] / total


@kernel
def infer(
    v: Array,
    tag_start: Array,
    tag_index: Array,
    topic_fit: Array,
    model: Parameters,
    shortlist: int,
    prune: bool,
    warm_eta: Array,
    rounds: int,
    tol: float,
) -> tuple[Array, Array, Array, Array, Array, Array, float]:
    """The posterior of each image in `v` (N, D), on its active topics. Overwrites nothing.

    `warm_eta` is (N, K), or empty for a cold start. An entry is one image and one active topic.
    Returns for each entry its image, topic, eta and row of `zeta` (-1 where zeta is all ones); then
    `zeta` (rows, D); `phi`, entry after entry, a value for each of the image's tags; and the bound.
    """
    images, width = v.shape
    image_of = np.empty(images * shortlist, np.int64)
    topic_of, zeta_of = np.empty_like(image_of), np.empty_like(image_of)
    eta_of = np.empty(images * shortlist)
    # Sized for the worst case. Pages that are never written cost nothing.
    zeta = np.empty((images * shortlist, width), np.float32)
    phi = np.empty((tag_start[-1] - tag_start[0]) * shortlist)
    entries = zetas = phis = 0

    topics, score, scale = (
        np.empty(shortlist, np.int64),
        np.empty(len(model.alpha)),
        np.empty(width),
    )
    fits, alpha, eta = np.empty(shortlist), np.empty(shortlist), np.empty(shortlist)
    alpha_sum, pooled_log = (
        model.alpha.sum(),
        np.log(model.pooled_precision.astype(np.float64)).sum(),
    )
    bound = 0.0
    for n in range(images):
        tags = tag_index[tag_start[n] : tag_start[n + 1]]
        words = width + len(tags)
        _shortlist(topic_fit[n], tags, model, score, topics)
        for s, k in enumerate(topics):
            fits[s], alpha[s] = _whole_image_fit(v[n], tags, k, model, pooled_log), model.alpha[k]
        if len(warm_eta):
            eta[:] = warm_eta[n][topics]
        else:
            _start_eta(fits, alpha, words, eta)
        active = 0
        for s in range(shortlist):
            if not prune or eta[s] >= min(ACTIVE_ETA, words / shortlist):
                topics[active], fits[active] = topics[s], fits[s]
                alpha[active], eta[active] = alpha[s], eta[s]
                active += 1

        eta_sum = alpha_sum + words
        if active == 1:
            eta[0] = alpha[0] + words
            bound += fits[0] + words * (digamma(eta[0]) - digamma(eta_sum))
            zeta_of[entries] = -1
            phi[phis : phis + len(tags)] = 1
            phis += len(tags)
        else:
            table = np.empty((active, words))
            for a in range(active):
                _feature_fit(v[n], tags, topics[a], model, table[a, :width], scale)
                for m, tag in enumerate(tags):
                    table[a, width + m] = model.log_beta[tag, topics[a]]
            bound += _mix(table, alpha[:active], eta[:active], eta_sum, rounds, tol)
            bound -= 0.5 * LOG_TWO_PI * width * max(len(tags), 1)
            for a in range(active):
                for d in range(width):
                    zeta[zetas, d] = table[a, d] if table[a, d] > LOWEST_ZETA else 0
                for m in range(len(tags)):
                    phi[phis + m] = table[a, width + m]
                zeta_of[entries + a] = zetas
                zetas, phis = zetas + 1, phis + len(tags)

        bound += math.lgamma(alpha_sum) - math.lgamma(eta_sum)
        for a in range(active):
            bound += math.lgamma(eta[a]) - math.lgamma(alpha[a])
            bound += (alpha[a] - eta[a]) * (digamma(eta[a]) - digamma(eta_sum))
            image_of[entries], topic_of[entries], eta_of[entries] = n, topics[a], eta[a]
            entries += 1
    return (
        image_of[:entries],
        topic_of[:entries],
        eta_of[:entries],
        zeta_of[:entries],
        zeta[:zetas],
        phi[:phis],
        bound,
    )


@kernel
def add_moments(
    v: Array, zeta: Array, image_of: Array, zeta_of: Array, row_of: Array, sums: Array
) -> None:
    """The sums of Eq. 19. Adds each entry's zeta, zeta v and zeta v^2 to `sums[row, : 3 D]`."""
    width = v.shape[1]
    for e in range(len(image_of)):
        x, row = v[image_of[e]], sums[row_of[e]]
        mass, first, second = row[:width], row[width : 2 * width], row[2 * width : 3 * width]
        if zeta_of[e] < 0:
            for d in range(width):
                mass[d] += 1
                first[d] += x[d]
                second[d] += np.float64(x[d]) * x[d]
        else:
            share = zeta[zeta_of[e]]
            for d in range(width):
                weighted = np.float64(share[d]) * x[d]
                mass[d] += share[d]
                first[d] += weighted
                second[d] += weighted * x[d]


@kernel
def fit_offsets(
    sums: Array, tag_of: Array, topic_of: Array, centres: Array, prior: float, tags: int
) -> Array:
    """Each tag's mean distance from the topics' means, shrunk toward zero: float32 (tags, D)."""
    width = centres.shape[1]
    total, mass = np.zeros((tags, width)), np.full((tags, width), prior + 1e-30)
    for p in range(len(sums)):
        row, tag, centre = sums[p], tag_of[p], centres[topic_of[p]]
        for d in range(width):
            total[tag, d] += row[width + d] - row[d] * centre[d]
            mass[tag, d] += row[d]
    return (total / mass).astype(np.float32)


@kernel
def fit_gaussians(
    sums: Array,
    tag_of: Array,
    topic_of: Array,
    centres: Array,
    offsets: Array,
    pooled: Array,
    mean_prior: float,
    variance_prior: float,
    floor: float,
    means: Array,
    precisions: Array,
) -> None:
    """Eq. 19 under a normal-inverse-gamma prior. Overwrites `means` and `precisions` (P, D).

    The prior's mean is the topic's centre plus the tag's offset, and its variance is `pooled`.
    """
    width = centres.shape[1]
    # With no prior, a component that has no mass would be 0/0.
    kappa, nu = mean_prior + 1e-30, variance_prior + 1e-30
    for p in range(len(sums)):
        centre, offset, row = centres[topic_of[p]], offsets[tag_of[p]], sums[p]
        mass, first, second = row[:width], row[width : 2 * width], row[2 * width : 3 * width]
        mean_out, precision_out = means[p], precisions[p]
        for d in range(width):
            expected = np.float64(centre[d]) + offset[d]
            mean = (first[d] + kappa * expected) / (mass[d] + kappa)
            squares = second[d] - 2 * mean * first[d] + mean * mean * mass[d]
            squares += kappa * (mean - expected) ** 2 + nu * pooled[d]
            mean_out[d] = mean
            precision_out[d] = (mass[d] + nu) / max(squares, floor * (mass[d] + nu))
