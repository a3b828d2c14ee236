"""Each point's nearest neighbours, by blocks of matrix products, with no N x N array.

Points are sorted into cells. A small set compares every point with every cell. A large one has
k-means cells, and compares a point only with as many of the nearest as a trial shows it takes.
"""

import math
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from distlda.engine.jit import frozen, kernel
from distlda.engine.tasks import task

EXACT_UP_TO = 20_000
TARGET_RECALL = 0.95
TRIAL_POINTS = 1000
QUERIES_PER_TASK = 16_384
EXACT_CELL = 512
_ROWS_AT_ONCE = 512


class Neighbours(NamedTuple):
    rows: np.ndarray  # int64 (N, k), nearest first
    squared_distance: np.ndarray  # float32 (N, k)


class Cells(NamedTuple):
    points: np.ndarray  # (N, D + 1) cell after cell, centred, each followed by -|x|^2 / 2
    order: np.ndarray  # each one's row in the input
    starts: np.ndarray
    centres: np.ndarray  # extended like the points
    probes: int


@kernel
def _keep_best(
    closeness: np.ndarray, rows: np.ndarray, first: int, best: np.ndarray, index: np.ndarray
) -> None:
    """Merges `closeness` (n, m), to points from `first` on, into `rows` of `best` and `index`."""
    last = best.shape[1] - 1
    for i, row in enumerate(rows):
        values, kept, kept_index = closeness[i], best[row], index[row]
        # Counting vectorises, and most blocks hold nothing better.
        worst, better = kept[last], np.int32(0)
        for j in range(len(values)):
            better = np.int32(better + (values[j] > worst))
        for j in range(len(values) if better else 0):
            if values[j] > kept[last]:
                place = last
                while place > 0 and kept[place - 1] < values[j]:
                    kept[place], kept_index[place] = kept[place - 1], kept_index[place - 1]
                    place -= 1
                kept[place], kept_index[place] = values[j], first + j


def _extend(points: np.ndarray) -> np.ndarray:
    """With this column, [q, 1] . [x, -|x|^2 / 2] orders points by their distance from q."""
    return np.column_stack([points, -0.5 * np.einsum("nd,nd->n", points, points)])


def _as_queries(extended: np.ndarray) -> np.ndarray:
    queries = extended.copy()
    queries[:, -1] = 1
    return queries


def _search(
    queries: np.ndarray,
    points: np.ndarray,
    count: int,
    visits: list[tuple[int, int, np.ndarray]] | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """A visit is a span of points and the queries to compare with it. By default, all with all."""
    if visits is None:
        everyone = np.arange(len(queries))
        visits = [(i, i + EXACT_CELL, everyone) for i in range(0, len(points), EXACT_CELL)]
    best = np.full((len(queries), count), -np.inf, np.float32)
    index = np.full(best.shape, -1, np.int64)
    for first, stop, visitors in visits:
        for start in range(0, len(visitors), _ROWS_AT_ONCE):
            rows = visitors[start : start + _ROWS_AT_ONCE]
            _keep_best(
                queries[rows] @ points[first:stop].T, frozen(rows, np.int64), first, best, index
            )
    return index, best


def _nearest_centre(queries: np.ndarray, centres: np.ndarray) -> np.ndarray:
    blocks = range(0, len(queries), _ROWS_AT_ONCE)
    return np.concatenate(
        [(queries[i : i + _ROWS_AT_ONCE] @ centres.T).argmax(axis=1) for i in blocks]
    )


def make_cells(points: np.ndarray, count: int, recall: float) -> Cells:
    extended = _extend((points - points.mean(axis=0)).astype(np.float32))
    if len(points) <= EXACT_UP_TO:
        return Cells(extended, np.arange(len(points)), np.zeros(0), np.zeros(0), 0)
    rng, queries, cells = (
        np.random.default_rng(0),
        _as_queries(extended),
        int(2 * math.sqrt(len(points))),
    )
    sample = queries[rng.choice(len(points), 30 * cells, replace=False)]
    centres = _extend(sample[:cells, :-1])
    for _ in range(4):
        cell = _nearest_centre(sample, centres)
        totals = csr_array((np.ones(len(cell), np.float32), (cell, np.arange(len(cell))))) @ sample
        totals = totals[totals[:, -1] > 0]
        centres = _extend(totals[:, :-1] / totals[:, -1:])
    cell = _nearest_centre(queries, centres)

    trial = queries[rng.choice(len(points), TRIAL_POINTS, replace=False)]
    true_cells = cell[_search(trial, extended, count + 1)[0][:, 1:]]
    rank_of_cell = np.argsort(np.argsort(-(trial @ centres.T), axis=1), axis=1)
    needed = np.take_along_axis(rank_of_cell, true_cells, axis=1)
    probes = 1 + int(np.quantile(needed, recall, method="higher"))
    order = np.argsort(cell, kind="stable")
    starts = np.searchsorted(cell[order], np.arange(len(centres) + 1))
    return Cells(extended[order], order, starts, centres, probes)


def _visits(cells: Cells, queries: np.ndarray) -> list[tuple[int, int, np.ndarray]]:
    blocks = (
        queries[i : i + _ROWS_AT_ONCE] @ cells.centres.T
        for i in range(0, len(queries), _ROWS_AT_ONCE)
    )
    probed = np.concatenate([np.argpartition(b, -cells.probes)[:, -cells.probes :] for b in blocks])
    starts = np.arange(len(queries) + 1) * cells.probes
    shape = (len(queries), len(cells.centres))
    by_cell = csr_array((np.ones(probed.size, bool), probed.ravel(), starts), shape).tocsc()
    visitors = np.split(by_cell.indices, by_cell.indptr[1:-1])
    return list(zip(cells.starts[:-1].tolist(), cells.starts[1:].tolist(), visitors, strict=True))


def _search_block(cells: Cells, first: int, stop: int, count: int) -> Neighbours:
    queries = _as_queries(cells.points[first:stop])
    index, best = _search(
        queries, cells.points, count + 1, _visits(cells, queries) if cells.probes else None
    )
    # An outlier's cells may hold too few points.
    short = np.flatnonzero(index[:, -1] < 0)
    index[short], best[short] = _search(queries[short], cells.points, count + 1)
    # Leave out the point itself, or the farthest if its duplicates crowded it out.
    itself = index == np.arange(first, stop)[:, None]
    itself[~itself.any(axis=1), -1] = True
    squared = -2 * (best + cells.points[first:stop, -1:])
    return Neighbours(
        cells.order[index[~itself]].reshape(-1, count), squared[~itself].reshape(-1, count)
    )


def _join(cells: Cells, *blocks: Neighbours) -> Neighbours:
    back = np.argsort(cells.order)
    return Neighbours(*(np.concatenate(column)[back] for column in zip(*blocks, strict=True)))


def nearest_neighbours(
    points: Delayed, size: int, count: int, recall: float = TARGET_RECALL
) -> Delayed:
    """The `count` nearest others of each of `size` points (N, D). `count` must be below `size`."""
    cells = task(make_cells, points, count=count, recall=recall)
    step = QUERIES_PER_TASK if size > EXACT_UP_TO else QUERIES_PER_TASK // 8
    spans = ((first, min(size, first + step)) for first in range(0, size, step))
    return task(
        _join, cells, *(task(_search_block, cells, first=a, stop=b, count=count) for a, b in spans)
    )
