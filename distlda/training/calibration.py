"""Fitting the curve from scores to probabilities, and thresholds, on held-out images."""

import numpy as np
from scipy.sparse import csr_array

from distlda.evaluation.metrics import best_threshold, measure
from distlda.methods import guards
from distlda.methods.curve import Calibration
from distlda.methods.interface import Method
from distlda.storage.arrays import Arrays, Dimensions
from distlda.training.fitted import HELD_OUT_DIMENSIONS
from distlda.training.sample import Sample

MIN_SLOPE = 0.01
MOST_KNOTS = 7
TRUE_TAGS_PER_KNOT = 250
# What a bend of one unit costs, in log-likelihood, so that a small set gets a straight line.
_STIFFNESS = 10.0
_BINS = 2000
MISSED_EXAMPLES = 5
LEVELS = np.arange(1, 100) / 100
DECISIONS = "decisions"  # the group that holds `count_decisions`
_DECISION_DIMENSIONS = {"given": ("tag", "level"), "right": ("tag", "level")}


def dimensions_of(method: Method) -> Dimensions:
    """Those of every array that training saves, in checkpoints and in the model."""
    return {**method.DIMENSIONS, **guards.DIMENSIONS, **HELD_OUT_DIMENSIONS, **_DECISION_DIMENSIONS}


def calibrate_held_out(
    sample: Sample, held_out: Arrays, has_examples: np.ndarray
) -> tuple[Calibration, dict[str, float], Arrays]:
    """The curve, the held-out metrics and the decisions, all from the tags that have examples."""
    scores, truth = held_out["held_scores"], sample.rows.tags[held_out["held_rows"]]
    if not has_examples.all():
        scores, truth = scores[:, has_examples], truth[:, has_examples]
    calibration = calibrate(scores, truth)
    probabilities = calibration.probabilities(scores)
    measured = measure(probabilities, truth, calibration.threshold) if truth.nnz else {}
    if measured:
        is_given = probabilities >= calibration.threshold
        right = int(np.count_nonzero(is_given[truth.nonzero()]))
        measured["micro_precision"] = right / max(1, int(np.count_nonzero(is_given)))
        measured["micro_recall"] = right / truth.nnz
    decisions = {}
    for name, counts in count_decisions(probabilities, truth).items():
        decisions[name] = np.zeros((len(has_examples), len(LEVELS)), counts.dtype)
        decisions[name][has_examples] = counts
    return calibration, {"images": len(scores)} | measured, decisions


def missed_tags(sample: Sample, held_out: Arrays, calibration: Calibration) -> list[int]:
    """The columns of tags that had several held-out examples, and were given to none of them."""
    truth = sample.rows.tags[held_out["held_rows"]]
    images, tags = truth.nonzero()
    scores = calibration.probabilities(held_out["held_scores"][images, tags])
    found = np.bincount(tags[scores >= calibration.threshold], minlength=truth.shape[1])
    return np.flatnonzero((found == 0) & (truth.sum(axis=0) >= MISSED_EXAMPLES)).tolist()


def calibrate(scores: np.ndarray, truth: csr_array) -> Calibration:
    """Platt scaling with bends. His smoothed targets keep a tiny set from claiming certainty."""
    from scipy.optimize import minimize
    from scipy.special import expit

    true_scores = np.sort(scores[truth.nonzero()]).astype(np.float64)
    if len(true_scores) == 0:
        return Calibration(shift=-float(scores.max()) - np.log(scores.size + 1.0))
    count = min(MOST_KNOTS, len(true_scores) // TRUE_TAGS_PER_KNOT)
    knots = np.unique(np.quantile(true_scores, (np.arange(count) + 0.5) / max(count, 1)))
    # The fit is in units of the scores' spread, which differs a thousandfold between methods.
    middle = float(np.median(true_scores))
    unit = float(np.hypot(true_scores.std(), middle - float(np.median(scores[:200])))) / 4 or 1.0
    bins = np.rint(np.clip((scores - middle) * (50 / unit), -_BINS, _BINS) + _BINS).astype(np.int32)
    images = np.bincount(bins.ravel())
    true = np.bincount(bins[truth.nonzero()], minlength=len(images))[images > 0]
    x, images = (np.flatnonzero(images) - _BINS) / 50, images[images > 0]
    positives, negatives = true.sum(), images.sum() - true.sum()
    target = true * (positives + 1) / (positives + 2) + (images - true) / (negatives + 2)

    # One slope for each stretch between knots, so that rising is a bound on each.
    edges = np.concatenate([[-np.inf], (knots - middle) / unit, [np.inf]])
    ramps = np.clip(x[:, None], edges[:-1], edges[1:]) - np.clip(0, edges[:-1], edges[1:])

    def loss(curve: np.ndarray) -> tuple[float, np.ndarray]:
        logit, bends = ramps @ curve[1:] + curve[0], np.diff(curve[1:])
        error = images * expit(logit) - target
        value = images @ np.logaddexp(0, logit) - target @ logit + _STIFFNESS * bends @ bends
        stiff = -2 * _STIFFNESS * np.diff(bends, prepend=0, append=0)
        return value, np.concatenate([[error.sum()], error @ ramps + stiff])

    bounds = [(None, None)] + [(MIN_SLOPE, None)] * ramps.shape[1]
    fitted = minimize(loss, np.ones(len(bounds)), jac=True, bounds=bounds, tol=1e-13).x
    slopes = fitted[1:] / unit
    curve = Calibration(float(slopes[0]), 0.0, 0.5, knots.tolist(), np.diff(slopes).tolist())
    curve = curve._replace(shift=float(fitted[0] - curve.logits(np.array([middle]))[0]))
    return curve._replace(threshold=best_threshold(curve.probabilities(scores), truth))


def count_decisions(probabilities: np.ndarray, truth: csr_array) -> Arrays:
    """For each tag and each of `LEVELS` as the threshold: how often it is given, and is right."""

    def at_or_above(rows: np.ndarray, tags: np.ndarray) -> np.ndarray:
        counts = np.zeros((truth.shape[1], len(LEVELS) + 1), np.int32)
        np.add.at(counts, (tags, np.searchsorted(LEVELS, probabilities[rows, tags], "right")), 1)
        return counts[:, :0:-1].cumsum(axis=1, dtype=np.int32)[:, ::-1]

    return {
        "given": at_or_above(*np.nonzero(probabilities >= LEVELS[0])),
        "right": at_or_above(*truth.nonzero()),
    }


def threshold_for(precision: float, decisions: Arrays | None, tags: np.ndarray) -> float:
    """The lowest threshold at which these tags held `precision`, by one standard error.

    Without that evidence it is `precision` itself, which calibrated scores hold one by one.
    """
    if decisions is None:
        return precision
    given, right = (decisions[name][tags].sum(axis=0) for name in ("given", "right"))
    found = (right + 0.5) / (given + 1)
    holds = found - np.sqrt(found * (1 - found) / (given + 1)) >= precision
    return float(LEVELS[holds.argmax()]) if holds.any() else precision
