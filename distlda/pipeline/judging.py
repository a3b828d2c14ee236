"""Scoring tagged images, and the metrics that follow."""

import logging
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from distlda.engine.progress import progress
from distlda.engine.tasks import constant, task
from distlda.evaluation import metrics
from distlda.methods.data import tag_matrix
from distlda.pipeline.run import Run
from distlda.pipeline.scoring import LoadedModel
from distlda.pipeline.training_set import hashes_of
from distlda.sources.tags import add_counts, tag_key
from distlda.storage.index import Partition
from distlda.storage.model import ModelFolder

log = logging.getLogger(__name__)

EXAMPLES = 5


class Judged(NamedTuple):
    summary: dict[str, Any]
    total: metrics.Tally
    outranking: np.ndarray
    scored: dict[Partition, Delayed]  # each gives `Scored`


def judge(run: Run, folder: ModelFolder, loaded: Delayed, partitions: list[Partition]) -> Judged:
    threshold = folder.model["calibration"]["threshold"]
    with run.stage("score"), progress("Scoring", 2 * len(partitions), "partitions") as advance:
        scored = [task(_score, loaded, partition=p) for p in partitions]
        if run.engine.can_cache(4 * len(folder.model["tags"]) * sum(p.rows for p in partitions)):
            scored = run.engine.persist(*scored)
        found = []
        for _, one in run.engine.stream(task(_tally, s, threshold=threshold) for s in scored):
            found.append(one)
            advance(1)
        total = metrics.add_tallies(*(tally for tally, _, _ in found))
        (known,) = run.engine.persist(constant(total))
        outranking = np.zeros(len(total.true_scores), np.int64)
        for _, counts in run.engine.stream(task(_count_outranking, s, known) for s in scored):
            outranking += counts
            advance(1)
    unknown = add_counts(*(tags for _, tags, _ in found))
    trained_on = sorted(name for _, _, names in found for name in names or ())
    if unknown:
        examples = ", ".join(tag for tag, _ in unknown.most_common(EXAMPLES))
        log.warning("%d tags are unknown to the model and score zero: %s", len(unknown), examples)
    if trained_on:
        log.warning(
            "The model was trained on %d of these images, or on copies, which flatters it: %s",
            *(len(trained_on), ", ".join(trained_on[:EXAMPLES])),
        )
    summary: dict[str, Any] = metrics.finalize(total, outranking, len(unknown), unknown.total())
    summary |= {"threshold": threshold, "unknown_tags": sorted(unknown)}
    summary["trained_on"] = None if found[0][2] is None else len(trained_on)
    summary["trained_on_examples"] = trained_on[:100]
    return Judged(summary, total, outranking, dict(zip(partitions, scored, strict=True)))


class Scored(NamedTuple):
    scores: np.ndarray
    truth: Any
    unknown: Counter[str]
    trained_on: list[str] | None


def _score(model: LoadedModel, partition: Partition) -> Scored:
    table, features = model.read(partition)
    tag_lists, known = table["tags"].to_pylist(), set(map(tag_key, model.tags))
    unknown = add_counts(*(set(map(tag_key, tags)) - known for tags in tag_lists))
    trained_on = None
    if model.seen is not None:
        seen, hashes = model.seen["hashes"], hashes_of(partition)
        is_seen = seen[np.searchsorted(seen, hashes).clip(max=len(seen) - 1)] == hashes
        trained_on = table["image"].filter(is_seen.any(axis=0)).to_pylist()
    return Scored(model.tagger(features), tag_matrix(tag_lists, model.tags), unknown, trained_on)


def _tally(
    scored: Scored, threshold: float
) -> tuple[metrics.Tally, Counter[str], list[str] | None]:
    return metrics.tally(scored.scores, scored.truth, threshold), scored.unknown, scored.trained_on


def _count_outranking(scored: Scored, total: metrics.Tally) -> np.ndarray:
    return metrics.count_outranking(scored.scores, scored.truth, total)
