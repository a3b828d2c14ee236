"""The standard annotation metrics, in stages that work on partitions of any size.

`tally` counts decisions and collects the scores of true tags. `count_outranking` then counts the
false ones above each, which gives exact average precision without holding every score.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

TAGS_PER_IMAGE = 5
BANDS = 100
LOWEST_BAND = 0.01
_NO_BANDS = np.zeros((3, BANDS))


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
    bands: np.ndarray  # (3, BANDS) by score, from LOWEST_BAND: decisions, right ones, their scores

    def spans(self) -> Iterator[tuple[int, slice]]:
        edges = np.searchsorted(self.true_tags, np.arange(self.counts.shape[1] + 1))
        return ((tag, slice(a, b)) for tag, (a, b) in enumerate(pairwise(edges.tolist())) if a < b)


def tally(
    scores: np.ndarray,
    truth: csr_array,
    threshold: float | np.ndarray,
    probabilities: bool = True,
    exclusive: bool = False,
) -> Tally:
    """Of `exclusive` classes each image is given its best one, in place of both rules."""
    tags = scores.shape[1]
    rows, columns = truth.nonzero()
    best = best_tags(scores, 1 if exclusive else TAGS_PER_IMAGE)
    true_scores, is_given = scores[rows, columns], scores >= threshold
    counts = [
        np.bincount(best.ravel(), minlength=tags),
        np.bincount(columns[(best[rows] == columns[:, None]).any(axis=1)], minlength=tags),
        is_given.sum(axis=0),
        np.bincount(columns[is_given[rows, columns]], minlength=tags),
    ]
    counts[2:] = counts[:2] if exclusive else counts[2:]
    bands = _bands(scores, true_scores) if probabilities else _NO_BANDS
    return add_tallies(Tally(np.array(counts), columns, true_scores, bands))


def _bands(scores: np.ndarray, true_scores: np.ndarray) -> np.ndarray:
    high, right = (s[s >= LOWEST_BAND].astype(np.float64) for s in (scores, true_scores))
    band, right_band = (np.minimum(s * BANDS, BANDS - 1).astype(int) for s in (high, right))
    return np.array(
        [
            np.bincount(at, weights, BANDS)
            for at, weights in ((band, None), (right_band, None), (band, high))
        ]
    )


def reliability(total: Tally) -> np.ndarray:
    """`bands` for the tenths above 0.1."""
    return total.bands.reshape(3, 10, -1).sum(axis=2)[:, 1:]


def add_tallies(*parts: Tally) -> Tally:
    tags = np.concatenate([part.true_tags for part in parts])
    scores = np.concatenate([part.true_scores for part in parts])
    order = np.lexsort((scores, tags))
    counts, bands = (np.sum([part[i] for part in parts], axis=0) for i in (0, 3))
    return Tally(counts, tags[order], scores[order], bands)


def count_outranking(scores: np.ndarray, truth: csr_array, total: Tally) -> np.ndarray:
    """For each true score in `total`, how many of these rows wrongly score as high for its tag."""
    wrong = scores.T.copy()
    wrong[truth.nonzero()[::-1]] = -np.inf
    wrong.sort(axis=1)
    counts = np.zeros(len(total.true_scores), np.int64)
    for tag, span in total.spans():
        counts[span] = len(scores) - np.searchsorted(wrong[tag], total.true_scores[span])
    return counts


def outranking_steps(scores: np.ndarray, truth: csr_array, total: Tally) -> tuple[np.ndarray, ...]:
    """`count_outranking` in a form whose size follows these rows, and not the whole set.

    Gives places among the true scores of `total`, and how many wrong scores reach each and not the
    next. `sum_steps` turns their totals into the counts.
    """
    wrong = scores.T.copy()
    wrong[truth.nonzero()[::-1]] = -np.inf
    places = [np.zeros(0, np.int64)]
    for tag, span in total.spans():
        true = total.true_scores[span]
        reaching = np.sort(wrong[tag][wrong[tag] >= true[0]])
        places.append(span.start - 1 + np.searchsorted(true, reaching, "right"))
    ascending = np.concatenate(places)
    starts = np.flatnonzero(np.diff(ascending, prepend=-1))
    return ascending[starts], np.diff(starts, append=len(ascending))


def sum_steps(total: Tally, steps: np.ndarray) -> np.ndarray:
    counts = np.zeros_like(steps)
    for _, span in total.spans():
        counts[span] = steps[span][::-1].cumsum()[::-1]
    return counts


def average_precisions(total: Tally, outranking: np.ndarray) -> np.ndarray:
    """Each tag's, and zero for one that does not occur."""
    found = np.zeros(total.counts.shape[1])
    for tag, span in total.spans():
        scores = total.true_scores[span]
        above = len(scores) - np.searchsorted(scores, scores)
        found[tag] = (above / (above + outranking[span])).mean()
    return found


