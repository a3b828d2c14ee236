"""Plain NumPy transcriptions of csGM-LDA's equations, on dense (tag, topic, component) arrays.

Tests compare the kernels with these in float64, and the benchmarks time them in float32.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array
from scipy.special import digamma, expit, gammaln, logit, logsumexp, softmax, xlogy
from sklearn.linear_model import Ridge
from sklearn.preprocessing import normalize


class Dense(NamedTuple):
    alpha: np.ndarray  # (K,)
    beta: np.ndarray  # (C, K)
    mu: np.ndarray  # (C, K, D)
    precision: np.ndarray
    log_scale: np.ndarray  # log of each Gaussian's normalising constant


def densify(model, dtype=np.float64):
    mu = (model.topic_mean[None] + model.offset[:, None]).astype(dtype)
    precision = np.broadcast_to(model.pooled_precision, mu.shape).astype(dtype)
    live = model.slot >= 0
    mu[live], precision[live] = model.mean[model.slot[live]], model.precision[model.slot[live]]
    log_scale = 0.5 * np.log(precision / (2 * np.pi))
    return Dense(model.alpha, np.exp(model.log_beta).astype(dtype), mu, precision, log_scale)


def log_gaussians(dense, v, tag):
    return dense.log_scale[tag] - 0.5 * dense.precision[tag] * (v - dense.mu[tag]) ** 2


def infer_one(dense, v, tags, rounds, eta=None):
    """Eq. 18. Returns eta (K,), phi (M, K), zeta (K, D), and log prod_m p(v_d | k, w_m)."""
    log_p = sum(log_gaussians(dense, v, tag) for tag in tags)
    beta = dense.beta[tags]
    if eta is None:
        whole = np.log(dense.alpha) + log_p.sum(axis=1) + np.log(beta).sum(axis=0)
        eta = dense.alpha + (len(v) + len(tags)) * softmax(whole)
    # Floors keep float32 clear of denormals, which would slow this baseline unfairly.
    floor = -30 if log_p.dtype == np.float32 else -300
    p = np.exp(np.maximum(log_p - log_p.max(axis=0), floor))
    for done in range(rounds + 1):
        weight = np.exp(np.maximum(digamma(eta) - digamma(eta.sum()), floor)).astype(p.dtype)
        phi = beta * weight.astype(np.float64)
        phi /= phi.sum(axis=1, keepdims=True)
        inverse = 1 / (weight @ p)
        if done < rounds:
            eta = dense.alpha + phi.sum(axis=0) + weight * (p @ inverse)
    return eta, phi, weight[:, None] * p * inverse, log_p


def bound_one(dense, tags, eta, phi, zeta, log_p):
    """The appendix's expansion of the bound, term by term."""
    log_theta, alpha = digamma(eta) - digamma(eta.sum()), dense.alpha
    return (
        (gammaln(alpha.sum()) - gammaln(alpha).sum() + (alpha - 1) @ log_theta)
        + (phi * (log_theta + np.log(dense.beta[tags]))).sum()
        + (zeta * (log_theta[:, None] + log_p)).sum()
        - (gammaln(eta.sum()) - gammaln(eta).sum() + (eta - 1) @ log_theta)
        - xlogy(phi, phi).sum()
        - xlogy(zeta, zeta).sum()
    )


def e_step(dense, features, tag_lists, rounds=10):
    """The sums of Eq. 19: phi (C, K), and zeta times 1, v and v^2 (3, C, K, D)."""
    uses, moments = np.zeros(dense.beta.shape), np.zeros((3, *dense.mu.shape), dense.mu.dtype)
    for v, tags in zip(features, tag_lists, strict=True):
        _, phi, zeta, _ = infer_one(dense, v, tags, rounds)
        uses[tags] += phi
        for power, weighted in enumerate((zeta, zeta * v, zeta * (v * v))):
            for tag in tags:
                moments[power, tag] += weighted
    return uses, moments


def m_step(uses, moments):
    """Eq. 19: beta, mu and sigma^2."""
    mass = np.maximum(moments[0], 1e-30)
    mu = moments[1] / mass
    return uses / uses.sum(axis=0), mu, moments[2] / mass - mu**2


def odds_scores(model, v, smoothing, temperature, topic_temperature):
    dense, pooled = densify(model), model.pooled_precision.astype(np.float64)
    in_topic = 0.5 * (np.log(pooled / (2 * np.pi)) - pooled * (v - model.topic_mean) ** 2).sum(
        axis=1
    )
    q = softmax(in_topic / topic_temperature + np.log(model.topic_images))
    frequency = (model.pair_images.sum(axis=1, keepdims=True) + 0.5) / (
        model.topic_images.sum() + 1
    )
    pi = (model.pair_images + smoothing * frequency) / (model.topic_images + smoothing)
    in_pair = log_gaussians(dense, v, slice(None)).sum(axis=2)
    return expit(logit(pi) + (in_pair - in_topic) / temperature) @ q


