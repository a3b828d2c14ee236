"""Logistic regression over (image, tag) pairs, with a few coefficients that all tags share."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from distlda.methods.curve import sigmoid

# About how many pairs a fit sees. The rest are stood for by weights.
TRUE_PAIRS, FALSE_PAIRS = 20_000, 40_000
_PAIRS_AT_ONCE = 2**18
_NEWTON_STEPS = 50


class Pairs(NamedTuple):
    image: np.ndarray
    tag: np.ndarray
    is_true: np.ndarray
    weight: np.ndarray  # how many pairs each stands for
    terms: np.ndarray  # (pairs, terms)


def row_spans(images: int, tags: int) -> Iterator[slice]:
    """Few enough rows at a time that an array of their pairs stays in the processor's cache."""
    step = max(16, _PAIRS_AT_ONCE // tags)
    return (slice(start, start + step) for start in range(0, images, step))


def draw_pairs(
    tags: csr_array,
    tag_share: np.ndarray,
    terms_of: Callable[[slice], tuple[np.ndarray, Sequence[np.ndarray]]],
) -> Pairs:
    """The true pairs and a sample of the false ones, of the tags that have examples here.

    `terms_of` gives some rows' rough probabilities and their terms, each (rows, tags). A false pair
    that looks true says the most, so it is the likeliest to be drawn. `tag_share` is that of the
    whole training set, which may be lower than among these rows.
    """
    images, examples = tags.shape[0], tags.sum(axis=0)
    rng, found = np.random.default_rng(0), []
    true_weight = tag_share * images / np.maximum(examples, 1)
    rate = FALSE_PAIRS / (3 * max(1, tags.nnz))
    least = (tag_share + tag_share.mean()).astype(np.float32)
    for span in row_spans(*tags.shape):
        (guess, terms), is_true = terms_of(span), tags[span].toarray()
        chance = np.minimum(rate * (np.maximum(guess, 0) + least), 1)
        chance[is_true] = min(1, TRUE_PAIRS / max(1, tags.nnz))
        at = np.nonzero((rng.random(chance.shape, np.float32) < chance) & (examples > 0))
        weight = np.where(is_true[at], true_weight[at[1]], 1) / chance[at]
        values = np.stack([term[at] for term in terms], axis=1)
        found.append((at[0] + span.start, at[1], is_true[at], weight, values))
    return Pairs(*map(np.concatenate, zip(*found, strict=True)))


def fit_logistic(
    columns: np.ndarray, pairs: Pairs, usual: np.ndarray, firmness: float | np.ndarray
) -> np.ndarray:
    """The coefficients of `columns` (pairs, k), under a Gaussian prior around `usual`.

    `firmness` is the prior's precision. It decides the fit when there are only a few examples.
    """
    columns, precision = columns.astype(np.float64), firmness * np.ones(len(usual))

    def loss(coefficients: np.ndarray) -> float:
        log_odds = columns @ coefficients
        misfit = np.logaddexp(0, log_odds) - pairs.is_true * log_odds
        return float(pairs.weight @ misfit + precision @ (coefficients - usual) ** 2 / 2)

    coefficients, best = usual, loss(usual)
    for _ in range(_NEWTON_STEPS):
        chance = sigmoid(columns @ coefficients)
        gradient = (pairs.weight * (chance - pairs.is_true)) @ columns
        gradient += precision * (coefficients - usual)
        curvature = (columns.T * (pairs.weight * chance * (1 - chance))) @ columns
        step = np.linalg.solve(curvature + np.diag(precision), gradient)
        if step @ gradient < 1e-4:
            break
        while (reached := loss(coefficients - step)) > best + 1e-9:
            step /= 2
        coefficients, best = coefficients - step, reached
    return coefficients
