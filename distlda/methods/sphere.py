"""Features as centred unit vectors, so that a kernel's or a vote's settings carry over."""

import numpy as np

from distlda.storage.arrays import Arrays

# One more coordinate, as a share of the usual length, keeps a vector's length from being lost.
_LIFT = 0.3


def fit_sphere(features: np.ndarray) -> Arrays:
    centre = features.mean(axis=0, dtype=np.float64).astype(np.float32)
    radius = np.sqrt(np.square(features - centre, dtype=np.float64).sum(axis=1).mean()) or 1.0
    return {"centre": centre, "radius": np.array([radius], np.float32)}


def on_sphere(features: np.ndarray, sphere: Arrays) -> np.ndarray:
    points = np.full((len(features), features.shape[1] + 1), _LIFT, np.float32)
    points[:, :-1] = (features - sphere["centre"]) / sphere["radius"]
    points /= np.sqrt(np.einsum("nd,nd->n", points, points))[:, None]
    return points


def kernel(cosines: np.ndarray, sharpness: float) -> np.ndarray:
    """exp(sharpness (cosine - 1)). Overwrites `cosines`."""
    cosines -= 1
    cosines *= sharpness
    return np.exp(cosines, out=cosines)
