"""Newton's method for a Dirichlet's parameters (the appendix of the csGM-LDA paper)."""

import numpy as np
from scipy.special import digamma, gammaln, polygamma

SMALLEST = 1e-6


def fit_alpha(alpha: np.ndarray, mean_log_theta: np.ndarray, cap: float) -> np.ndarray:
    """Climb from `alpha` to the best value in [SMALLEST, cap]. No step lowers the bound."""

    def bound(a: np.ndarray) -> float:
        return gammaln(a.sum()) - gammaln(a).sum() + a @ mean_log_theta

    if len(alpha) == 1:
        return alpha
    for _ in range(100):
        gradient = digamma(alpha.sum()) - digamma(alpha) + mean_log_theta
        free = np.where(gradient > 0, alpha < cap, alpha > SMALLEST)
        # The Hessian is a diagonal plus a constant, so it is inverted in linear time.
        inverse = free / polygamma(1, alpha)
        shared = (gradient @ inverse) / (1 / polygamma(1, alpha.sum()) - inverse.sum())
        step = (gradient + shared) * inverse
        if np.abs(step / alpha).max() < 1e-10:
            break
        trials = (np.clip(alpha + step / 2**halvings, SMALLEST, cap) for halvings in range(30))
        current = bound(alpha)
        better = next((trial for trial in trials if bound(trial) > current), None)
        if better is None:
            break
        alpha = better
    return alpha
