"""Gathering what `evaluate --report` shows."""

import base64
import io
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from distlda.engine.engine import Engine
from distlda.engine.tasks import task, tree_reduce
from distlda.evaluation import findings
from distlda.evaluation.report import report_page
from distlda.features.gathering import Features
from distlda.features.locate import locator
from distlda.models.judging import Judged, Scored
from distlda.models.loading import LoadedModel, describe_topics
from distlda.sources.decoder import BadImageError, decode_pixels
from distlda.sources.fetch import fetch
from distlda.sources.listing import Entry, batches, to_entries
from distlda.sources.parts import ListingPart
from distlda.storage import documents
from distlda.storage.model import ModelFolder
from distlda.storage.snapshots import Partition

THUMBNAIL = (128, 128)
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
    summary, total, outranking, scored, loaded = judged
    each = [
        task(_find, loaded, own, partition=partition, threshold=summary["threshold"])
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
    made = engine.compute(
        *(task(_thumbnails, entries=some, seconds=decode_timeout) for some in batches(entries, 32))
    )
    thumbnails = {name: picture for some in made for name, picture in some.items()}
    page = report_page(folder.model, run_summary, total, outranking, found, topics, thumbnails)
    documents.write_document(url, page, documents.HTML)


def _find(
    model: LoadedModel, scored: Scored, partition: Partition, threshold: float
) -> list[findings.Finding]:
    table = partition.read_rows()
    fits = model.topics.of_items(model.read(partition, table)) if model.topics else None
    names = table["image"].to_pylist()
    return findings.find(names, scored.scores, scored.truth, threshold, fits)


def _entries(engine: Engine, features: Features, names: Collection[str]) -> list[Entry]:
    if features.listing is not None:
        tasks = (task(_listed, part=part, names=list(names)) for part in features.listing.parts)
        return [entry for _, entries in engine.stream(tasks) for entry in entries]
    if features.descriptor.spec.is_table:
        return []
    locate = locator(features.source)
    return [Entry(name, [], locate(name)[1], "") for name in sorted(names)]


def _listed(part: ListingPart, names: list[str]) -> list[Entry]:
    table = part.read()
    return to_entries(table.filter(pc.is_in(table["image"], pa.array(names, pa.string()))))


def _thumbnails(entries: list[Entry], seconds: float) -> dict[str, str]:
    """An image that has gone since it was encoded is shown by its name alone."""
    made = {}
    for entry, data in zip(entries, fetch(entries), strict=True):
        if not isinstance(data, Exception):
            with suppress(BadImageError):
                picture = io.BytesIO()
                pixels = decode_pixels(data, THUMBNAIL, seconds, keep_shape=True)
                Image.fromarray(pixels).save(picture, "JPEG", quality=80)
                made[entry.image] = base64.b64encode(picture.getvalue()).decode()
    return made