def monte_carlo_scores(dense, v, thetas, temperature=1.0):
    """Eq. 21 with the product over features, every Gaussian evaluated directly."""
    thetas, joint = thetas.astype(dense.mu.dtype), []
    for tag in range(len(dense.mu)):
        density = np.exp(np.maximum(log_gaussians(dense, v, tag), -40))
        log_features = np.log(thetas @ density).sum(axis=1)
        joint.append(logsumexp(log_features / temperature, b=thetas @ dense.beta[tag]))
    return softmax(joint)


def corr_lda_by_tokens(words, tags, pi, beta, alpha, rounds):
    """Eq. 3.5 to 3.7 as printed, with `words` listing each token. Returns gamma, phi, lambda, L."""
    count = len(words)
    gamma, lam = alpha + count / len(alpha), np.full((len(tags), count), 1 / count)
    log_pi, log_beta = np.log(pi[words]), np.log(beta[tags])
    for _ in range(rounds):
        phi = softmax(log_pi + digamma(gamma) - digamma(gamma.sum()) + lam.T @ log_beta, axis=1)
        gamma = alpha + phi.sum(axis=0)
        lam = softmax(log_beta @ phi.T, axis=1)
    log_theta = digamma(gamma) - digamma(gamma.sum())
    bound = gammaln(alpha.sum()) - gammaln(alpha).sum() + (alpha - gamma) @ log_theta
    bound += gammaln(gamma).sum() - gammaln(gamma.sum())
    bound += (phi * (log_theta + log_pi)).sum() - xlogy(phi, phi).sum()
    bound += (lam * (log_beta @ phi.T - np.log(count))).sum() - xlogy(lam, lam).sum()
    return gamma, phi, lam, bound


def corr_lda_e_step(counts, tags, pi, beta, alpha, rounds, tolerance):
    """The same over unique codewords, in float32, with all items padded into one array."""
    lengths, uses = np.diff(counts.indptr), np.diff(tags.indptr)
    has_word, has_tag = (np.arange(n.max()) < n[:, None] for n in (lengths, uses))
    words, labels = np.zeros(has_word.shape, int), np.zeros(has_tag.shape, int)
    weights = np.zeros(has_word.shape, np.float32)
    words[has_word], weights[has_word], labels[has_tag] = counts.indices, counts.data, tags.indices
    alpha, total = alpha.astype(np.float32), weights.sum(axis=1, keepdims=True)
    table, log_beta = pi[words], np.log(beta)[labels] * has_tag[..., None]
    gamma = alpha + total / len(alpha)
    lam = has_tag[:, :, None] * has_word[:, None, :] / total[..., None]
    phi, live = np.empty_like(table), np.arange(len(gamma))
    for _ in range(rounds):
        exponent = lam[live].swapaxes(1, 2) @ log_beta[live] + digamma(gamma[live])[:, None]
        some = np.exp(np.maximum(exponent - exponent.max(axis=2, keepdims=True), -40)) * table[live]
        some /= some.sum(axis=2, keepdims=True)
        updated = alpha + (weights[live, None] @ some)[:, 0]
        fit = np.exp(log_beta[live] @ some.swapaxes(1, 2))
        lam[live] = has_tag[live, :, None] * fit / (fit @ weights[live, :, None])
        moved = np.abs(updated - gamma[live]).sum(axis=1) >= tolerance * total[live, 0]
        phi[live], gamma[live], live = some, updated, live[moved]
        if len(live) == 0:
            break
    phi *= weights[..., None]

    def by(index, values, size):
        ones = (np.ones(index.size, np.float32), (index.ravel(), np.arange(index.size)))
        return csr_array(ones, (size, index.size)) @ values.reshape(index.size, -1)

    return gamma, by(words, phi, len(pi)), by(labels, lam @ phi, len(beta))


def linear_layer(tensors, x, name, dot="."):
    weight = tensors[f"{name}{dot}weight"]
    return x @ weight.reshape(-1, x.shape[-1]).T + tensors[f"{name}{dot}bias"]


def layer_norm(tensors, x, name, dot="."):
    x = (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-6)
    return x * tensors[f"{name}{dot}weight"] + tensors[f"{name}{dot}bias"]


def pooled_features(summary, tokens):
    """Generalised max pooling is a ridge regression from each unit token to 1."""
    regression = Ridge(alpha=3, fit_intercept=False)
    pooled = regression.fit(normalize(tokens), np.ones(len(tokens))).coef_
    return (normalize([summary, pooled]) * np.sqrt([[1 / 3], [2 / 3]])).ravel()
