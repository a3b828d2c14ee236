"""Where EM starts: principal components, k-means, and whitening within the clusters."""

import warnings
from typing import NamedTuple

import dask
import numpy as np
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from distlda.engine import kmeans
from distlda.methods.csgm_lda.settings import Settings
from distlda.storage.arrays import Arrays

FIRST_ALPHA = 0.1
KMEANS_ROUNDS = 20


class Reduced(NamedTuple):
    centre: np.ndarray  # (F,)
    axes: np.ndarray  # (F, D)
    coordinates: np.ndarray  # (N, D), of the sample's tagged images and then of the untagged

    def without_judged(self, fit: np.ndarray) -> np.ndarray:
        """The coordinates of the tagged images in the mask `fit`, and of all the untagged."""
        return self.coordinates[np.append(fit, np.ones(len(self.coordinates) - len(fit), bool))]


class Clusters(NamedTuple):
    centres: np.ndarray  # (K, D)
    spread: np.ndarray  # (D,), the variance within clusters along each of `directions`
    directions: np.ndarray  # (D, D)


def reduce_features(features: np.ndarray, settings: Settings) -> Reduced:
    centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    centred = features - centre
    # Whitening rotates anyway, so principal components matter only where some are left out.
    if not settings.whiten or len(centre) <= settings.components:
        return Reduced(centre, np.eye(len(centre), dtype=np.float32), centred)
    axes = _principal_axes(centred, min(settings.components, max(1, len(features) - 1)))
    return Reduced(centre, axes, centred @ axes)


def _principal_axes(centred: np.ndarray, count: int) -> np.ndarray:
    if len(centred) > centred.shape[1]:
        # dask-ml's solver holds the rows several times in float64, too much for a small worker.
        _, axes = np.linalg.eigh((centred.T @ centred).astype(np.float64))
        return np.ascontiguousarray(axes[:, : -count - 1 : -1], np.float32)
    import dask.array as da
    from dask_ml.decomposition import PCA

    # Only the "full" solver is exact. The sample is already on this worker, so nothing is sent out.
    pca = PCA(count, svd_solver="full")
    with threadpool_limits(1), dask.config.set(scheduler="synchronous"), warnings.catch_warnings():
        # From its variance ratios, if all rows are equal.
        warnings.simplefilter("ignore", RuntimeWarning)
        pca.fit(da.from_array(centred, chunks=-1, name=False))
    return np.ascontiguousarray(pca.components_.T, np.float32)


def cluster(coordinates: np.ndarray, topics: int, settings: Settings) -> Clusters:
    centres = coordinates.mean(axis=0, keepdims=True)
    labels = np.zeros(len(coordinates), int)
    if topics > 1:
        rng, count = np.random.default_rng(settings.seed), min(topics, len(coordinates))
        centres = kmeans.spread_out(coordinates, count, rng)
        centres = kmeans.refine(coordinates, centres, KMEANS_ROUNDS)
        labels = kmeans.nearest(coordinates, centres)
    width = coordinates.shape[1]
    if not settings.whiten:
        return Clusters(centres, np.full(width, coordinates.var()), np.eye(width, dtype=np.float32))
    residual = coordinates - centres[labels]
    spread, directions = np.linalg.eigh((residual.T @ residual).astype(np.float64) / len(residual))
    # With about as many topics as images, nothing is left within them to set the scale.
    spread = np.maximum(spread, 0) + 1e-3 * coordinates.var()
    return Clusters(centres, spread, directions.astype(np.float32))


def whitening_gain(clusters: Clusters, settings: Settings) -> np.ndarray:
    """For each of the directions. Along those, components are uncorrelated within a topic.

    The ridge keeps faint directions, whose means are mostly noise, below the variance floor of 1.
    """
    ridge = settings.value("whitening_ridge") * clusters.spread.mean() if settings.whiten else 0
    scale = np.sqrt(clusters.spread + ridge)
    return (1 / np.where(scale > 0, scale, 1)).astype(np.float32)


def seed_model(centres: np.ndarray, v: np.ndarray, tags: csr_array, settings: Settings) -> Arrays:
    """`v` are images with these `tags`. They show the first pass which pairs should be live."""
    topics, width = centres.shape
    return {
        "alpha": np.full(topics, min(settings.alpha_cap, FIRST_ALPHA)),
        "topic_mean": centres.astype(np.float32),
        "variance": np.ones(width, np.float32),
        "topic_images": np.ones(topics),
        "merged_images": (kmeans.members(kmeans.nearest(v, centres), topics) @ tags).toarray().T,
    }


def make_start(
    reduced: Reduced, tags: csr_array, fit: np.ndarray, settings: Settings
) -> tuple[Arrays, Arrays]:
    """The projection, and the seed of EM, from the rows in the mask `fit`."""
    clusters = cluster(reduced.without_judged(fit), settings.topics or 1, settings)
    basis = clusters.directions * whitening_gain(clusters, settings)
    projection = {"centre": reduced.centre, "basis": reduced.axes @ basis}
    v = reduced.coordinates[: len(fit)] @ basis
    return projection, seed_model(clusters.centres @ basis, v, tags, settings)
