"""The standard annotation metrics, in stages that work on partitions of any size.

`tally` counts decisions and collects the scores of true tags. `count_outranking` then counts the
false ones above each, which gives exact average precision without holding every score.
"""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

TAGS_PER_IMAGE = 5


def best_tags(scores: np.ndarray, count: int) -> np.ndarray:
    """Each row's best columns, best first. Of equal scores, the earlier column wins."""
    count = min(count, scores.shape[1])
    if count > 16:
        return np.argsort(-scores, axis=1, kind="stable")[:, :count]
    remaining, rows = scores.copy(), np.arange(len(scores))
    best = np.empty((len(scores), count), np.int64)
    for rank in range(count):
        best[:, rank] = remaining.argmax(axis=1)
        remaining[rows, best[:, rank]] = -np.inf
    return best


class Tally(NamedTuple):
    counts: np.ndarray  # (4, tags): given and right among five tags, then at the threshold
    true_tags: np.ndarray  # ascending, one for each true (image, tag)
    true_scores: np.ndarray  # ascending within a tag

    def spans(self) -> Iterator[tuple[int, slice]]:
        edges = np.searchsorted(self.true_tags, np.arange(self.counts.shape[1] + 1))
        return ((tag, slice(a, b)) for tag, (a, b) in enumerate(pairwise(edges.tolist())) if a < b)


def tally(scores: np.ndarray, truth: csr_array, threshold: float) -> Tally:
    tags = scores.shape[1]
    rows, columns = truth.nonzero()
    best = best_tags(scores, TAGS_PER_IMAGE)
    true_scores = scores[rows, columns]
    counts = [
        np.bincount(best.ravel(), minlength=tags),
        np.bincount(columns[(best[rows] == columns[:, None]).any(axis=1)], minlength=tags),
        (scores >= threshold).sum(axis=0),
        np.bincount(columns[true_scores >= threshold], minlength=tags),
    ]
    return add_tallies(Tally(np.array(counts), columns, true_scores))


def add_tallies(*parts: Tally) -> Tally:
    tags = np.concatenate([part.true_tags for part in parts])
    scores = np.concatenate([part.true_scores for part in parts])
    order = np.lexsort((scores, tags))
    return Tally(np.sum([part.counts for part in parts], axis=0), tags[order], scores[order])


def count_outranking(scores: np.ndarray, truth: csr_array, total: Tally) -> np.ndarray:
    """For each true score in `total`, how many of these rows wrongly score as high for its tag."""
    wrong = scores.T.copy()
    wrong[truth.nonzero()[::-1]] = -np.inf
    wrong.sort(axis=1)
    counts = np.zeros(len(total.true_scores), np.int64)
    for tag, span in total.spans():
        counts[span] = len(scores) - np.searchsorted(wrong[tag], total.true_scores[span])
    return counts


def finalize(
    total: Tally, outranking: np.ndarray, unknown_tags: int = 0, unknown_uses: int = 0
) -> dict[str, float]:
    """Means are over the tags that occur. One that the model does not know scores zero."""
    given, right, given_above, right_above = total.counts
    true = np.bincount(total.true_tags, minlength=len(given))
    occurring = np.count_nonzero(true) + unknown_tags
    precision = (right / np.maximum(given, 1)).sum() / occurring
    recall = (right / np.maximum(true, 1)).sum() / occurring
    average_precision = 0.0
    for _, span in total.spans():
        scores = total.true_scores[span]
        found = len(scores) - np.searchsorted(scores, scores)
        average_precision += (found / (found + outranking[span])).mean()
    return {
        "precision": float(precision),
        "recall": float(recall),
        "f1": float(2 * precision * recall / (precision + recall or 1)),
        "n_plus": int(np.count_nonzero(right)),
        "map": float(average_precision / occurring),
        "micro_f1": float(2 * right_above.sum() / (given_above.sum() + true.sum() + unknown_uses)),
    }


def measure(scores: np.ndarray, truth: csr_array, threshold: float) -> dict[str, float]:
    """All the stages, for scores that fit in memory."""
    total = tally(scores, truth, threshold)
    return finalize(total, count_outranking(scores, truth, total))


def best_threshold(scores: np.ndarray, truth: csr_array) -> float:
    """The threshold with the best micro-F1, halfway between the scores on its two sides."""
    true, everything = np.sort(scores[truth.nonzero()]), np.sort(scores.ravel())
    below = np.searchsorted(everything, true)
    right = len(true) - np.searchsorted(true, true)
    best = np.argmax(right / (len(true) + len(everything) - below))
    return float((true[best] + everything[max(below[best] - 1, 0)]) / 2)


def accuracy(scores: np.ndarray, truth: csr_array) -> float:
    """The one number that settings are chosen by: the mean of F1, mAP and the best micro-F1."""
    if truth.nnz == 0:
        return 0.0
    found = measure(scores, truth, best_threshold(scores, truth))
    return (found["f1"] + found["map"] + found["micro_f1"]) / 3
