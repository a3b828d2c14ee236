"""Choosing settings on held-out images of the sample. Every method has this one budget."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.engine.progress import log
from distlda.engine.tasks import constant, task
from distlda.evaluation.metrics import accuracy
from distlda.methods.data import Size
from distlda.methods.interface import Method, Trial
from distlda.storage.arrays import Arrays
from distlda.training.fitted import held_out_scores
from distlda.training.sample import Sample

MOST_MOVES = 5
# Smaller gains are noise, and leave the simpler or the default value in place.
MARGIN = 1e-3
# A trial's cost grows with the tags, and this many tell settings apart as well as all would.
SEARCHED_TAGS = 500


class Found(NamedTuple):
    settings: Any
    accuracy: float
    scores: np.ndarray


@dataclass(frozen=True)
class Choice:
    settings: Any
    prepared: Delayed  # what `Method.prepare` gives
    held_out: Delayed | None  # by fits of the sample alone
    accuracy_by_topics: dict[str, float]
    accuracy: float = 0.0


def climb(
    settings: Any, names: Sequence[str], trial: Trial, truth: csr_array, folds: np.ndarray | None
) -> Found:
    """Move each of the `names` settings in turn, for as long as that helps."""
    scores = trial(settings)
    best = accuracy(scores, truth, folds)
    for name in names:
        start, factor = settings.SEARCHED[name]
        for step in (1 / factor, factor):
            before = settings
            for _ in range(MOST_MOVES):
                value = settings.value(name) * step
                moved = settings.having(
                    **{name: max(1, round(value)) if isinstance(start, int) else value}
                )
                if not moved.is_valid():
                    break
                moved_scores = trial(moved)
                found = accuracy(moved_scores, truth, folds)
                if found <= best + MARGIN:
                    break
                settings, best, scores = moved, found, moved_scores
            if settings is not before:
                break
    return Found(settings.filled(), best, scores)


def choose_settings(
    engine: Engine, method: Method, size: Size, sample: Delayed, given: Any, saved: Checkpoints
) -> Choice:
    """Search from each candidate, and take the first that does about as well as any.

    Each search is saved as it ends, so a killed run does not repeat it.
    """
    candidates = method.candidates(size, given)
    prepared = task(_prepare, sample, method=method, settings=given)
    if not method.USES_TAGS or not size.can_be_judged:
        return Choice(method.search_start(size, candidates[0]).filled(), prepared, None, {})

    # By each candidate's position, as text because the state is JSON.
    searched: dict[str, Any] = saved.state.get("searched", {})
    waiting = [at for at in range(len(candidates)) if str(at) not in searched]
    held_outs = {}
    if waiting:
        log.info("Choosing settings on held-out images.")
        (prepared,) = engine.persist(prepared)
    searches = [
        task(_search, sample, prepared, method=method, size=size, settings=candidates[at])
        for at in waiting
    ]
    for position, (result, held_out) in engine.stream(searches):
        at = waiting[position]
        searched, held_outs[at] = searched | {str(at): result}, held_out
        saved.commit(searched=searched)

    results = [searched[str(at)] for at in range(len(candidates))]
    best = max(result["accuracy"] for result in results)
    at = next(at for at, result in enumerate(results) if result["accuracy"] >= best - MARGIN)
    settings = method.Settings(**results[at]["settings"])
    by_topics = {}
    if topics := getattr(settings, "topics", None):
        log.debug("Using K = %d.", topics)
        by_topics = {str(result["settings"]["topics"]): result["accuracy"] for result in results}
    if held_outs.get(at) is None:
        held_out = task(_score_held_out, sample, prepared, method=method, settings=settings)
        return Choice(settings, prepared, held_out, by_topics, best)
    return Choice(settings, prepared, constant(held_outs[at]), by_topics, best)


def searched_tags(truth: csr_array) -> np.ndarray:
    """At most `SEARCHED_TAGS` columns, spread evenly from the commonest tag to the rarest."""
    if truth.shape[1] <= SEARCHED_TAGS:
        return np.arange(truth.shape[1])
    uses = truth.sum(axis=0)
    occurring = np.argsort(-uses, kind="stable")[: max(1, np.count_nonzero(uses))]
    return np.unique(occurring[np.arange(SEARCHED_TAGS) * len(occurring) // SEARCHED_TAGS])


def _prepare(sample: Sample, method: Method, settings: Any) -> Any:
    return method.prepare(sample.examples, settings)


def _judged_rows(sample: Sample) -> np.ndarray:
    splits = sample.splits()
    return np.concatenate([np.flatnonzero(judge) for _, judge in splits])


def _make_trial(sample: Sample, prepared: Any, method: Method, settings: Any) -> Trial:
    """Its scores are those of `_judged_rows`."""
    trials = [
        method.make_trial(sample.examples, prepared, fit, judge, settings)
        for fit, judge in sample.splits()
    ]
    return lambda tried: np.concatenate([trial(tried) for trial in trials])


def _search(
    sample: Sample, prepared: Any, method: Method, size: Size, settings: Any
) -> tuple[dict[str, Any], Arrays | None]:
    """The best settings as JSON, and their held-out scores if those cover every tag."""
    rows = _judged_rows(sample)
    tags = searched_tags(sample.rows.tags[rows])
    has_every_tag = len(tags) == sample.rows.tags.shape[1]
    if not has_every_tag:
        sample = sample._replace(examples=sample.examples.take_tags(tags))
    names, settings = method.open_settings(settings), method.search_start(size, settings)
    trial = _make_trial(sample, prepared, method, settings)
    found = climb(
        settings,
        names,
        lambda tried: trial(method.while_searching(tried)),
        sample.rows.tags[rows],
        sample.fold[rows],
    )
    result = {"settings": found.settings.model_dump(), "accuracy": found.accuracy}
    is_final = has_every_tag and method.while_searching(found.settings) == found.settings
    return result, held_out_scores(rows, found.scores) if is_final else None


def _score_held_out(sample: Sample, prepared: Any, method: Method, settings: Any) -> Arrays:
    trial = _make_trial(sample, prepared, method, settings)
    return held_out_scores(_judged_rows(sample), trial(settings))
