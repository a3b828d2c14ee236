"""Choosing settings on held-out folds of the sample. Every method has this one budget."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from distlda.engine.engine import Engine
from distlda.engine.progress import log
from distlda.engine.tasks import pick, task
from distlda.evaluation.metrics import accuracy
from distlda.methods.sample import SAMPLE_ROWS, Sample
from distlda.storage.arrays import Arrays

MOST_MOVES = 5
# Smaller gains are noise, and leave the simpler or the default value in place.
MARGIN = 1e-3
Fold = Callable[[Any], np.ndarray]  # from settings to the scores of its held-out rows


class Candidate(NamedTuple):
    settings: Any
    accuracy: float
    held_out: Arrays


def climb(
    settings: Any,
    names: Sequence[str],
    score: Fold,
    sample: Sample,
    rows: np.ndarray,
) -> Candidate:
    """Move each of the `names` settings in turn, for as long as that helps.

    `score` gives the scores of the sample's `rows`.
    """
    scores, truth, folds = score(settings), sample.rows.tags[rows], sample.fold[rows]
    best = accuracy(scores, truth, folds)
    for name in names:
        start, factor = settings.SEARCHED[name]
        for step in (1 / factor, factor):
            before = settings
            for _ in range(MOST_MOVES):
                value = settings.value(name) * step
                trial = settings.having(
                    **{name: max(1, round(value)) if isinstance(start, int) else value}
                )
                if not trial.is_valid():
                    break
                trial_scores = score(trial)
                found = accuracy(trial_scores, truth, folds)
                if found <= best + MARGIN:
                    break
                settings, best, scores = trial, found, trial_scores
            if settings is not before:
                break
    return Candidate(settings.filled(), best, {"held_rows": rows, "held_scores": scores})


def search_folds(
    sample: Sample,
    make_fold: Callable[[np.ndarray, np.ndarray], Fold],
    settings: Any,
    names: Sequence[str] | None = None,
) -> Candidate:
    """`make_fold` takes the masks of the rows to fit and to judge."""
    splits = sample.splits()
    folds = [make_fold(fit, held) for fit, held in splits]
    rows = np.concatenate([np.flatnonzero(held) for _, held in splits])

    def score(trial: Any) -> np.ndarray:
        return np.concatenate([fold(trial) for fold in folds])

    names = settings.left_open() if names is None else names
    return climb(settings, names, score, sample, rows)


def topic_counts(images: int, topics: int | None, counts: Sequence[int], least: int) -> list[int]:
    """Those that leave a topic at `least` so many images."""
    if topics is not None:
        return [min(topics, images)]
    most = max(1, min(images, SAMPLE_ROWS) // least)
    return [count for count in counts if count <= most] or [most]


def choose(engine: Engine, searches: Sequence[Delayed]) -> tuple[Any, Delayed, dict[str, float]]:
    """The first of the searches that does about as well as any.

    Returns its settings and held-out scores, and the accuracy of each number of topics.
    """
    log.info("Choosing settings on held-out images.")
    candidates = engine.persist(*searches)
    found = engine.compute(*(task(_outline, candidate) for candidate in candidates))
    best = max(value for _, value in found)
    at = next(i for i, (_, value) in enumerate(found) if value >= best - MARGIN)
    by_topics = {str(s.topics): value for s, value in found if hasattr(s, "topics")}
    if by_topics:
        log.info("Using K = %d, with held-out accuracy %.3f.", found[at][0].topics, found[at][1])
    return found[at][0], pick(candidates[at], 2), by_topics


def _outline(candidate: Candidate) -> tuple[Any, float]:
    return candidate.settings, candidate.accuracy
