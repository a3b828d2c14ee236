"""The training images' held-out scores. A model's own scores would only repeat their labels."""

import numpy as np
import pyarrow as pa

from distlda.engine.identity import identities_of_images
from distlda.methods.curve import Calibration
from distlda.storage.arrays import Arrays
from distlda.training.partial import labels_in
from distlda.training.sample import Sample

UNSEEN = "unseen"  # the model's group that holds them
UNSEEN_DIMENSIONS = {
    "identity": ("held",),
    **dict.fromkeys(("places", "scores"), ("entry",)),
    "typical": ("tag",),
}
# Lower scores of tags that an image lacks are saved as zero.
_LOWEST_SAVED = 0.1
_LEAST_EXAMPLES = 5


def unseen_scores(
    sample: Sample, held_out: Arrays, labelled: Sample, calibration: Calibration
) -> Arrays:
    """Also each tag's `typical` score on its examples, which is 0 if it has too few to tell.

    `labelled` has people's own labels, where those of `sample` have been filled in.
    """
    order = np.argsort(held_out["held_rows"])
    rows = held_out["held_rows"][order]
    scores = calibration.probabilities(held_out["held_scores"])[order].astype(np.float32)
    images, tags = labels_in(labelled, sample.rows.identity[rows]).nonzero()
    is_saved = scores >= _LOWEST_SAVED
    is_saved[images, tags] = True
    totals, counts = (np.bincount(tags, w, scores.shape[1]) for w in (scores[images, tags], None))
    return {
        "identity": sample.rows.identity[rows],
        "places": np.flatnonzero(is_saved),
        "scores": scores[is_saved],
        "typical": totals / np.maximum(counts, 1) * (counts >= _LEAST_EXAMPLES),
    }


def as_if_unseen(
    scores: np.ndarray, table: pa.Table, trained_on: list[str], saved: Arrays, seed: int
) -> np.ndarray:
    """A copy of the scores of a table's images, with the saved ones where there are any."""
    identity, scores = identities_of_images(table, seed), scores.copy()
    is_held = np.isin(identity, saved["identity"]) & np.isin(table["image"].to_pylist(), trained_on)
    row_of = np.full(len(saved["identity"]), -1)
    row_of[np.searchsorted(saved["identity"], identity[is_held])] = np.flatnonzero(is_held)
    held, tags = np.divmod(saved["places"], scores.shape[1])
    is_here = row_of[held] >= 0
    scores[is_held] = 0
    scores[row_of[held[is_here]], tags[is_here]] = saved["scores"][is_here]
    return scores
