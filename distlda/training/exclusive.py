"""Tags that are exclusive classes: each image has one, and their probabilities sum to 1."""

import numpy as np
from scipy.sparse import csr_array

from distlda.methods.curve import Calibration
from distlda.training.data import TrainingSet
from distlda.training.sample import Sample

# So few images may each have one tag by chance.
FEWEST_IMAGES = 20


def may_be_exclusive(data: TrainingSet) -> bool:
    """From the counts alone. A tag that is known only by its name may go with any other."""
    is_enough = data.images >= FEWEST_IMAGES and len(data.tag_images) > 1
    return bool(is_enough and data.tag_images.all() and data.tag_images.sum() == data.images)


def has_one_tag_each(sample: Sample) -> bool:
    return bool((np.diff(sample.rows.tags.indptr) == 1).all())


def as_exclusive(curve: Calibration, scores: np.ndarray, truth: csr_array) -> Calibration:
    """Fits the softmax's one number. Smoothed targets keep a small set from claiming certainty."""
    from scipy.optimize import minimize_scalar
    from scipy.special import logsumexp

    rows, columns = truth.nonzero()
    if len(rows) == 0:
        return curve._replace(softmax_slope=1.0)
    logits = curve.logits(scores)
    true, mean = logits[rows, columns].mean(), logits.mean(axis=1)[rows].mean()
    target = true + (mean - true) * 2 / (len(rows) + 2)

    def loss(slope: float) -> float:
        return logsumexp(float(slope) * logits, axis=1)[rows].mean(dtype=float) - slope * target

    fitted = minimize_scalar(loss, bounds=(0.05, 5), options={"xatol": 1e-3})
    return curve._replace(softmax_slope=float(fitted.x), threshold=0.5)
