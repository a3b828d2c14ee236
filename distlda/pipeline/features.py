"""From a step's SOURCE to committed rows of features."""

import logging
from dataclasses import dataclass

import pyarrow as pa

from distlda.errors import DistldaError, UsageError
from distlda.pipeline.listing import list_images
from distlda.pipeline.run import Run
from distlda.pipeline.sync import report_failures, sync
from distlda.pipeline.tables import sync_table
from distlda.pipeline.wanted import Wanted
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tables.table import find_reader
from distlda.storage import files
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.folder import read_head
from distlda.storage.index import Index, is_tagged
from distlda.storage.store import FeatureStore

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Features:
    index: Index
    descriptor: SavedDescriptor
    listing: pa.Table | None = None  # of a SOURCE of images


def is_store(source: str) -> bool:
    return files.is_folder(source) and (read_head(source) or {}).get("kind") == FeatureStore.kind


def gather(
    run: Run, wanted: Wanted, default_store: str | None, use: TagUse, tagged_only: bool = False
) -> Features:
    """`default_store` is None for a temporary one. `tagged_only` skips the untagged images."""
    source, reading = run.request.source, wanted.reading(run.request)
    if is_store(source):
        _refuse_patterns(reading, "a store")
        store = FeatureStore(source).open()
        index = store.index()
        wanted.check(store)
        run.check_visible(store)
        run.summary.update(computed=0, reused=index.count(tagged_only))
    elif reader := find_reader(source, reading, wanted.wants_images):
        _refuse_patterns(reading, "a feature table")
        store = _claim_store(run, run.request.store or default_store)
        with run.stage("read"):
            sync_table(run, store, reader(source, reading, use), wanted)
        index = store.index(source)
    else:
        store = _claim_store(run, run.request.store or default_store)
        return _gather_images(run, store, wanted, use, tagged_only)
    _count(run, index.count(), index.count(tagged_only=True), use, tagged_only)
    report_failures(run, pa.table(dict.fromkeys(("image", "cause"), pa.array([], "string"))), 0, 0)
    assert store.descriptor is not None
    return Features(index, store.descriptor)


def _gather_images(
    run: Run, store: FeatureStore, wanted: Wanted, use: TagUse, tagged_only: bool
) -> Features:
    if store.descriptor is not None:
        if store.descriptor.spec.is_table:
            raise store.other_descriptor("one for images")
        wanted.check(store)
    with run.stage("list"):
        listing = list_images(run, store, use)
    tagged = is_tagged(listing)
    _count(run, len(listing), int(tagged.sum()), use, tagged_only)
    if store.descriptor is None:
        with run.stage("encoder"):
            store.commit(descriptor=wanted.save(store.url).to_json())
    sync(run, store, listing, listing.filter(tagged) if tagged_only else listing)
    assert store.descriptor is not None
    return Features(store.index(run.request.source), store.descriptor, listing)


def _refuse_patterns(reading: Reading, kind: str) -> None:
    if reading.include or reading.exclude:
        raise UsageError(f"--include and --exclude choose among images, and the SOURCE is {kind}.")


def _claim_store(run: Run, url: str | None) -> FeatureStore:
    if isinstance(run.output, FeatureStore):
        return run.output
    if url is None:
        return run.claim(FeatureStore(f"{run.temporary_folder()}/store"))
    store = run.claim(FeatureStore(url))
    run.check_visible(store)
    return store


def _count(run: Run, images: int, tagged: int, use: TagUse, tagged_only: bool) -> None:
    run.summary["images"] = tagged if tagged_only else images
    if tagged == 0 and use == "needed":
        raise DistldaError(
            f"No image in {run.request.source} has a tag. Give a manifest with the columns 'image' "
            f"and {run.request.tags_column!r}, name its column of tags with --tags-column, or say "
            "where a folder's tags are with --tags-from. For topics alone, use --method lda."
        )
    if tagged_only:
        run.summary["untagged"] = images - tagged
        if tagged < images:
            log.info("Skipping %d untagged of %d images.", images - tagged, images)
