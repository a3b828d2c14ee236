"""Lloyd's k-means, on dense or sparse points, in one task or as map and reduce.

dask-ml's `KMeans` takes seconds to start and has no sparse input. scikit-learn's takes a second
to import, and seeds in float64.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy.sparse
from dask.delayed import Delayed
from scipy.sparse import csr_array

from distlda.engine.engine import Engine
from distlda.engine.progress import progress
from distlda.engine.tasks import add_arrays, task, tree_reduce
from distlda.storage.blocks import as_dense

_DISTANCES_AT_ONCE = 2**20
_SEEDING_POINTS, _MOST_SEEDING_POINTS = 16, 4096  # for each centre, and in all


def members(labels: np.ndarray, count: int) -> csr_array:
    """(count, points), with a one where a point has that label."""
    entries = (np.ones(len(labels), np.float32), (labels, np.arange(len(labels))))
    return csr_array(entries, (count, len(labels)))


def nearest(points: Any, centres: np.ndarray, spherical: bool = False) -> np.ndarray:
    """`spherical` goes by the angle alone."""
    squares = np.einsum("kd,kd->k", centres, centres)
    across = centres.T / np.sqrt(squares + 1e-20) if spherical else centres.T
    if scipy.sparse.issparse(points):
        across = np.ascontiguousarray(across)
    step = max(64, _DISTANCES_AT_ONCE // len(centres))
    labels = np.empty(points.shape[0], np.int64)
    for start in range(0, len(labels), step):
        closeness = points[start : start + step] @ across
        if not spherical:
            closeness -= squares / 2
        labels[start : start + step] = closeness.argmax(axis=1)
    return labels


def _sums(points: Any, centres: np.ndarray, spherical: bool = False) -> list[np.ndarray]:
    belonging = members(nearest(points, centres, spherical), len(centres))
    return [as_dense(belonging @ points).astype(np.float64), belonging.sum(axis=1)]


def _move(centres: np.ndarray, sums: list[np.ndarray]) -> np.ndarray:
    totals, sizes = sums[0], sums[1][:, None]
    return np.where(sizes > 0, totals / np.maximum(sizes, 1), centres).astype(np.float32)


def spread_out(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Greedy k-means++: each centre is the best of a few drawn by their squared distance.

    It looks only at the first points, so give them in random order.
    """
    points = points[: min(_SEEDING_POINTS * count, max(_MOST_SEEDING_POINTS, count))]
    products, chosen = points @ points.T, []
    squares = products.diagonal().copy()
    distances = np.full(len(points), np.inf, points.dtype)
    tried = rng.integers(len(points), size=1)
    for _ in range(count):
        to_tried = np.clip(squares[tried, None] - 2 * products[tried] + squares, 0, distances)
        best = to_tried.sum(axis=1).argmin()
        chosen.append(tried[best])
        distances = to_tried[best]
        mass = distances.cumsum(dtype=np.float64)
        tried = np.searchsorted(mass, mass[-1] * rng.random(2 + int(np.log(count))))
    return points[chosen]


def refine(points: Any, centres: np.ndarray, rounds: int, spherical: bool = False) -> np.ndarray:
    for _ in range(rounds):
        before, centres = centres, _move(centres, _sums(points, centres, spherical))
        if np.array_equal(before, centres):
            break
    return centres


def cluster(points: Any, count: int, rounds: int, spherical: bool = False) -> np.ndarray:
    """The centres, started from the first points, so give those in random order.

    With few centres one poor start spoils much, and another is cheap, so the best of several wins.
    """

    def tightness(centres: np.ndarray) -> float:
        totals, sizes = _sums(points, centres, spherical)
        squares = np.square(totals).sum(axis=1)
        return np.sum(np.sqrt(squares) if spherical else squares / np.maximum(sizes, 1))

    firsts = np.arange(np.clip(64 // count, 1, 8) * count).reshape(-1, count) % points.shape[0]
    found = [refine(points, as_dense(points[first]), rounds, spherical) for first in firsts]
    return max(found, key=tightness) if len(found) > 1 else found[0]


def refine_blocks(
    engine: Engine, blocks: Sequence[Delayed], centres: Delayed, rounds: int
) -> Delayed:
    with progress("k-means", rounds, "rounds") as advance:
        for _ in range(rounds):
            sums = tree_reduce(add_arrays, [task(_sums, block, centres) for block in blocks])
            (centres,) = engine.persist(task(_move, centres, sums))
            advance(1)
    return centres
