"""The paper's scoring rule, Eq. 21, with the product over features, normalised over tags.

p(c | v) is proportional to sum_s (theta_s . beta_c) [prod_d sum_k theta_s(k) p(v_d | c, k)]^(1 / T)

For one sample and tag, a feature's mixture is a function of one number. Its logarithm is tabulated
and interpolated by parabolas, which is exact wherever one Gaussian dominates.
"""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp

from distlda.methods.csgm_lda.parameters import TINY, Parameters

GRID_POINTS = 48
GRID_DEVIATIONS = 4.0


def draw_thetas(alpha: np.ndarray, samples: int, seed: int) -> np.ndarray:
    """The same for every image, so that a score does not depend on its batch."""
    return np.random.default_rng(seed).dirichlet(alpha, samples)


def tag_gaussians(model: Parameters, tag: int) -> tuple[np.ndarray, np.ndarray]:
    """The means and precisions (K, D) of one tag."""
    mean = model.topic_mean + model.offset[tag]
    precision = np.tile(model.pooled_precision, (len(mean), 1))
    live = model.slot[tag] >= 0
    mean[live], precision[live] = (
        model.mean[model.slot[tag, live]],
        model.precision[model.slot[tag, live]],
    )
    return mean, precision


def monte_carlo_log_odds(
    model: Parameters, v: np.ndarray, thetas: np.ndarray, temperature: float
) -> np.ndarray:
    margin = GRID_DEVIATIONS / np.sqrt(model.pooled_precision)
    low, high = model.topic_mean.min(axis=0) - margin, model.topic_mean.max(axis=0) + margin
    grid = np.linspace(low, high, GRID_POINTS, axis=1, dtype=np.float32)
    lookup = _interpolation((v - low) / (high - low) * (GRID_POINTS - 1))
    log_tag_prior = np.log(thetas @ np.exp(model.log_beta.T) + TINY)
    # Floors that keep every product of a weight and a density a normal float32.
    weights = np.maximum(thetas.T, 1e-15).astype(np.float32)
    joint = np.empty((len(v), len(model.offset)))
    for tag in range(len(model.offset)):
        mean, precision = (values.T[:, None, :] for values in tag_gaussians(model, tag))
        log_density = 0.5 * (np.log(precision) - precision * np.square(grid[:, :, None] - mean))
        log_density = log_density.reshape(grid.size, -1)
        peak = log_density.max(axis=1, keepdims=True)
        table = np.log(np.exp(np.maximum(log_density - peak, -50)) @ weights) + peak
        joint[:, tag] = logsumexp(lookup @ table / temperature + log_tag_prior[:, tag], axis=1)
    return _log_odds(joint - logsumexp(joint, axis=1, keepdims=True))


def _interpolation(position: np.ndarray) -> csr_array:
    """(N, D x grid points): times a table, it sums each feature's interpolated value."""
    images, width = position.shape
    middle = np.round(position).clip(1, GRID_POINTS - 2)
    t = position - middle
    weights = np.stack([t * (t - 1) / 2, 1 - t * t, t * (t + 1) / 2], axis=-1)
    columns = (middle.astype(np.int64) + np.arange(width) * GRID_POINTS)[..., None] + [-1, 0, 1]
    starts = np.arange(images + 1) * 3 * width
    return csr_array((weights.ravel(), columns.ravel(), starts), (images, width * GRID_POINTS))


def _log_odds(log_probability: np.ndarray) -> np.ndarray:
    rest = np.maximum(-np.expm1(log_probability), 1e-15)
    return (log_probability - np.log(rest)).astype(np.float32)
