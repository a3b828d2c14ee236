"""Learning from single verdicts, on images whose other tags are unknown.

A Gaussian process over pairs of an image and a tag learns what to add to a model's log-odds. Its
kernel is the product of the images' likeness and the tags' likeness. Images are alike by their
features, and by their *profiles*: the model's own log-odds for all the tags. A pair with no verdict
is no observation, so it is neither an example nor a counter-example. The constants were chosen on
Flickr8k's training images, and checked on Corel-5K's.
"""

from typing import NamedTuple

import numpy as np

from distlda.methods.curve import sigmoid
from distlda.methods.sphere import fit_sphere, kernel, on_sphere
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block, as_dense

CORRECTIONS = "corrections"  # the model's group that holds them
DIMENSIONS = {
    **dict.fromkeys(("columns", "centre"), ("feature",)),
    "radius": ("one",),
    "landmarks": ("landmark", "coordinate"),
    **dict.fromkeys(("profiles", "weights"), ("landmark", "tag")),
    **dict.fromkeys(("usual_log_odds", "log_odds_spread"), ("tag",)),
}
# The prior variance of a correction, in log-odds: by features, by profile, and for a whole tag.
_FEATURE_VARIANCE, _PROFILE_VARIANCE, _TAG_VARIANCE = 3.0, 1.5, 1.0
_SHARPNESS = 2.0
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


class Scored(NamedTuple):
    features: Block
    log_odds: np.ndarray  # (images, tags): the model's own


def fit_corrections(
    ruled: Scored, observed: Observed, usual: Scored, names: np.ndarray | None
) -> Arrays:
    """`observed` counts its images in `ruled`. The `usual` ones stand for the collection."""
    model = {"columns": _telling_columns(ruled.features, usual.features, names)}
    model |= fit_sphere(_dense(model, usual.features))
    model["usual_log_odds"] = usual.log_odds.mean(axis=0)
    centred = usual.log_odds - model["usual_log_odds"]
    model["log_odds_spread"] = np.linalg.norm(centred, axis=0) + 1e-3
    centred /= model["log_odds_spread"]
    points, profiles = _place(model, ruled)
    model |= {"landmarks": points, "profiles": profiles}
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
        alike = _likeness(model, points[image], profiles[image])
        so_far = (alike @ weights[:, tags])[np.arange(len(tag)), place]
        found = _solve(alike[:, image] * related[place][:, tag], log_odds + so_far, truth)
        np.add.at(weights, image, found[:, None] * related[place])
    return model | {"weights": weights}


def correct(model: Arrays, images: Scored) -> np.ndarray:
    """What to add to these images' log-odds."""
    return _likeness(model, *_place(model, images)) @ model["weights"]


def _telling_columns(ruled: Block, usual: Block, names: np.ndarray | None) -> np.ndarray:
    """Where there are names, the features that they are compared with: the image's summary."""
    if isinstance(usual, np.ndarray):
        return np.arange(usual.shape[1]) if names is None else np.flatnonzero(names.any(axis=0))
    used = (usual != 0).sum(axis=0) + (ruled != 0).sum(axis=0)
    return np.sort(np.argsort(-used, kind="stable")[:_MOST_COLUMNS])


def _dense(model: Arrays, features: Block) -> np.ndarray:
    return as_dense(features[:, model["columns"]])


def _place(model: Arrays, images: Scored) -> tuple[np.ndarray, np.ndarray]:
    """The images' features and their profiles, as unit vectors."""
    profiles = (images.log_odds - model["usual_log_odds"]) / model["log_odds_spread"]
    profiles /= np.linalg.norm(profiles, axis=1, keepdims=True) + 1e-9
    return on_sphere(_dense(model, images.features), model), profiles.astype(np.float32)


def _likeness(model: Arrays, points: np.ndarray, profiles: np.ndarray) -> np.ndarray:
    """To each landmark, without most of what unrelated images have in common."""
    alike = _FEATURE_VARIANCE * kernel(points @ model["landmarks"].T, _SHARPNESS)
    alike += _PROFILE_VARIANCE * kernel(profiles @ model["profiles"].T, _SHARPNESS)
    common = 0.9 * (_FEATURE_VARIANCE + _PROFILE_VARIANCE) * np.exp(-_SHARPNESS).item()
    return alike + (_TAG_VARIANCE - common)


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
