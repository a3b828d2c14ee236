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
from distlda.keywords.hierarchy import by_leaf
from distlda.methods.curve import Calibration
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
    loaded = load(engine, folder, features.descriptor.spec, images)
    calibration, tags = Calibration(**folder.model["calibration"]), folder.model["tags"]
    held_back = np.isin(tags, folder.model.get("held_back", []))
    with progress("Scoring", 2 * len(partitions), "partitions") as advance:
        scored = [task(_score, loaded, partition=p) for p in partitions]
        if engine.can_cache(4 * len(folder.model["tags"]) * sum(p.rows for p in partitions)):
            scored = engine.persist(*scored)
        found = []
        for _, one in engine.stream(
            task(_tally, s, calibration=calibration, held_back=held_back) for s in scored
        ):
            found.append(one)
            advance(1)
        total = metrics.add_tallies(*(one.tally for one in found))
        (known,) = engine.persist(constant(total))
        steps = np.zeros(len(total.true_scores), np.int64)
        for _, (places, counts) in engine.stream(task(_outranking, s, known) for s in scored):
            steps[places] += counts
            advance(1)
    outranking = metrics.sum_steps(total, steps)
    unknown = add_counts(*(one.unknown for one in found))
    trained_on = sorted(name for one in found for name in one.trained_on or ())
    if unknown:
        examples = ", ".join(tag for tag, _ in unknown.most_common(EXAMPLES))
        log.warning("%d tags are unknown to the model and score zero: %s", len(unknown), examples)
    if trained_on:
        log.warning(
            "The model was trained on %d of these images, or on copies, which flatters it: %s",
            *(len(trained_on), ", ".join(trained_on[:EXAMPLES])),
        )
    summary: dict[str, Any] = metrics.finalize(total, outranking, len(unknown), unknown.total())
    summary |= {"threshold": calibration.threshold, "unknown_tags": sorted(unknown)}
    summary["trained_on"] = None if found[0].trained_on is None else len(trained_on)
    summary["trained_on_examples"] = trained_on[:100]
    summary["by_tag"] = metrics.by_tag(tags, total, outranking)
    if calibration.is_exclusive:
        summary["accuracy"] = float(total.counts[1].sum() / total.counts[0].sum())
        summary["confusion"] = {}
        for (true, given), count in sorted(
            sum((one.confusion for one in found), Counter()).items()
        ):
            summary["confusion"].setdefault(tags[true], {})[tags[given]] = count
    return Judged(summary, total, dict(zip(partitions, scored, strict=True)), loaded)


class Scored(NamedTuple):
    scores: np.ndarray
    truth: Any
    unknown: Counter[str]
    trained_on: list[str] | None


def _score(model: LoadedModel, partition: Partition) -> Scored:
    table = partition.read_rows()
    features, known = model.read(partition, table), set(map(tag_key, model.tags))
    tag_lists = table["tags"].to_pylist()
    if meant := by_leaf(set().union(*tag_lists), model.tags):
        tag_lists = [[meant.get(tag, tag) for tag in tags] for tags in tag_lists]
    tag_lists = labels_of(tag_lists, model.skipped_tags)
    unknown = add_counts(*(set(map(tag_key, tags)) - known for tags in tag_lists))
    trained_on = None
    if model.seen is not None:
        seen, hashes = model.seen["hashes"], hashes_of(partition, table)
        is_seen = seen[np.searchsorted(seen, hashes).clip(max=len(seen) - 1)] == hashes
        trained_on = table["image"].filter(is_seen.any(axis=0)).to_pylist()
    return Scored(model.tagger(features), tag_matrix(tag_lists, model.tags), unknown, trained_on)


class _Tallied(NamedTuple):
    tally: metrics.Tally
    unknown: Counter[str]
    trained_on: list[str] | None
    confusion: Counter[tuple[int, int]]  # of exclusive classes: by the true one and the given one


def _tally(scored: Scored, calibration: Calibration, held_back: np.ndarray) -> _Tallied:
    scores, truth, exclusive = scored.scores, scored.truth, calibration.is_exclusive
    thresholds = np.where(held_back, np.inf, calibration.threshold).astype(scores.dtype)
    tally = metrics.tally(scores, truth, thresholds, exclusive=exclusive)
    confusion: Counter[tuple[int, int]] = Counter()
    if exclusive:
        rows, true = truth.nonzero()
        confusion.update(zip(true.tolist(), scores.argmax(axis=1)[rows].tolist(), strict=True))
    return _Tallied(tally, scored.unknown, scored.trained_on, confusion)


def _outranking(scored: Scored, total: metrics.Tally) -> tuple[np.ndarray, ...]:
    return metrics.outranking_steps(scored.scores, scored.truth, total)
