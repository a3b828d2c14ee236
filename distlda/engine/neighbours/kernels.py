"""Keeping each query's closest points. Closeness is q . x - |x|^2 / 2, which orders by distance."""

import numpy as np

from distlda.engine.jit import kernel

Array = np.ndarray

_RUN = 32


@kernel
def _insert(value: float, point: int, best: Array, found: Array) -> None:
    place = len(best) - 1
    while place > 0 and best[place - 1] < value:
        best[place], found[place] = best[place - 1], found[place - 1]
        place -= 1
    best[place], found[place] = value, point


@kernel
def keep_best(closeness: Array, queries: Array, first: int, best: Array, found: Array) -> None:
    """Merges `closeness` (n, m), to points from `first` on, into rows of `best` and `found`."""
    last = best.shape[1] - 1
    for i, query in enumerate(queries):
        values, its_best, its_found = closeness[i], best[query], found[query]
        worst = its_best[last]
        for start in range(0, len(values), _RUN):
            run = values[start : start + _RUN]
            # This test vectorises, and most runs hold nothing better.
            better = False
            for j in range(len(run)):
                better |= run[j] > worst
            for j in range(len(run) if better else 0):
                if run[j] > worst:
                    _insert(run[j], first + start + j, its_best, its_found)
                    worst = its_best[last]


@kernel
def both_ways(found: Array) -> Array:
    """int32 (N, 2 k): each point's neighbours, then others that have it for one, then -1."""
    count, each = found.shape
    links, sizes = np.full((count, 2 * each), -1, np.int32), np.full(count, each)
    for point in range(count):
        for other in found[point]:
            mutual = False
            for back in found[other]:
                mutual |= back == point
            if not mutual and sizes[other] < 2 * each:
                links[other, sizes[other]] = point
                sizes[other] += 1
        for rank in range(each):
            links[point, rank] = found[point, rank]
    return links


@kernel
def try_friends(points: Array, links: Array, first: int, best: Array, found: Array) -> None:
    """Updates the rows of `best` and `found`, for the points from `first` on, with links of links.

    `points` (N, D + 1) end in -|x|^2 / 2.
    """
    width, last = points.shape[1] - 1, best.shape[1] - 1
    seen = np.full(len(points), -1, np.int32)
    for row in range(len(best)):
        query, its_best, its_found = points[first + row], best[row], found[row]
        for known in its_found:
            seen[known] = row
        for friend in links[first + row]:
            if friend < 0:
                break
            for other in links[friend]:
                if other < 0:
                    break
                if seen[other] != row:
                    seen[other] = row
                    point = points[other]
                    value = point[width]
                    for d in range(width):
                        value += query[d] * point[d]
                    if value > its_best[last]:
                        _insert(value, other, its_best, its_found)
