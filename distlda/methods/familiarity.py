"""How unlike the training images a picture is, and how far its scores can then be trusted.

Its *unlikeness* is its distance to the nearest of a few training images, as a multiple of the
usual such distance. That misses blank pictures, patterns and pages of text, which an encoder puts
near the middle of a varied collection. So those are known by their nearness to drawn examples.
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
    "pattern_reach": ("pattern",),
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
# Patterns differ more among themselves. Of 9,293 training photos, two came within 0.5.
_PATTERN = (0.4, 0.5)
_STRANGE_BELOW = 3  # tagged images


class Strangers(NamedTuple):
    """The features of drawn pictures that no collection of photos is expected to have."""

    blanks: np.ndarray  # plain colours and noise, of which no tag is true
    patterns: np.ndarray  # checks, stripes and pages of text, which a tag's name may describe


class Likeness(NamedTuple):
    """For each image."""

    unlikeness: np.ndarray
    is_unusual: np.ndarray
    trust: np.ndarray  # of the tags that `needs_likeness`
    blank_trust: np.ndarray  # of every tag

    @property
    def is_doubted(self) -> np.ndarray:
        return np.minimum(self.trust, self.blank_trust) < 1


def fit_familiarity(examples: Examples, size: Size, strangers: Strangers | None) -> Arrays:
    tagged = examples.rows.features
    pool = np.concatenate([tagged, examples.untagged.features])
    origin = pool.mean(axis=0, dtype=np.float64).astype(np.float32)
    pool -= origin
    # Rows come in the order of a hash, so the first ones are a random draw.
    count = min(ANCHORS, -(-len(pool) // 2))
    squares = _squared_distances(pool, pool[:count])
    distances = np.sqrt(squares[min(count, len(pool) - 1) :].min(axis=1))
    usual = float(np.median(distances))
    others = distances / usual if usual else np.ones(1)
    limit = max(_LEAST_LIMIT, _MARGIN * others.max())
    if len(tagged) < _ENOUGH_IMAGES or not usual:
        limit = np.inf

    def still_strange(drawn: np.ndarray, within: float) -> tuple[np.ndarray, np.ndarray]:
        """Each with its usual squared distance. People who tag such pictures want them known."""
        squares = _squared_distances(pool, drawn - origin)
        reach = np.median(squares, axis=0)
        near = np.count_nonzero(squares[: len(tagged)] <= within * reach, axis=0)
        is_strange = (reach > 0) & (near < np.clip(len(tagged) // 50, 1, _STRANGE_BELOW))
        return drawn[is_strange] - origin, reach[is_strange]

    strangers = strangers or Strangers(pool[:0], pool[:0])
    blanks, blank_reach = still_strange(strangers.blanks, _BLANK[1])
    patterns, pattern_reach = still_strange(strangers.patterns, _PATTERN[1])
    return {
        "anchor_origin": origin,
        "anchors": np.concatenate([pool[:count], patterns, blanks]),
        "blank_reach": blank_reach,
        **({"pattern_reach": pattern_reach} if len(patterns) else {}),
        "unlikeness_levels": np.array([usual or 1, np.quantile(others, 1 - UNUSUAL_SHARE), limit]),
        "needs_likeness": (size.tag_images >= _ENOUGH_EXAMPLES) | (examples.names is None),
    }


def measure_likeness(model: Arrays, features: np.ndarray) -> Likeness:
    usual, unusual, limit = model["unlikeness_levels"].tolist()
    squares = _squared_distances(features - model["anchor_origin"], model["anchors"])
    reaches = model.get("pattern_reach", np.zeros(0)), model["blank_reach"]
    edges = np.cumsum([squares.shape[1] - sum(map(len, reaches)), len(reaches[0])])
    to_images, *to_strangers = np.split(squares, edges, axis=1)
    unlikeness = np.sqrt(to_images.min(axis=1)) / usual
    from_pattern, from_blank = (
        (own / reach).min(axis=1, initial=1)
        for own, reach in zip(to_strangers, reaches, strict=True)
    )
    return Likeness(
        unlikeness,
        unlikeness > unusual,
        np.minimum(
            np.interp(unlikeness / limit, (1, _MARGIN), (1, _LEAST_TRUST)),
            np.interp(from_pattern, _PATTERN, (_LEAST_TRUST, 1)),
        ),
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
