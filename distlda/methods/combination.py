"""From a regression's outputs and the names' matches to log-odds.

The log-odds are a sum of seven terms. Each term's slope depends on how many examples the tag has,
and on the trust in its name. One logistic regression on left-out outputs fits that for all tags.
"""

import numpy as np

from distlda.methods import names
from distlda.methods.data import Examples, Size
from distlda.methods.pairs import draw_pairs, fit_logistic, row_spans
from distlda.storage.arrays import Arrays

DIMENSIONS = {"term_slopes": ("term", "tag"), "term_base": ("tag",)}
# A regression's outputs cross zero. Below this they are taken on a logarithmic scale.
SOFTNESS = 0.03

# Each term's usual slope, and its usual change with the tag's examples, on training folds of
# Flickr8k, Corel-5K and MIRFlickr. They are in the order of `Terms`.
_USUAL = {
    "output": (1.3, 0.15),
    "logarithm of the output": (0.55, -0.15),
    "match": (1.6, -0.2),
    "match above zero": (-0.55, 0.25),
    "the name's probability": (-1.1, 0.25),
    "related tags' surprise": (0.8, -0.15),
    "related tags' match": (-0.35, 0.0),
}
_MATCH, _FIRST_OF_NAMES, _FIRST_OF_RELATED = 2, 2, 5
_USUAL_BASE, _USUAL_SHARE_SLOPE = -4.5, 1.4
_FIRMNESS, _BASE_FIRMNESS = 30.0, 1.0


def soft_logarithm(outputs: np.ndarray) -> np.ndarray:
    return np.arcsinh((outputs - 2 * SOFTNESS) / SOFTNESS)


class Terms:
    def __init__(self, model: Arrays) -> None:
        self._model, share = model, model["tag_share"]
        relatives = names.relatives(model)
        # A surprise is what the examples added to a tag's prior, in deviations of the tag.
        self._surprises = relatives * np.where(share > 0, np.maximum(share, 1e-4) ** -0.5, 0)
        self._surprises = self._surprises.tocsr().astype(np.float32)
        self._matches = (relatives * model["name_trust"]).tocsr()

    def __call__(self, learnt: np.ndarray, match: np.ndarray) -> list[np.ndarray]:
        """`learnt` is the regression's output less its prior."""
        chance = names.name_chances(self._model, match)
        outputs = learnt + prior_outputs(self._model, chance)
        return [
            4 * outputs,
            soft_logarithm(outputs),
            match,
            np.maximum(match, 0),
            4 * chance,
            (self._surprises @ learnt.T).T,
            (self._matches @ match.T).T,
        ]

    def log_odds(self, learnt: np.ndarray, match: np.ndarray) -> np.ndarray:
        total = np.tile(self._model["term_base"], (len(match), 1))
        for span in row_spans(*match.shape):
            terms = self(learnt[span], match[span])
            for term, slopes in zip(terms, self._model["term_slopes"], strict=True):
                total[span] += term * slopes
        return total


def prior_outputs(model: Arrays, chance: np.ndarray) -> np.ndarray:
    """What the regression starts from, given the names' probabilities."""
    return chance * model["prior_weight"] + model["prior_shift"]


def fit_combination(
    model: Arrays, examples: Examples, size: Size, learnt: np.ndarray
) -> tuple[Arrays, np.ndarray]:
    """The slopes, and the examples' log-odds. `learnt` comes from fits that left each row out."""
    rows, terms = examples.rows, Terms(model)
    experience, of_share = (np.log1p(size.tag_images) - 3) / 2, (names.share_log_odds(size) + 3) / 2
    usual = np.r_[np.transpose(list(_USUAL.values())).ravel(), _USUAL_SHARE_SLOPE, _USUAL_BASE]
    match = names.matches(model, rows.features)
    if rows.tags.nnz == 0:
        arrays = _by_tag(model, usual, experience, of_share)
        return arrays, Terms(model | arrays).log_odds(learnt, match)

    def terms_of(span: slice) -> tuple[np.ndarray, list[np.ndarray]]:
        values = terms(learnt[span], match[span])
        return values[0] / 4, values

    pairs = draw_pairs(rows.tags, model["tag_share"], terms_of)
    trust = names.Evidence(model, examples).trust_without(pairs, model["usual_trust"][0])
    pairs.terms[:, _FIRST_OF_NAMES:] *= trust[:, None]
    with_experience = pairs.terms * experience[pairs.tag, None]
    columns = np.c_[pairs.terms, with_experience, of_share[pairs.tag], np.ones(len(trust))]
    firmness = np.r_[np.full(len(usual) - 1, _FIRMNESS), _BASE_FIRMNESS]
    coefficients = fit_logistic(columns, pairs, usual, firmness)

    arrays = _by_tag(model, coefficients, experience, of_share)
    log_odds = Terms(model | arrays).log_odds(learnt, match)
    # An example must not be judged with the trust that it earned for its own name.
    true = pairs.is_true
    log_odds[pairs.image[true], pairs.tag[true]] = columns[true] @ coefficients
    return arrays, log_odds


def _by_tag(
    model: Arrays, coefficients: np.ndarray, experience: np.ndarray, of_share: np.ndarray
) -> Arrays:
    usual, change = coefficients[:-2].reshape(2, -1, 1)
    slopes = usual + change * experience
    slopes[_FIRST_OF_NAMES:] *= model["name_trust"]
    base = coefficients[-2] * of_share + coefficients[-1]

    # A tag with no example may be new to people, so the images that lack it say nothing against it.
    unseen = model["tag_share"] == 0
    slopes[:_FIRST_OF_RELATED, unseen] = 0
    slopes[_MATCH, unseen] = model["name_slope"][unseen]
    base[unseen] = model["name_base"][unseen]
    return {"term_slopes": slopes.astype(np.float32), "term_base": base.astype(np.float32)}
