"""Each point's nearest others: exact for a small set, and to a measured recall for a large one.

A large set is searched in a few nearby cells, and then among neighbours' neighbours. Exact answers
for some trial points say when to stop, or how many cells it takes where that does not get there.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed

from distlda.engine.engine import Engine
from distlda.engine.jit import frozen
from distlda.engine.neighbours.cells import (
    Cells,
    Found,
    as_queries,
    make_cells,
    one_cell,
    probes_needed,
    search,
    search_cells,
)
from distlda.engine.neighbours.kernels import both_ways, try_friends
from distlda.engine.tasks import task

EXACT_UP_TO = 20_000
TARGET_RECALL = 0.95
FIRST_RECALL = 0.76
MOST_ROUNDS = 3
# A point near the edge of its cell has its closest neighbours in the next ones.
LEAST_PROBES = 4
TRIAL_POINTS = 400
QUERIES_PER_TASK = 25_000
EXACT_QUERIES_PER_TASK = 2048


class Neighbours(NamedTuple):
    rows: np.ndarray  # int64 (N, k), nearest first
    squared_distance: np.ndarray  # float32 (N, k)


def nearest_neighbours(
    engine: Engine,
    points: Delayed,
    size: int,
    count: int,
    are_wanted: Callable[[np.ndarray], np.ndarray] = np.isfinite,
) -> Delayed:
    """The `count` nearest others of `size` float32 points (N, D). `count` must be below `size`.

    `are_wanted` takes some points' squared distances to their neighbours, and marks those that
    must be found. Distant neighbours cost most of the search.
    """
    exact = size <= EXACT_UP_TO
    (cells,) = engine.persist(task(one_cell if exact else make_cells, points))
    step = EXACT_QUERIES_PER_TASK if exact else QUERIES_PER_TASK
    spans = [{"first": first, "stop": min(size, first + step)} for first in range(0, size, step)]

    def in_cells(probes: int) -> Delayed:
        # One more than asked for, since each point finds itself.
        blocks = (task(search_cells, cells, count=count + 1, probes=probes, **s) for s in spans)
        return task(_join, *blocks)

    if exact:
        return task(_finish, cells, in_cells(0))
    trial = np.random.default_rng(0).choice(size, TRIAL_POINTS, replace=False)
    answers = engine.compute(
        *(task(_try, cells, queries=q, count=count) for q in np.split(trial, 2))
    )
    true, squares, needed = map(np.concatenate, zip(*answers, strict=True))
    if not (wanted := are_wanted(squares)).any():
        return task(_finish, cells, in_cells(LEAST_PROBES))
    quantiles = np.quantile(needed[wanted], [FIRST_RECALL, TARGET_RECALL], method="higher")
    first_probes, all_probes = np.maximum(quantiles, LEAST_PROBES)
    found = in_cells(int(first_probes))
    for _ in range(MOST_ROUNDS):
        links = task(_links, found)
        refined = task(_join, *(task(_refine, cells, found, links, **span) for span in spans))
        (found,) = engine.persist(refined)
        (is_found,) = engine.compute(task(_are_found, found, trial=trial, true=true))
        if is_found[wanted].mean() >= TARGET_RECALL:
            return task(_finish, cells, found)
    return task(_finish, cells, in_cells(int(all_probes)))


def _try(cells: Cells, queries: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Their true neighbours, the squared distances to those, and the probes that find each."""
    exact = search(as_queries(cells.points[queries, :-1]), cells.points, count + 1)
    true, squares = exact.points[:, 1:], -2 * (exact.closeness + cells.points[queries, -1:])[:, 1:]
    return true, squares, probes_needed(cells, queries, true)


def _are_found(found: Found, trial: np.ndarray, true: np.ndarray) -> np.ndarray:
    return (found.points[trial, :, None] == true[:, None]).any(axis=1)


def _join(*blocks: Found) -> Found:
    return Found(*map(np.concatenate, zip(*blocks, strict=True)))


def _links(found: Found) -> np.ndarray:
    return both_ways(frozen(found.points))


def _refine(cells: Cells, found: Found, links: np.ndarray, first: int, stop: int) -> Found:
    block = Found(*(column[first:stop].copy() for column in found))
    try_friends(frozen(cells.points), frozen(links), first, block.closeness, block.points)
    return block


def _finish(cells: Cells, found: Found) -> Neighbours:
    # Leave out the point itself, or the farthest if its duplicates crowded it out.
    size = len(cells.order)
    itself = found.points == np.arange(size)[:, None]
    itself[~itself.any(axis=1), -1] = True
    rows = cells.order[found.points[~itself]].reshape(size, -1)
    squared = -2 * (found.closeness + cells.points[:, -1:])[~itself].reshape(size, -1)
    back = np.argsort(cells.order)
    return Neighbours(rows[back], squared[back])
