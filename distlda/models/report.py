"""Gathering what `evaluate --report` shows."""

from collections.abc import Collection
from typing import Any

import numpy as np

from distlda.engine.engine import Engine
from distlda.engine.tasks import task, tree_reduce
from distlda.evaluation import findings
from distlda.evaluation.report import report_page
from distlda.features.gathering import Features
from distlda.models.judging import Judged, Scored
from distlda.models.loading import LoadedModel, describe_topics
from distlda.models.thumbnails import listed_entries, located_entries, make_thumbnails
from distlda.models.unseen_scores import as_if_unseen
from distlda.sources.listing import Entry
from distlda.storage import documents
from distlda.storage.model import ModelFolder
from distlda.storage.snapshots import Partition

THUMBNAIL_SIDE = 128
TOPICS_SHOWN = 64


def write_report(
    engine: Engine,
    url: str,
    folder: ModelFolder,
    features: Features,
    judged: Judged,
    run_summary: dict[str, Any],
    decode_timeout: float,
) -> None:
    summary, total, scored, loaded = judged
    seed = folder.model["settings"].get("seed", 0)
    each = [
        task(_find, loaded, own, partition=partition, threshold=summary["threshold"], seed=seed)
        for partition, own in scored.items()
    ]
    found, topics = engine.compute(
        tree_reduce(findings.merge, each),
        task(describe_topics, model=folder.model, urls=folder.group_urls),
    )
    topics = topics[:TOPICS_SHOWN]
    shown = {topic["topic"] - 1 for topic in topics}
    found = [f for f in findings.merge(found) if f.section != "topic" or f.group in shown]
    entries = _entries(engine, features, {finding.image for finding in found})
    thumbnails = make_thumbnails(engine, entries, THUMBNAIL_SIDE, decode_timeout)
    page = report_page(folder.model, run_summary, total, found, topics, thumbnails)
    documents.write_document(url, page, documents.HTML)


def _find(
    model: LoadedModel, scored: Scored, partition: Partition, threshold: float, seed: int
) -> list[findings.Finding]:
    table = partition.read_rows()
    fits = model.topics.of_items(model.read(partition, table)) if model.topics else None
    names = table["image"].to_pylist()
    scores, saved = scored.scores, model.unseen
    if saved and scored.trained_on:
        scores = as_if_unseen(scores, table, scored.trained_on, saved, seed)
    typical = saved["typical"] if saved else np.ones(len(model.tags))
    return findings.find(names, scores, scored.truth, threshold, fits, typical)


def _entries(engine: Engine, features: Features, names: Collection[str]) -> list[Entry]:
    if features.listing is not None:
        return listed_entries(engine, features.listing, names)
    return [] if features.descriptor.spec.is_table else located_entries(features.source, names)
