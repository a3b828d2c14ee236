"""Gathering what `evaluate --report` shows."""

import base64
import io
from collections.abc import Collection
from contextlib import suppress

import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed
from PIL import Image

from distlda.engine.tasks import task, tree_reduce
from distlda.evaluation import findings
from distlda.evaluation.report import report_page
from distlda.pipeline.features import Features
from distlda.pipeline.judging import Judged, Scored
from distlda.pipeline.locate import locator
from distlda.pipeline.run import Run
from distlda.pipeline.scoring import LoadedModel, describe_topics
from distlda.sources.decoder import BadImageError, decode_pixels
from distlda.sources.fetch import fetch
from distlda.sources.listing import Entry, batches, to_entries
from distlda.storage import documents
from distlda.storage.index import Partition
from distlda.storage.model import ModelFolder

THUMBNAIL = (128, 128)
TOPICS_SHOWN = 64


def write_report(
    run: Run,
    url: str,
    folder: ModelFolder,
    features: Features,
    loaded: Delayed,
    judged: Judged,
) -> None:
    summary, total, outranking, scored = judged
    each = [
        task(_find, loaded, own, partition=partition, threshold=summary["threshold"])
        for partition, own in scored.items()
    ]
    found, topics = run.engine.compute(
        tree_reduce(findings.merge, each),
        task(describe_topics, model=folder.model, urls=folder.part_urls),
    )
    topics = topics[:TOPICS_SHOWN]
    shown = {topic["topic"] - 1 for topic in topics}
    found = [f for f in findings.merge(found) if f.section != "topic" or f.group in shown]
    entries = _entries(run.request.source, features, {finding.image for finding in found})
    seconds = run.request.decode_timeout
    made = run.engine.compute(
        *(task(_thumbnails, entries=some, seconds=seconds) for some in batches(entries, 32))
    )
    thumbnails = {name: picture for some in made for name, picture in some.items()}
    page = report_page(folder.model, run.summary, total, outranking, found, topics, thumbnails)
    documents.write_document(url, page, documents.HTML)


def _find(
    model: LoadedModel, scored: Scored, partition: Partition, threshold: float
) -> list[findings.Finding]:
    fits = model.topics.of_items(model.read(partition)[1]) if model.topics else None
    names = partition.read_index()["image"].to_pylist()
    return findings.find(names, scored.scores, scored.truth, threshold, fits)


def _entries(source: str, features: Features, names: Collection[str]) -> list[Entry]:
    if features.listing is not None:
        wanted = pc.is_in(features.listing["image"], pa.array(names, pa.string()))
        return to_entries(features.listing.filter(wanted))
    if features.descriptor.spec.is_table:
        return []
    locate = locator(source)
    return [Entry(name, [], locate(name)[1], "") for name in sorted(names)]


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
