"""The rising curve that turns a method's scores into probabilities."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

CURVES = "curves"  # the group of a blend that holds its members' curves


def sigmoid(log_odds: np.ndarray) -> np.ndarray:
    """In place of SciPy's, which is slower and which scoring would have to import."""
    values = np.clip(log_odds, -80, 80)
    np.exp(np.negative(values, out=values), out=values)
    values += 1
    return np.reciprocal(values, out=values)


class Calibration(NamedTuple):
    """The logit is slope * score + shift, and its slope changes by a bend at each knot."""

    slope: float = 1.0
    shift: float = 0.0
    threshold: float = 0.5
    knots: Sequence[float] = ()
    bends: Sequence[float] = ()
    # For exclusive classes, the probabilities are the softmax of the logits times this.
    softmax_slope: float | None = None

    @property
    def is_exclusive(self) -> bool:
        return self.softmax_slope is not None

    def logits(self, scores: np.ndarray) -> np.ndarray:
        logits = scores * self.slope + self.shift
        if self.knots:
            # The knots lie among the true tags' scores, so nearly all scores are below the first.
            bent = np.flatnonzero(scores > self.knots[0])
            high, sums = np.take(scores, bent), np.take(logits, bent)
            for knot, bend in zip(self.knots, self.bends, strict=True):
                sums += bend * np.maximum(high - knot, 0)
            np.put(logits, bent, sums)
        return logits

    def probabilities(self, scores: np.ndarray) -> np.ndarray:
        return self.from_logits(self.logits(scores))

    def from_logits(self, logits: np.ndarray) -> np.ndarray:
        if self.softmax_slope is None:
            return sigmoid(logits)
        odds = np.exp(np.maximum((logits - logits.max(axis=1)[:, None]) * self.softmax_slope, -80))
        return np.divide(odds, odds.sum(axis=1)[:, None], out=odds)

    def is_given(self, probabilities: np.ndarray) -> np.ndarray:
        """A mask of the tags that the model gives when no other rule is asked for."""
        if self.softmax_slope is None:
            return probabilities >= self.threshold
        return np.arange(probabilities.shape[1]) == probabilities.argmax(axis=1)[:, None]

    def to_array(self) -> np.ndarray:
        return np.array([*self[:3], *self.knots, *self.bends])

    @classmethod
    def from_array(cls, values: np.ndarray) -> "Calibration":
        knots, bends = (half.tolist() for half in np.split(values[3:], 2))
        return cls(float(values[0]), float(values[1]), float(values[2]), knots, bends)


def mix_logits(logits: list[np.ndarray], weights: list[float]) -> np.ndarray:
    """A weighted sum of log-odds. A mean of probabilities did worse on folds."""
    return np.tensordot(np.array(weights, np.float32), np.array(logits, np.float32), 1)
