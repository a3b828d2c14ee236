"""What tags' names say about an image, and how far each tag's examples bear its name out.

An image's *match* with a tag is its cosine with the tag's name, centred over images and over tags.
A tag's *trust* is the probability, given its examples, that its name describes them.
The constants were chosen on training folds of Flickr8k, Corel-5K and MIRFlickr.
"""

import numpy as np
from scipy.sparse import csr_array

from distlda.methods.curve import sigmoid
from distlda.methods.data import Examples, Rows, Size
from distlda.methods.pairs import Pairs, draw_pairs, fit_logistic, row_spans
from distlda.storage.arrays import Arrays

DIMENSIONS = {
    "match_weights": ("feature", "tag"),
    **dict.fromkeys(
        ("match_shift", "match_spread", "name_trust", "name_slope", "name_base"), ("tag",)
    ),
    "usual_trust": ("one",),
    "related_tags": ("tag", "related"),
    "related_weights": ("tag", "related"),
}
# A match of 1 is this much cosine, about its deviation over ordinary photos.
MATCH_UNIT = 0.0165
# What all names have in common is taken out of each. With few tags that would take their meaning
# too, so the mean counts this many more names of zero.
_ABSENT_NAMES = 3
# The log-odds of a tag with no example rise by this for each unit of match.
NAME_ALONE_SLOPE = 1.3

# The share of a match that comes from the collection's own images, halved by so many tagged ones.
_ADAPTED_SHARE, _ADAPTED_HALVED_BY, _LEAST_ADAPTED = 0.35, 500, 0.1
_ADAPTING_RIDGE, _LEAST_POOL = 5e-4, 200
_TAGS_AT_ONCE = 1024

# How many deviations a tag's examples match above its other images, as a mean and a spread over
# tags: where the name describes them, and where it does not.
_APT, _INAPT = (1.8, 0.7), (0.0, 0.35)
# The shares of a vocabulary's names that may be apt, and how likely each is before any example.
_VOCABULARIES = {0.002: 0.15, 0.2: 0.03, 0.4: 0.04, 0.6: 0.08, 0.8: 0.2, 0.97: 0.5}
# Below this share of apt names, an unseen tag's odds fall in proportion, at most by that factor.
_UNDOUBTED, _LEAST_BELIEF = 0.7, 0.03

RELATED_TAGS = 5
# A tag with only distant relatives leans on them less: this is added to its weights' total.
_UNRELATED = 0.09


def has_names(model: Arrays) -> bool:
    return "match_weights" in model


def matches(model: Arrays, features: np.ndarray) -> np.ndarray:
    return features @ model["match_weights"] + model["match_shift"]


def name_chances(model: Arrays, match: np.ndarray) -> np.ndarray:
    return sigmoid(match * model["name_slope"] + model["name_base"])


def name_log_odds(model: Arrays, features: np.ndarray) -> np.ndarray:
    """Each tag's log-odds, from its name and from how common it is."""
    return matches(model, features) * model["name_slope"] + model["name_base"]


def relatives(model: Arrays) -> csr_array:
    """(tags, tags): each row holds the weights of the tags whose names are most like its own."""
    columns, weights = model["related_tags"], model["related_weights"]
    starts = np.arange(len(columns) + 1) * columns.shape[1]
    return csr_array((weights.ravel(), columns.ravel(), starts), (len(columns), len(columns)))


def share_log_odds(size: Size) -> np.ndarray:
    return np.log((size.tag_images + 0.5) / (size.images - size.tag_images + 0.5))


