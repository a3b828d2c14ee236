import numpy as np
import pytest
from sklearn.cluster import KMeans

from distlda.engine import kmeans
from tests.support.generated import planted


def test_the_clusters_are_as_tight_as_scikit_learns():
    ours, theirs = [], []
    for seed in range(8):
        points = planted(1000, topics=20, seed=seed)[0]
        start = kmeans.spread_out(points, 20, np.random.default_rng(seed))
        centres = kmeans.refine(points, start, 20)
        ours.append(np.square(points - centres[kmeans.nearest(points, centres)]).sum())
        theirs.append(KMeans(20, n_init=1, random_state=seed).fit(points).inertia_)
    assert np.mean(ours) == pytest.approx(np.mean(theirs), rel=0.05)


def test_with_more_centres_than_different_points_each_point_is_one():
    points = np.eye(3, dtype=np.float32).repeat(4, axis=0)
    centres = kmeans.refine(points, kmeans.spread_out(points, 7, np.random.default_rng(0)), 5)
    np.testing.assert_array_equal(centres[kmeans.nearest(points, centres)], points)
