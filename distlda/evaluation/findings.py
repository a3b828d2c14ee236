"""The images worth a look: hits, mistakes, doubtful labels and each topic's own."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby, islice
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

SHOWN = {"hits": 12, "mistakes": 12, "missing": 24, "wrong": 24, "topic": 5}
# How sure the model must be before it doubts a label.
SURELY, SURELY_NOT = 0.6, 0.05
# A rare tag scores low even where it is right. It is doubted only if its examples usually get this.
_WELL_LEARNT = 0.4
_TAGS_SHOWN = 8


class Finding(NamedTuple):
    section: str
    group: int  # the topic, in that section
    order: float  # the lowest is shown first
    image: str
    tags: list[tuple[int, float, bool]]  # each with its score, and whether the image has it


def find(
    names: Sequence[str],
    scores: np.ndarray,
    truth: csr_array,
    threshold: float,
    fits: np.ndarray | None,
    typical: np.ndarray,
) -> list[Finding]:
    """`fits` is how well each topic fits each image, and `typical` each tag's usual score."""
    has = truth.toarray() > 0
    given, may_be_wrong = scores >= threshold, has & (typical >= _WELL_LEARNT)

    def best(
        section: str, order: np.ndarray, allowed: np.ndarray, group: int = 0
    ) -> Iterator[Finding]:
        rows = np.flatnonzero(allowed)
        for row in rows[np.argsort(order[rows], kind="stable")[: SHOWN[section]]]:
            doubted = {
                "missing": ~has[row] & (scores[row] >= SURELY),
                "wrong": may_be_wrong[row] & (scores[row] <= SURELY_NOT),
            }
            tags = np.flatnonzero(doubted.get(section, has[row] | given[row]))
            tags = tags[np.argsort(-np.abs(scores[row, tags] - has[row, tags]))[:_TAGS_SHOWN]]
            shown = [(int(tag), float(scores[row, tag]), bool(has[row, tag])) for tag in tags]
            yield Finding(section, group, float(order[row]), names[row], shown)

    error, is_right = np.abs(scores - has).sum(axis=1), (has == given).all(axis=1)
    unlabelled, labelled = (
        np.where(has, 0, scores).max(axis=1),
        np.where(may_be_wrong, scores, 1).min(axis=1),
    )
    found = [
        *best("hits", error - has.sum(axis=1), is_right & has.any(axis=1)),
        *best("mistakes", -error, ~is_right),
        *best("missing", -unlabelled, unlabelled >= SURELY),
        *best("wrong", labelled, labelled <= SURELY_NOT),
    ]
    if fits is not None:
        topic = fits.argmax(axis=1)
        for own in np.unique(topic).tolist():
            found += best("topic", -fits[:, own], topic == own, own)
    return found


def merge(*parts: Iterable[Finding]) -> list[Finding]:
    everything = sorted((finding for part in parts for finding in part), key=lambda f: f[:4])
    groups = groupby(everything, lambda finding: finding[:2])
    return [finding for (section, _), own in groups for finding in islice(own, SHOWN[section])]
