"""Graph shift (Liu and Yan 2010): from each vertex, climb x^T A x on the simplex to a mode.

The graph is a symmetric CSR matrix with no diagonal, given as `starts`, `ends` and `weights`.
"""

import numpy as np

from distlda.engine.jit import kernel

Array = np.ndarray

TOLERANCE = 1e-4  # on (A x)_i - x^T A x, relative to x^T A x
SMALLEST_SHARE = 1e-4
MOST_REPLICATIONS = 2000
MOST_EXPANSIONS = 50


@kernel
def _among(
    starts: Array, ends: Array, weights: Array, vertices: Array, place: Array
) -> tuple[Array, Array, Array]:
    """The edges among `vertices`, once each, by position. `place` is all -1 before and after."""
    most = 0
    for i, vertex in enumerate(vertices):
        place[vertex] = i
        most += starts[vertex + 1] - starts[vertex]
    first, second, weight = np.empty(most, np.int64), np.empty(most, np.int64), np.empty(most)
    count = 0
    for i, vertex in enumerate(vertices):
        for edge in range(starts[vertex], starts[vertex + 1]):
            if place[ends[edge]] > i:
                first[count], second[count], weight[count] = i, place[ends[edge]], weights[edge]
                count += 1
    for vertex in vertices:
        place[vertex] = -1
    return first[:count], second[:count], weight[:count]


@kernel
def _shrink(
    starts: Array, ends: Array, weights: Array, support: Array, x: Array, place: Array
) -> tuple[Array, Array]:
    """Replicator steps, x_i <- x_i (A x)_i / x^T A x, dropping the vertices that die out."""
    first, second, weight = _among(starts, ends, weights, support, place)
    reward = np.empty(len(x))
    for _ in range(MOST_REPLICATIONS):
        size = len(x)
        reward[:] = 0
        for e in range(len(weight)):
            reward[first[e]] += weight[e] * x[second[e]]
            reward[second[e]] += weight[e] * x[first[e]]
        density = 0.0
        for i in range(size):
            density += x[i] * reward[i]
        settled, dying = True, False
        for i in range(size):
            gain = reward[i] / density
            x[i] *= gain
            settled = settled and abs(gain - 1) < TOLERANCE
            dying = dying or (x[i] < SMALLEST_SHARE and gain < 1)
        if dying:
            alive = (x >= SMALLEST_SHARE) | (reward[:size] >= density)
            support, x = support[alive], x[alive] / x[alive].sum()
            first, second, weight = _among(starts, ends, weights, support, place)
        elif settled:
            break
    return support, x


@kernel
def _rewards(
    starts: Array, ends: Array, weights: Array, support: Array, x: Array, place: Array
) -> tuple[Array, Array]:
    """The support and then its neighbours, and (A x)_i for each."""
    most = len(support)
    for i, vertex in enumerate(support):
        place[vertex] = i
        most += starts[vertex + 1] - starts[vertex]
    vertices, reward = np.empty(most, np.int64), np.zeros(most)
    count = len(support)
    for i, vertex in enumerate(support):
        vertices[i] = vertex
        for edge in range(starts[vertex], starts[vertex + 1]):
            if place[ends[edge]] < 0:
                place[ends[edge]], vertices[count] = count, ends[edge]
                count += 1
            reward[place[ends[edge]]] += weights[edge] * x[i]
    for i in range(count):
        place[vertices[i]] = -1
    return vertices[:count], reward[:count]


@kernel
def find_mode(
    starts: Array, ends: Array, weights: Array, vertex: int, place: Array
) -> tuple[Array, Array]:
    """The mode reached from `vertex`: its support, and x there. `place` (N,) is scratch, all -1."""
    support, x = np.full(1, vertex, np.int64), np.ones(1)
    for _ in range(MOST_EXPANSIONS):
        vertices, reward = _rewards(starts, ends, weights, support, x, place)
        size = len(support)
        density = (x * reward[:size]).sum()
        gaining = reward[size:] > density * (1 + TOLERANCE)
        joining, v = vertices[size:][gaining], reward[size:][gaining] - density
        if len(joining) == 0:
            break
        first, second, weight = _among(starts, ends, weights, joining, place)
        s, z = v.sum(), (v * v).sum()
        q = density * s * s + 2 * s * z - 2 * (weight * v[first] * v[second]).sum()
        t = min(1 / s, z / q) if q > 0 else 1 / s
        support, x = np.concatenate((support, joining)), np.concatenate(((1 - t * s) * x, t * v))
        support, x = _shrink(starts, ends, weights, support, x, place)
    return support, x


@kernel
def shift_vertices(starts: Array, ends: Array, weights: Array, first: int, stop: int) -> Array:
    """For each vertex from `first` up to `stop`, the heaviest vertex of the mode it reaches."""
    place = np.full(len(starts) - 1, -1, np.int64)
    modes = np.empty(stop - first, np.int64)
    for vertex in range(first, stop):
        support, x = find_mode(starts, ends, weights, vertex, place)
        # Of nearly equal shares the lowest vertex, so that every path to a mode names it alike.
        modes[vertex - first] = support[x > 0.99 * x.max()].min()
    return modes