def fit_names(examples: Examples, size: Size) -> Arrays:
    """`examples` may be a sample of the set that `size` counts, and may have no tagged row."""
    assert examples.names is not None
    model, low_match = _fit_matches(
        examples, _ADAPTED_SHARE / (1 + size.images / _ADAPTED_HALVED_BY)
    )
    model |= _relate(examples.names)
    evidence = Evidence(model, examples)
    usual = evidence.usual_trust()
    model |= {"usual_trust": np.array([usual]), "name_trust": evidence.trust(usual)}

    # The larger the vocabulary, the rarer each tag. The level is set by the images that match
    # least, because a tag may be on most of them.
    rarity = np.clip(1.1 * np.log(size.tags) - 0.3, 3.6, 6.0)
    # Among codes, a tag with no example is probably one more, and needs a far better match.
    rarity -= np.log(np.clip(usual / _UNDOUBTED, _LEAST_BELIEF, 1))
    slope, base = np.full(size.tags, NAME_ALONE_SLOPE), -rarity - NAME_ALONE_SLOPE * low_match
    if examples.rows.tags.nnz:
        of_match, of_share, shift = _fit_prior(model, examples.rows, size, evidence)
        has_examples = size.tag_images > 0
        slope = np.where(has_examples, of_match * model["name_trust"], slope)
        base = np.where(has_examples, of_share * share_log_odds(size) + shift, base)
    return model | {"name_slope": slope.astype(np.float32), "name_base": base.astype(np.float32)}


def are_mostly_apt(examples: Examples) -> bool:
    return Evidence(_fit_matches(examples, 0)[0], examples).usual_trust() > 0.5


def _fit_prior(model: Arrays, rows: Rows, size: Size, evidence: "Evidence") -> np.ndarray:
    """The coefficients of the trusted match, of the log-odds of the tag's share, and of 1."""
    of_share = share_log_odds(size).astype(np.float32)

    def terms_of(span: slice) -> tuple[np.ndarray, list[np.ndarray]]:
        match = matches(model, rows.features[span])
        return sigmoid(match * model["name_trust"] + of_share - 0.5), [match]

    pairs = draw_pairs(rows.tags, size.tag_images / size.images, terms_of)
    trusted = pairs.terms[:, 0] * evidence.trust_without(pairs, model["usual_trust"][0])
    columns = np.stack([trusted, of_share[pairs.tag], np.ones_like(trusted)], axis=1)
    return fit_logistic(columns, pairs, np.array([1.3, 1.2, -0.2]), firmness=3.0)


def _fit_matches(examples: Examples, share: float) -> tuple[Arrays, np.ndarray]:
    """The linear map from features to matches, and the match that 30% of images fall below.

    This `share` of the map is adapted to the collection.
    """
    assert examples.names is not None
    pool = np.concatenate([examples.rows.features, examples.untagged.features])
    centre = pool.mean(axis=0, dtype=np.float64).astype(np.float32)
    pool -= centre
    common = examples.names.sum(axis=0) / (len(examples.names) + _ABSENT_NAMES)
    weights = np.ascontiguousarray((examples.names - common).T / MATCH_UNIT, np.float32)

    adapts = share >= _LEAST_ADAPTED and len(pool) >= _LEAST_POOL and pool.any()
    factor = _factor_covariance(pool) if adapts else None
    spread, low = np.empty((2, weights.shape[1]), np.float32)
    for start in range(0, weights.shape[1], _TAGS_AT_ONCE):
        some = slice(start, start + _TAGS_AT_ONCE)
        if factor is not None:
            weights[:, some] += share * (_adapt(weights[:, some], pool, factor) - weights[:, some])
        match = weights[:, some].T @ pool.T
        spread[some], low[some] = match.std(axis=1), np.quantile(match, 0.3, axis=1)
    model = {"match_weights": weights, "match_shift": -centre @ weights}
    return model | {"match_spread": np.maximum(spread, 1e-3)}, low


def _factor_covariance(pool: np.ndarray) -> np.ndarray:
    from scipy.linalg import cholesky

    scatter = pool.T @ pool
    scatter.flat[:: len(scatter) + 1] += _ADAPTING_RIDGE * scatter.trace()
    return cholesky(scatter, lower=True, overwrite_a=True, check_finite=False)


def _adapt(weights: np.ndarray, pool: np.ndarray, factor: np.ndarray) -> np.ndarray:
    """A regression from all the features to the images that match best, at the matches' scale.

    A name reads only an image's summary. This finds what its best matches share in the patches too.
    """
    from scipy.linalg import cho_solve

    match = pool @ weights
    spread = np.maximum(match.std(axis=0), 1e-6)
    best = sigmoid(1.5 * match / spread - 4.5)
    adapted = cho_solve((factor, True), pool.T @ (best - best.mean(axis=0)), check_finite=False)
    return adapted * spread / np.maximum((pool @ adapted).std(axis=0), 1e-12)


