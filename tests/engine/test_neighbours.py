import numpy as np
import pytest
from sklearn.neighbors import NearestNeighbors

from distlda.engine.engine import Engine
from distlda.engine.neighbours import graph as neighbours
from distlda.engine.neighbours.cells import search_cells
from distlda.engine.tasks import constant


def find(points, count=10):
    return Engine().compute(
        neighbours.nearest_neighbours(Engine(), constant(points), len(points), count)
    )[0]


def points_on_a_curved_sheet(count, depth, seed):
    rng = np.random.default_rng(seed)
    return np.tanh(
        rng.normal(size=(count, depth)) @ rng.normal(size=(depth, 32)) / depth**0.5
    ).astype("f4")


@pytest.mark.parametrize("count", [11, 700, 2500])
def test_small_sets_are_exact(count):
    points = points_on_a_curved_sheet(count, 20, count) + 50
    distance, index = NearestNeighbors(n_neighbors=10).fit(points.astype(float)).kneighbors()
    found = find(points)
    np.testing.assert_allclose(found.squared_distance, distance**2, rtol=1e-4)
    assert (found.rows == index).mean() > 0.999


@pytest.mark.parametrize(("depth", "rounds"), [(4, 3), (12, 3), (100, 3), (12, 0)])
def test_large_sets_keep_their_recall(monkeypatch, depth, rounds):
    monkeypatch.setattr(neighbours, "MOST_ROUNDS", rounds)
    points = points_on_a_curved_sheet(neighbours.EXACT_UP_TO + 1000, depth, depth)
    points[-1] = 100
    true = NearestNeighbors(n_neighbors=11).fit(points).kneighbors(points[::10])[1][:, 1:]
    found = find(points).rows
    assert (found[::10, :, None] == true[:, None]).any(axis=1).mean() >= 0.9
    assert len(set(found[-1])) == 10


@pytest.mark.parametrize("count", [30, neighbours.EXACT_UP_TO + 1])
def test_a_duplicate_is_never_its_own_neighbour(count):
    found = find(np.ones((count, 4), np.float32), 3)
    assert (found.rows != np.arange(count)[:, None]).all()
    assert not found.squared_distance.any()


def test_close_neighbours_are_found_without_searching_for_distant_ones(monkeypatch):
    """In noise, finding every point's nearest others would take most of the cells."""
    rng, size, probed = np.random.default_rng(0), neighbours.EXACT_UP_TO + 1000, []
    points = rng.normal(size=(size, 64)).astype("f4")
    points[:20] = points[-20:] + 0.1 * rng.normal(size=(20, 64))

    def noting(*arguments, probes, **options):
        probed.append(probes)
        return search_cells(*arguments, probes=probes, **options)

    monkeypatch.setattr(neighbours, "search_cells", noting)
    graph = neighbours.nearest_neighbours(Engine(), constant(points), size, 5, lambda d: d < 2)
    assert Engine().compute(graph)[0].rows[:20, 0].tolist() == list(range(size - 20, size))
    assert max(probed) < 10
