"""Listing a source, with tar shards read on the workers and only when they change."""

import logging
from collections.abc import Sequence

import pyarrow as pa

from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.pipeline.notes import Notes
from distlda.pipeline.run import Run
from distlda.sources.reading import TagUse
from distlda.sources.shards import scan_shard
from distlda.sources.source import Readers, list_source
from distlda.sources.walk import File
from distlda.storage import files
from distlda.storage.segments import KEY, make_keys, short_name
from distlda.storage.store import FeatureStore
from distlda.storage.tables import read_parquet, write_parquet

log = logging.getLogger(__name__)

SCAN_BYTES_PER_SECOND = 50e6


def list_images(run: Run, store: FeatureStore, use: TagUse) -> pa.Table:
    """The source's listing, with the `file` and `key` columns of the store's index."""
    request = run.request
    notes = Notes(run, store, may_read=use != "unused")
    readers = Readers(lambda tars: _scan(run, store, tars), notes if notes.is_of_use() else None)
    listing = list_source(request.source, request, use, readers)
    notes.save()
    run.summary["passed_over"] = dict(listing.passed_over)
    if listing.passed_over:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in listing.passed_over.most_common(5))
        log.info("Not taken as images: %s.", kinds)

    places, versions = [], []
    for batch in listing.table.to_batches(16_384):
        rows = list(
            zip(*batch.select(["url", "member", "version"]).to_pydict().values(), strict=True)
        )
        places.append(make_keys("\0".join(row[:2]) for row in rows))
        versions.append(make_keys("\0".join(row) for row in rows))
    table = listing.table.append_column("file", pa.chunked_array(places, KEY))
    return table.append_column("key", pa.chunked_array(versions, KEY))


def _scan(run: Run, store: FeatureStore, tars: Sequence[File]) -> list[pa.Table]:
    if not tars:
        return []
    column, separator = run.request.tags_column, run.request.tag_separator
    folder = f"{store.url}/shards/{short_name(run.request.source)}"
    how = (column, *filter(None, [separator]))
    names = [f"{short_name(tar.url, tar.version, *how)}.parquet" for tar in tars]
    scanned = files.entries(folder)
    todo = [(tar, name) for tar, name in zip(tars, names, strict=True) if name not in scanned]
    if todo:
        run.engine.expect(sum(tar.size for tar, _ in todo) / SCAN_BYTES_PER_SECOND)
        run.engine.check_visible(todo[0][0].url, todo[0][0].url)
    tasks = (
        task(_scan_one, tar=tar, column=column, separator=separator, to=f"{folder}/{name}")
        for tar, name in todo
    )
    with progress("Listing", len(todo), "shards") as advance:
        for _ in run.engine.stream(tasks):
            advance(1)
    files.keep_only(folder, names)
    return files.concurrently(lambda name: read_parquet(f"{folder}/{name}"), names)


def _scan_one(tar: File, column: str, separator: str | None, to: str) -> None:
    write_parquet(to, scan_shard(tar.url, tar.version, column, separator))
