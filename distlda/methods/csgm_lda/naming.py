"""What tags' names add to csGM-LDA: a prior on each tag, and a way to learn from untagged images.

    score(c) = odds(c) + w(c) [prior(c) - logit share(c) + untagged(c)]

`prior` is the log-odds that the name gives, and w falls from 1 as the tag's examples grow. An
untagged image's tags are hidden variables. One EM pass gives each tag a second Gaussian from them,
whose log-ratio is `untagged`.
"""

import numpy as np

from distlda.methods.csgm_lda.parameters import Parameters
from distlda.methods.csgm_lda.settings import Settings
from distlda.methods.curve import sigmoid
from distlda.storage.arrays import Arrays

DIMENSIONS = {"untagged_offset": ("tag", "component"), "untagged_variance": ("component",)}
# The posterior is made sharp, and only a tag's surest images pass. In a soft one, the many doubtful
# images outweigh the few sure ones.
SHARPNESS = 3.0
SURE_SHARE, LEAST_SURE_IMAGES = 0.5, 4
OFFSET_PRIOR = 100.0  # in images, toward zero
VARIANCE_RIDGE = 0.5  # added to each variance, as a share of their mean


def name_weights(model: Parameters | None, settings: Settings) -> tuple[np.ndarray, np.ndarray]:
    """Each tag's w, and the logit of its share. With no model there was no tagged image."""
    if model is None:
        return np.ones(1, np.float32), np.zeros(1, np.float32)
    examples, strength = model.pair_images.sum(axis=1), settings.value("name_prior")
    share = np.log((examples + 0.5) / (model.topic_images.sum() - examples + 0.5))
    return (strength / (strength + examples)).astype(np.float32), share.astype(np.float32)


def sure_log_odds(log_odds: np.ndarray, prior: np.ndarray) -> np.ndarray:
    """For each tag, the score above which an untagged image counts as having it.

    The rows are a sample of the untagged images. The prior says how many of them have each tag.
    """
    expected = sigmoid(prior).sum(axis=0)
    counts = np.clip(SURE_SHARE * expected, LEAST_SURE_IMAGES, None).astype(int)
    places = np.maximum(len(log_odds) - counts, 0)
    return np.sort(log_odds, axis=0)[places, np.arange(len(places))]


def expect_untagged(v: np.ndarray, log_odds: np.ndarray, sure: np.ndarray) -> list[np.ndarray]:
    """The E-step: each tag's mass and its sum of v, then the images' count and their sum of v^2."""
    posterior, v = sigmoid(SHARPNESS * (log_odds - sure)).astype(np.float64), v.astype(np.float64)
    return [posterior.sum(axis=0), posterior.T @ v, np.array([len(v)]), np.square(v).sum(axis=0)]


def maximise_untagged(
    mass: np.ndarray, first: np.ndarray, images: np.ndarray, second: np.ndarray
) -> Arrays:
    """The M-step. Since v is centred, a tag's mean is its offset."""
    variance = (second + VARIANCE_RIDGE * (second.mean() or 1)) / images
    return {
        "untagged_offset": (first / (mass + OFFSET_PRIOR)[:, None]).astype(np.float32),
        "untagged_variance": variance.astype(np.float32),
    }


def untagged_log_ratio(v: np.ndarray, untagged: Arrays) -> np.ndarray:
    offset = untagged["untagged_offset"]
    weights = offset / untagged["untagged_variance"]
    return v @ weights.T - 0.5 * np.einsum("cd,cd->c", offset, weights)
