"""Learning from single verdicts, on images whose other tags are unknown.

A Gaussian process over pairs of an image and a tag learns what to add to a model's log-odds. Its
kernel is the product of the images' likeness and the tags' likeness. A pair with no verdict is no
observation, so it is neither an example nor a counter-example. The constants were chosen on
Flickr8k's training images.
"""

from typing import NamedTuple

import numpy as np

from distlda.methods.curve import sigmoid
from distlda.methods.sphere import fit_sphere, kernel, on_sphere
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block

CORRECTIONS = "corrections"  # the model's group that holds them
DIMENSIONS = {
    **dict.fromkeys(("columns", "centre"), ("feature",)),
    "radius": ("one",),
    "landmarks": ("landmark", "coordinate"),
    "weights": ("landmark", "tag"),
}
# The prior variance of a correction, in log-odds: near an image, and for a tag as a whole.
_VARIANCE, _TAG_VARIANCE, _SHARPNESS = 4.0, 0.3, 2.0
# How much of a correction carries over to a tag whose scores always move with it.
_SHARED = 0.5
_VERDICTS_AT_ONCE, _NEWTON_STEPS, _LEAST_CURVATURE = 2500, 8, 0.05
_MOST_COLUMNS = 4096


class Observed(NamedTuple):
    """What is known of some pairs."""

    image: np.ndarray
    tag: np.ndarray
    log_odds: np.ndarray  # the model's own
    truth: np.ndarray  # from 0 to 1


def fit_corrections(
    features: Block, observed: Observed, usual: Block, usual_log_odds: np.ndarray
) -> Arrays:
    """`observed` counts its images in `features`. The `usual` ones stand for the collection."""
    used = (usual != 0).sum(axis=0) + (features != 0).sum(axis=0)
    most = _MOST_COLUMNS if not isinstance(usual, np.ndarray) else None
    model = {"columns": np.sort(np.argsort(-used, kind="stable")[:most])}
    model |= fit_sphere(_dense(model, usual))
    points = on_sphere(_dense(model, features), model)
    centred = usual_log_odds - usual_log_odds.mean(axis=0)
    centred /= np.linalg.norm(centred, axis=0) + 1e-3
    weights = np.zeros((len(points), centred.shape[1]), np.float32)

    # Many verdicts are taken a few tags at a time, each lot on top of those before it.
    order = np.argsort(observed.tag, kind="stable")
    for start in range(0, len(order), _VERDICTS_AT_ONCE):
        image, tag, log_odds, truth = (
            x[order[start : start + _VERDICTS_AT_ONCE]] for x in observed
        )
        tags, place = np.unique(tag, return_inverse=True)
        related = _SHARED * ((1 + centred[:, tags].T @ centred) / 2) ** 4
        related[np.arange(len(tags)), tags] = 1
        alike = _likeness(points[image] @ points.T)
        so_far = (alike @ weights[:, tags])[np.arange(len(tag)), place]
        found = _solve(alike[:, image] * related[place][:, tag], log_odds + so_far, truth)
        np.add.at(weights, image, found[:, None] * related[place])
    return model | {"landmarks": points, "weights": weights}


def correct(model: Arrays, features: Block) -> np.ndarray:
    """What to add to these images' log-odds."""
    points = on_sphere(_dense(model, features), model)
    return _likeness(points @ model["landmarks"].T) @ model["weights"]


def _dense(model: Arrays, features: Block) -> np.ndarray:
    return features if isinstance(features, np.ndarray) else features[:, model["columns"]].toarray()


def _likeness(cosines: np.ndarray) -> np.ndarray:
    """Without most of what unrelated images have in common. Overwrites `cosines`."""
    floor = _TAG_VARIANCE - 0.9 * _VARIANCE * np.exp(-_SHARPNESS).item()
    return _VARIANCE * kernel(cosines, _SHARPNESS) + floor


def _solve(covariance: np.ndarray, log_odds: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """The weights of the likeliest correction, by Newton's method.

    The floor on the curvature shortens the step for a verdict that the model found very unlikely,
    which would otherwise overshoot.
    """
    from scipy.linalg import solve

    weights, added = np.zeros((2, len(truth)), np.float32)
    for _ in range(_NEWTON_STEPS):
        chance = sigmoid(log_odds + added)
        noise = 1 / np.maximum(chance * (1 - chance), np.abs(truth - chance) / 6 + _LEAST_CURVATURE)
        matrix, targets = covariance + np.diag(noise), added + (truth - chance) * noise
        weights = solve(matrix, targets, assume_a="pos", overwrite_a=True, check_finite=False)
        added, before = covariance @ weights, added
        if np.abs(added - before).max() < 0.05:
            break
    return weights
