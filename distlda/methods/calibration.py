"""From a method's log-odds to probabilities, by one rising curve fitted on held-out images."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from distlda.evaluation.metrics import best_threshold

MIN_SLOPE = 0.01
_BIN_WIDTH = 0.05


class Calibration(NamedTuple):
    slope: float = 1.0
    shift: float = 0.0
    threshold: float = 0.5

    def probabilities(self, log_odds: np.ndarray) -> np.ndarray:
        exponent = np.clip(log_odds * -self.slope - self.shift, -80, 80)
        return 1 / (1 + np.exp(exponent))


def calibrate(log_odds: np.ndarray, truth: csr_array) -> Calibration:
    """Platt scaling, with his smoothed targets, which keep a tiny set from claiming certainty."""
    from scipy.optimize import minimize
    from scipy.special import expit

    bins = np.round(np.clip(log_odds, -1000, 1000) / _BIN_WIDTH).astype(np.int64)
    lowest = bins.min()
    bins -= lowest
    images = np.bincount(bins.ravel())
    true = np.bincount(bins[truth.nonzero()], minlength=len(images))
    x = (np.arange(len(images)) + lowest) * _BIN_WIDTH
    positives, negatives = true.sum(), images.sum() - true.sum()
    target = true * (positives + 1) / (positives + 2) + (images - true) / (negatives + 2)

    def loss(curve: np.ndarray) -> tuple[float, np.ndarray]:
        logit = curve[0] * x + curve[1]
        error = images * expit(logit) - target
        value = images @ np.logaddexp(0, logit) - target @ logit
        return value, np.array([error @ x, error.sum()])

    fitted = minimize(
        loss, [1.0, 0.0], jac=True, bounds=[(MIN_SLOPE, None), (None, None)], tol=1e-12
    )
    curve = Calibration(*map(float, fitted.x))
    if truth.nnz == 0:
        return curve
    return curve._replace(threshold=best_threshold(curve.probabilities(log_odds), truth))
