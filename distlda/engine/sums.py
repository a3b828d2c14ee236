"""Sufficient statistics, as float64 rows under sorted keys. An absent key counts as zeros."""

from typing import NamedTuple

import numpy as np

from distlda.engine.jit import frozen, kernel


class Sums(NamedTuple):
    keys: np.ndarray  # int64 (n,), ascending
    rows: np.ndarray  # float64 (n, width)


def add_sums(*terms: Sums) -> Sums:
    """Into a fresh buffer: changing a task's input would corrupt the worker's copy."""
    keys = np.unique(np.concatenate([term.keys for term in terms]))
    rows = np.zeros((len(keys), terms[0].rows.shape[1]))
    for term in terms:
        _add_rows(frozen(term.rows), np.searchsorted(keys, term.keys), rows)
    return Sums(keys, rows)


@kernel
def _add_rows(rows: np.ndarray, places: np.ndarray, total: np.ndarray) -> None:
    """total[places] += rows, without the copies that fancy indexing makes."""
    for i, place in enumerate(places):
        source, target = rows[i], total[place]
        for j in range(len(source)):
            target[j] += source[j]