def roc_areas(total: Tally, outranking: np.ndarray, images: int) -> np.ndarray:
    """For each tag, how often an image with it scores above one without it. Chance is a half."""
    tags = total.counts.shape[1]
    true = np.bincount(total.true_tags, minlength=tags)
    return 1 - np.bincount(total.true_tags, outranking, tags) / np.maximum(
        true * (images - true), 1
    )


def by_tag(names: Sequence[str], total: Tally, outranking: np.ndarray) -> list[dict[str, Any]]:
    """Each tag's figures at the threshold, the commonest tag first."""
    true = np.bincount(total.true_tags, minlength=len(names))
    given, right = total.counts[2:]
    columns = {
        "tag": names,
        "images": true.tolist(),
        "given": given.tolist(),
        "precision": (right / np.maximum(given, 1)).tolist(),
        "recall": (right / np.maximum(true, 1)).tolist(),
        "f1": (2 * right / np.maximum(given + true, 1)).tolist(),
        "ap": average_precisions(total, outranking).tolist(),
    }
    rows = [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    return sorted(rows, key=lambda row: -row["images"])


def finalize(
    total: Tally, outranking: np.ndarray, unknown_tags: int = 0, unknown_uses: int = 0
) -> dict[str, float]:
    """Means are over the tags that occur. One that the model does not know scores zero."""
    decisions, came_true, expected = reliability(total)
    occurring = len(np.unique(total.true_tags)) + unknown_tags
    return _judge_decisions(total, unknown_tags, unknown_uses) | {
        "map": float(average_precisions(total, outranking).sum() / occurring),
        "calibration_error": float(np.abs(expected - came_true).sum() / max(1, decisions.sum())),
    }


def _judge_decisions(
    total: Tally, unknown_tags: int = 0, unknown_uses: int = 0
) -> dict[str, float]:
    given, right, given_above, right_above = total.counts
    true = np.bincount(total.true_tags, minlength=len(given))
    occurring = np.count_nonzero(true) + unknown_tags
    precision = (right / np.maximum(given, 1)).sum() / occurring
    recall = (right / np.maximum(true, 1)).sum() / occurring
    return {
        "precision": float(precision),
        "recall": float(recall),
        "f1": float(2 * precision * recall / (precision + recall or 1)),
        "n_plus": int(np.count_nonzero(right)),
        "micro_f1": float(2 * right_above.sum() / (given_above.sum() + true.sum() + unknown_uses)),
    }


def measure(
    scores: np.ndarray, truth: csr_array, threshold: float, probabilities: bool = True
) -> dict[str, float]:
    """All the stages, for scores that fit in memory."""
    total = tally(scores, truth, threshold, probabilities)
    return finalize(total, count_outranking(scores, truth, total))


def best_threshold(scores: np.ndarray, truth: csr_array) -> float:
    """The threshold with the best micro-F1, halfway between the scores on its two sides."""
    true, everything = np.sort(scores[truth.nonzero()]), np.sort(scores.ravel())
    below = np.searchsorted(everything, true)
    right = len(true) - np.searchsorted(true, true)
    best = np.argmax(right / (len(true) + len(everything) - below))
    return float((true[best] + everything[max(below[best] - 1, 0)]) / 2)


def accuracy(scores: np.ndarray, truth: csr_array, folds: np.ndarray | None = None) -> float:
    """The one number that settings are chosen by: the mean of F1, mAP and the best micro-F1."""
    if truth.nnz == 0:
        return 0.0
    total = tally(scores, truth, best_threshold(scores, truth), probabilities=False)
    ranking = mean_average_precision(scores, truth, folds)
    return mean_accuracy(_judge_decisions(total) | {"map": ranking})


def mean_average_precision(
    scores: np.ndarray, truth: csr_array, folds: np.ndarray | None = None
) -> float:
    """Given each row's fold, a tag's is its mean over the folds that have it.

    One ranking of all folds would mislead: the more of a tag's images a fold holds, the fewer its
    model saw. That favours whichever settings least heed how common a tag is.
    """
    folds = np.zeros(len(scores), int) if folds is None else folds
    sums, seen = np.zeros((2, scores.shape[1]))
    for fold in np.unique(folds):
        own, true = scores[folds == fold], truth[folds == fold]
        rows, columns = true.nonzero()
        total = add_tallies(Tally(np.zeros((4, len(sums))), columns, own[rows, columns], _NO_BANDS))
        sums += average_precisions(total, count_outranking(own, true, total))
        seen[np.unique(columns)] += 1
    return float(np.mean(sums[seen > 0] / seen[seen > 0])) if truth.nnz else 0.0


def mean_accuracy(found: dict[str, float]) -> float:
    return (found["f1"] + found["map"] + found["micro_f1"]) / 3
