"""Sufficient statistics, as float64 rows under sorted keys. An absent key counts as zeros."""

from typing import NamedTuple

import numpy as np


class Sums(NamedTuple):
    keys: np.ndarray  # int64 (n,), ascending
    rows: np.ndarray  # float64 (n, width)


def add_sums(*parts: Sums) -> Sums:
    """Into a fresh buffer: changing a task's input would corrupt the worker's copy."""
    keys = np.unique(np.concatenate([part.keys for part in parts]))
    rows = np.zeros((len(keys), parts[0].rows.shape[1]))
    # A few rows at a time, so that the temporaries of fancy indexing stay in the cache.
    step = max(1, 2**15 // rows.shape[1])
    for part in parts:
        places = np.searchsorted(keys, part.keys)
        for start in range(0, len(places), step):
            rows[places[start : start + step]] += part.rows[start : start + step]
    return Sums(keys, rows)