def _relate(names: np.ndarray) -> Arrays:
    directions = names - names.mean(axis=0)
    directions /= np.maximum(np.linalg.norm(directions, axis=1, keepdims=True), 1e-6)
    count, nearest, likeness = min(RELATED_TAGS, len(names)), [], []
    for start in range(0, len(names), _TAGS_AT_ONCE):
        cosines = directions[start : start + _TAGS_AT_ONCE] @ directions.T
        np.fill_diagonal(cosines[:, start:], 0)
        nearest.append(np.argpartition(-cosines, count - 1, axis=1)[:, :count])
        likeness.append(np.maximum(np.take_along_axis(cosines, nearest[-1], axis=1), 0) ** 2)
    weights = np.concatenate(likeness)
    weights /= weights.sum(axis=1, keepdims=True) + _UNRELATED
    return {"related_tags": np.concatenate(nearest).astype(np.int32), "related_weights": weights}


class Evidence:
    """How far above its other images each tag's examples match. Near-duplicates count once."""

    def __init__(self, model: Arrays, examples: Examples) -> None:
        rows, self._family = examples.rows, examples.family.astype(np.int64)
        images, self._tags = rows.tags.shape
        own, total = [np.zeros(0)], np.zeros(self._tags)
        for span in row_spans(images, self._tags):
            match = matches(model, rows.features[span]) / model["match_spread"]
            own.append(match[rows.tags[span].nonzero()])
            total += match.sum(axis=0)
        (image, tag), matched = rows.tags.nonzero(), np.concatenate(own)
        self._others = np.maximum(images - np.bincount(tag, minlength=self._tags), 1)
        usual = (total - np.bincount(tag, matched, self._tags)) / self._others

        self._keys, place = np.unique(self._key(image, tag), return_inverse=True)
        self._lead = np.bincount(place, matched - usual[tag]) / np.bincount(place)
        self._count = np.bincount(self._keys % self._tags, minlength=self._tags)
        self._total = np.bincount(self._keys % self._tags, self._lead, self._tags)

    def usual_trust(self) -> float:
        """The share of apt names. In a vocabulary of codes, one lucky match then earns nothing."""
        shares, belief = np.array(list(_VOCABULARIES.items())).T
        ratios = np.exp(_log_ratios(self._total, self._count, self._others))
        log_posterior = np.log(belief) + np.log1p(np.outer(shares, ratios - 1)).sum(axis=1)
        posterior = np.exp(log_posterior - log_posterior.max())
        log_odds = np.average(np.log(shares / (1 - shares)), weights=posterior)
        return float(1 / (1 + np.exp(-log_odds)))

    def trust(self, usual: float) -> np.ndarray:
        return _trust(_log_ratios(self._total, self._count, self._others), usual)

    def trust_without(self, pairs: Pairs, usual: float) -> np.ndarray:
        """For each pair, its tag's trust as it would be without the image's family."""
        keys = self._key(pairs.image, pairs.tag)
        place = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        counted = self._keys[place] == keys
        total = self._total[pairs.tag] - counted * self._lead[place]
        count = self._count[pairs.tag] - counted
        return _trust(_log_ratios(total, count, self._others[pairs.tag]), usual)

    def _key(self, image: np.ndarray, tag: np.ndarray) -> np.ndarray:
        return self._family[image] * self._tags + tag


def _log_ratios(total: np.ndarray, count: np.ndarray, others: np.ndarray) -> np.ndarray:
    """How much likelier the examples' mean lead is under an apt name than under an inapt one."""
    # Far below zero the wider bell would win again, though no name is less apt.
    lead = np.clip(total / np.maximum(count, 1), -1, 5)
    noise = 1 / np.maximum(count, 1) + 1 / others

    def log_density(mean: float, spread: float) -> np.ndarray:
        variance = spread**2 + noise
        return -0.5 * ((lead - mean) ** 2 / variance + np.log(variance))

    return (count > 0) * (log_density(*_APT) - log_density(*_INAPT))


def _trust(log_ratios: np.ndarray, usual: float) -> np.ndarray:
    return sigmoid(np.log(usual / (1 - usual)) + log_ratios).astype(np.float32)
