"""Scoring tagged images, and the metrics that follow."""

import logging
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from distlda.engine.engine import Engine
from distlda.engine.progress import progress
from distlda.engine.tasks import constant, task
from distlda.evaluation import metrics
from distlda.features.gathering import Features
from distlda.methods.data import tag_matrix
from distlda.models.loading import LoadedModel, load, quarter_of, rows_scored_at_once
from distlda.models.seen import hashes_of
from distlda.models.vocabulary import labels_of
from distlda.sources.tags import add_counts, tag_key
from distlda.storage.model import ModelFolder
from distlda.storage.snapshots import Partition

log = logging.getLogger(__name__)

EXAMPLES = 5


class Judged(NamedTuple):
    summary: dict[str, Any]
    total: metrics.Tally
    outranking: np.ndarray
    scored: dict[Partition, Delayed]  # each gives `Scored`
    loaded: Delayed  # gives the `LoadedModel`


def judge(
    engine: Engine,
    folder: ModelFolder,
    features: Features,
    tagged_only: bool,
    partition_rows: int | None,
) -> Judged:
    images = features.rows.count(tagged_only)
    most_rows = min(
        rows_scored_at_once(len(folder.model["tags"]), features.rows), quarter_of(images)
    )
    partitions = features.rows.partitions(partition_rows or most_rows, tagged_only)
    loaded = load(engine, folder, features, images)
    threshold = folder.model["calibration"]["threshold"]
    with progress("Scoring", 2 * len(partitions), "partitions") as advance:
        scored = [task(_score, loaded, partition=p) for p in partitions]
        if engine.can_cache(4 * len(folder.model["tags"]) * sum(p.rows for p in partitions)):
            scored = engine.persist(*scored)
        found = []
        for _, one in engine.stream(task(_tally, s, threshold=threshold) for s in scored):
            found.append(one)
            advance(1)
        total = metrics.add_tallies(*(tally for tally, _, _ in found))
        (known,) = engine.persist(constant(total))
        steps = np.zeros(len(total.true_scores), np.int64)
        for _, (places, counts) in engine.stream(task(_outranking, s, known) for s in scored):
            steps[places] += counts
            advance(1)
    outranking = metrics.sum_steps(total, steps)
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
    return Judged(summary, total, outranking, dict(zip(partitions, scored, strict=True)), loaded)


class Scored(NamedTuple):
    scores: np.ndarray
    truth: Any
    unknown: Counter[str]
    trained_on: list[str] | None


def _score(model: LoadedModel, partition: Partition) -> Scored:
    table = partition.read_rows()
    features, known = model.read(partition, table), set(map(tag_key, model.tags))
    tag_lists = labels_of(table["tags"].to_pylist(), model.skipped_tags)
    unknown = add_counts(*(set(map(tag_key, tags)) - known for tags in tag_lists))
    trained_on = None
    if model.seen is not None:
        seen, hashes = model.seen["hashes"], hashes_of(partition, table)
        is_seen = seen[np.searchsorted(seen, hashes).clip(max=len(seen) - 1)] == hashes
        trained_on = table["image"].filter(is_seen.any(axis=0)).to_pylist()
    return Scored(model.tagger(features), tag_matrix(tag_lists, model.tags), unknown, trained_on)


def _tally(
    scored: Scored, threshold: float
) -> tuple[metrics.Tally, Counter[str], list[str] | None]:
    return metrics.tally(scored.scores, scored.truth, threshold), scored.unknown, scored.trained_on


def _outranking(scored: Scored, total: metrics.Tally) -> tuple[np.ndarray, ...]:
    return metrics.outranking_steps(scored.scores, scored.truth, total)
