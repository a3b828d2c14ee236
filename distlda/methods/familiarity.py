"""How unlike the training images a picture is, and how far its scores can then be trusted.

Its *unlikeness* is its distance to the nearest of a few training images, as a multiple of the
usual such distance. That misses blank pictures, which an encoder puts near the middle of a varied
collection. So those are known by their nearness to the features of plain colours and of noise.
The constants were chosen on training folds of Flickr8k and MIRFlickr.
"""

from typing import NamedTuple

import numpy as np

from distlda.methods.data import Examples, Size
from distlda.storage.arrays import Arrays

FAMILIARITY = "familiarity"  # the model's group; released models and those of counts have none
DIMENSIONS = {
    "anchor_origin": ("anchored_feature",),
    "anchors": ("anchor", "anchored_feature"),
    "blank_reach": ("blank",),
    "unlikeness_levels": ("unlikeness_level",),
    "needs_likeness": ("tag",),
}
ANCHORS = 64
UNUSUAL_SHARE = 0.01  # of the training images
# Trust falls past this unlikeness, and this much past that of every training image. Photos of
# another collection stay within both.
_LEAST_LIMIT, _MARGIN = 1.5, 1.15
# Not zero, so that such pictures still rank among themselves.
_LEAST_TRUST = 0.03
# Fewer images do not show what a collection is like. A tag with fewer examples leans on its name.
_ENOUGH_IMAGES, _ENOUGH_EXAMPLES = 200, 50
# Squared distances to a blank, as shares of a training image's usual one: blank, and not blank.
_BLANK = (0.2, 0.3)
_BLANK_EXAMPLES = 3


class Likeness(NamedTuple):
    """For each image."""

    unlikeness: np.ndarray
    is_unusual: np.ndarray
    trust: np.ndarray  # of the tags that `needs_likeness`
    blank_trust: np.ndarray  # of every tag

    @property
    def is_doubted(self) -> np.ndarray:
        return np.minimum(self.trust, self.blank_trust) < 1


def fit_familiarity(examples: Examples, size: Size, blanks: np.ndarray | None) -> Arrays:
    """`blanks` are the features of blank pictures, where the descriptor is an encoder."""
    tagged = examples.rows.features
    pool = np.concatenate([tagged, examples.untagged.features])
    origin = pool.mean(axis=0, dtype=np.float64).astype(np.float32)
    pool -= origin
    # Rows come in the order of a hash, so the first ones are a random draw.
    count = min(ANCHORS, -(-len(pool) // 2))
    blanks = pool[:0] if blanks is None else blanks - origin
    squares = _squared_distances(pool, np.concatenate([pool[:count], blanks]))
    distances = np.sqrt(squares[min(count, len(pool) - 1) :, :count].min(axis=1))
    usual = float(np.median(distances))
    others = distances / usual if usual else np.ones(1)
    limit = max(_LEAST_LIMIT, _MARGIN * others.max())
    if len(tagged) < _ENOUGH_IMAGES or not usual:
        limit = np.inf

    # People who tag blank pictures mean them to be recognised.
    reach = np.median(squares[:, count:], axis=0)
    near = np.count_nonzero(squares[: len(tagged), count:] <= _BLANK[1] * reach, axis=0)
    is_strange = (reach > 0) & (near < np.clip(len(tagged) // 50, 1, _BLANK_EXAMPLES))
    return {
        "anchor_origin": origin,
        "anchors": np.concatenate([pool[:count], blanks[is_strange]]),
        "blank_reach": reach[is_strange],
        "unlikeness_levels": np.array([usual or 1, np.quantile(others, 1 - UNUSUAL_SHARE), limit]),
        "needs_likeness": (size.tag_images >= _ENOUGH_EXAMPLES) | (examples.names is None),
    }


def measure_likeness(model: Arrays, features: np.ndarray) -> Likeness:
    usual, unusual, limit = model["unlikeness_levels"].tolist()
    squares = _squared_distances(features - model["anchor_origin"], model["anchors"])
    count = len(model["anchors"]) - len(model["blank_reach"])
    unlikeness = np.sqrt(squares[:, :count].min(axis=1)) / usual
    from_blank = (squares[:, count:] / model["blank_reach"]).min(axis=1, initial=1)
    return Likeness(
        unlikeness,
        unlikeness > unusual,
        np.interp(unlikeness / limit, (1, _MARGIN), (1, _LEAST_TRUST)),
        np.interp(from_blank, _BLANK, (_LEAST_TRUST, 1)),
    )


def withhold_trust(scores: np.ndarray, model: Arrays, likeness: Likeness, doubt: float) -> None:
    """Moves the doubted images' `scores` toward `doubt`, in place."""
    rows = np.flatnonzero(likeness.is_doubted)
    trust = np.where(model["needs_likeness"] | (doubt > 0), likeness.trust[rows, None], 1)
    trust = np.minimum(trust, likeness.blank_trust[rows, None])
    scores[rows] = doubt + trust * (scores[rows] - doubt)


def _squared_distances(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    squares = -2 * (these @ those.T)
    squares += np.einsum("nd,nd->n", these, these)[:, None]
    squares += np.einsum("nd,nd->n", those, those)
    return np.maximum(squares, 0, out=squares)
