"""Two models' average precisions on the same images, with intervals from a paired bootstrap."""

from collections.abc import Sequence
from typing import Any

import numpy as np

RESAMPLES = 200
_DEVIATIONS = 1.96  # for 95%


def compare_rankings(
    tags: Sequence[str], truth: np.ndarray, live: np.ndarray, new: np.ndarray
) -> dict[str, Any]:
    """All three are (images, tags), and each tag occurs. The tag that fell most comes first."""
    # The first column counts each image once, and each of the others is a Bayesian resample.
    weights = np.random.default_rng(0).standard_exponential((len(truth), 1 + RESAMPLES), "float32")
    weights[:, 0] = 1
    before, after = (
        np.array([_precisions(own, true, weights) for own, true in zip(s.T, truth.T, strict=True)])
        for s in (live, new)
    )
    rows = [
        {"tag": tag, "images": int(true.sum()), **_change(old, own, "ap")}
        for tag, true, old, own in zip(tags, truth.T, before, after, strict=True)
    ]
    overall = _change(before.mean(axis=0), after.mean(axis=0), "map")
    return overall | {"by_tag": sorted(rows, key=lambda row: row["change"])}


def _precisions(scores: np.ndarray, is_true: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """One tag's average precision under each column of weights. Equal scores share a rank."""
    levels = np.unique(scores[is_true])
    # For each image, the highest of the true images' scores that it reaches.
    reached = np.searchsorted(levels, scores, "right") - 1

    def at_each_level(rows: np.ndarray) -> np.ndarray:
        rows = rows[np.argsort(reached[rows], kind="stable")]
        starts = np.searchsorted(reached[rows], np.arange(len(levels)))
        return np.add.reduceat(weights[rows], starts, dtype=np.float64)[::-1]

    true, given = (at_each_level(np.flatnonzero(mask)) for mask in (is_true, reached >= 0))
    return (true * true.cumsum(axis=0) / given.cumsum(axis=0)).sum(axis=0) / true.sum(axis=0)


def _change(before: np.ndarray, after: np.ndarray, name: str) -> dict[str, Any]:
    change, margin = after[0] - before[0], _DEVIATIONS * (after - before)[1:].std()
    figures = {f"live_{name}": float(before[0]), name: float(after[0]), "change": float(change)}
    return figures | {"interval": [float(change - margin), float(change + margin)]}
