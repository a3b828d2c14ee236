"""Each tag's threshold for a wanted precision, from a model's held-out decisions."""

import numpy as np

from distlda.storage.arrays import Arrays
from distlda.training.calibration import LEVELS

# What all the tags together say of one tag counts as this many of its own decisions.
BORROWED_DECISIONS = 10


def thresholds_for(precision: float, decisions: Arrays) -> np.ndarray:
    """For each tag, the lowest threshold at which it held `precision`, by one standard error.

    Where none did, it is `precision` itself, which calibrated scores hold one by one. But it is
    infinite for a tag whose held-out decisions speak against that.
    """
    given, right = decisions["given"], decisions["right"]
    pooled = (right.sum(axis=0) + LEVELS) / (given.sum(axis=0) + 1)
    # The pool is mostly easy tags, so a tag borrows no more than its own scores promise.
    in_band = -np.diff(given, append=0)
    promised = ((in_band * LEVELS)[:, ::-1].cumsum(axis=1)[:, ::-1] + LEVELS) / (given + 1)
    weight = given + BORROWED_DECISIONS
    found = (right + BORROWED_DECISIONS * np.minimum(pooled, promised)) / weight
    error = np.sqrt(found * (1 - found) / weight)
    holds = (found - error >= precision) & (given > 0)

    at = min(int(np.searchsorted(LEVELS, precision - 1e-9)), len(LEVELS) - 1)
    is_doubted = (found + error)[:, at] < min(precision, LEVELS[-1])
    otherwise = np.where(is_doubted & (given[:, at] > 0), np.inf, precision)
    return np.where(holds.any(axis=1), LEVELS[holds.argmax(axis=1)], otherwise)
