"""Fitting the curve from scores to probabilities, and thresholds, on held-out images."""

import numpy as np
from scipy.sparse import csr_array

from distlda.evaluation import metrics
from distlda.methods import familiarity, guards
from distlda.methods.curve import Calibration
from distlda.methods.interface import Method
from distlda.storage.arrays import Arrays, Dimensions
from distlda.training.exclusive import as_exclusive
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
DECISIONS = "decisions"  # the group that holds `count_decisions`, and each tag's held-out metrics
_DECISION_DIMENSIONS = {
    "given": ("tag", "level"),
    "right": ("tag", "level"),
    **dict.fromkeys(("examples", "average_precision", "roc_area"), ("tag",)),
}


def dimensions_of(method: Method) -> Dimensions:
    """Those of every array that training saves, in checkpoints and in the model."""
    return {
        **method.DIMENSIONS,
        **guards.DIMENSIONS,
        **familiarity.DIMENSIONS,
        **HELD_OUT_DIMENSIONS,
        **_DECISION_DIMENSIONS,
    }


def calibrate_held_out(
    sample: Sample, held_out: Arrays, has_examples: np.ndarray, exclusive: bool = False
) -> tuple[Calibration, dict[str, float], Arrays]:
    """The curve, the held-out metrics and the decisions, all from the tags that have examples."""
    scores, truth = held_out["held_scores"], sample.rows.tags[held_out["held_rows"]]
    if not has_examples.all():
        scores, truth = scores[:, has_examples], truth[:, has_examples]
    calibration = calibrate(scores, truth)
    if exclusive:
        calibration = as_exclusive(calibration, scores, truth)
    probabilities = calibration.probabilities(scores)
    measured, counted = {}, count_decisions(probabilities, truth)
    if truth.nnz:
        total = metrics.tally(probabilities, truth, calibration.threshold, exclusive=exclusive)
        outranking = metrics.count_outranking(probabilities, truth, total)
        given, right = total.counts[2:].sum(axis=1).tolist()
        measured = metrics.finalize(total, outranking)
        measured |= {"micro_precision": right / max(1, given), "micro_recall": right / truth.nnz}
        measured |= {"accuracy": right / given} if exclusive else {}
        counted["examples"] = np.bincount(total.true_tags, minlength=truth.shape[1])
        counted["average_precision"] = metrics.average_precisions(total, outranking)
        counted["roc_area"] = metrics.roc_areas(total, outranking, len(scores))
    decisions = {}
    for name, values in counted.items():
        decisions[name] = np.zeros((len(has_examples), *values.shape[1:]), values.dtype)
        decisions[name][has_examples] = values
    return calibration, {"images": len(scores)} | measured, decisions


def missed_tags(sample: Sample, held_out: Arrays, calibration: Calibration) -> list[int]:
    """The columns of tags that had several held-out examples, and were given to none of them."""
    truth = sample.rows.tags[held_out["held_rows"]]
    images, tags = truth.nonzero()
    is_given = calibration.is_given(calibration.probabilities(held_out["held_scores"]))
    found = np.bincount(tags[is_given[images, tags]], minlength=truth.shape[1])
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
    return curve._replace(threshold=metrics.best_threshold(curve.probabilities(scores), truth))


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
