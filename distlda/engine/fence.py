"""A limit on how far a row of features may lie from the others."""

import numpy as np

from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block

# The fence stands this many times as far out as nine rows in ten lie.
FENCE_DISTANCES = 3.0
NO_FENCE = {"fence_centre": np.zeros(0, np.float32), "fence_radius": np.array([np.inf])}


def fit_fence(features: Block) -> Arrays:
    """A ball around the median row, or for counts a limit on a row's total."""
    centre = NO_FENCE["fence_centre"]
    if isinstance(features, np.ndarray):
        centre = np.quantile(features, 0.5, axis=0, method="lower")
    distances = _distances(features, centre)
    if not distances.any():
        return NO_FENCE
    usual = np.quantile(distances[distances > 0], 0.9, method="lower")
    return {"fence_centre": centre, "fence_radius": np.array([FENCE_DISTANCES * usual])}


def pull_in(features: Block, fence: Arrays) -> Block:
    """Move each row that lies outside the fence straight toward the centre, as far as the fence.

    One wild row would otherwise set the mean and the scale by which all the others are measured.
    """
    centre, (radius,) = fence["fence_centre"], fence["fence_radius"]
    if np.isinf(radius):
        return features
    shrink = radius / np.maximum(_distances(features, centre), radius)
    outside = shrink < 1
    if not outside.any():
        return features
    pulled = features.copy()
    if isinstance(features, np.ndarray):
        pulled[outside] = centre + (features[outside] - centre) * shrink[outside, None]
    else:
        pulled.data *= np.repeat(shrink, np.diff(pulled.indptr))
    return pulled


def without_wild_rows(features: np.ndarray) -> np.ndarray:
    fence = fit_fence(features)
    if fence is NO_FENCE:
        return features
    return features[_distances(features, fence["fence_centre"]) <= fence["fence_radius"]]


def _distances(features: Block, centre: np.ndarray) -> np.ndarray:
    """In float64, since the squares of wild values overflow float32."""
    if not isinstance(features, np.ndarray):
        return features.astype(np.float64).sum(axis=1)
    offsets = features - centre
    return np.sqrt(np.einsum("nd,nd->n", offsets, offsets, dtype=np.float64))
