"""From a step's SOURCE to committed rows of features."""

import logging
import tempfile
from dataclasses import dataclass
from typing import Any, Protocol

import pyarrow as pa

from distlda.descriptors import registry
from distlda.errors import DistldaError
from distlda.pipeline.listing import list_images
from distlda.pipeline.run import Run
from distlda.pipeline.sync import report_failures, sync
from distlda.sources.source import check_source
from distlda.storage import files
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.folder import read_head
from distlda.storage.index import Index, is_tagged
from distlda.storage.store import FeatureStore
from distlda.validation import Validated

log = logging.getLogger(__name__)


class Wanted(Protocol):
    """The descriptor that a step needs."""

    def check(self, store: FeatureStore) -> None:
        """Refuse a store that was made with another."""

    def save(self, folder: str) -> SavedDescriptor: ...


@dataclass(frozen=True)
class Named:
    """As the user names it. With no name, a store's own descriptor will do."""

    name: str | None
    weights: str | None
    settings: dict[str, Any]

    def settings_for(self, identity: dict[str, Any]) -> Validated:
        """Those that were given, over those that a store was made with."""
        return registry.parse_settings(
            identity["name"], identity.get("settings", {}) | self.settings
        )

    def check(self, store: FeatureStore) -> None:
        assert store.descriptor is not None
        identity = store.descriptor.identity
        if self.name not in (None, identity["name"]):
            raise store.other_descriptor(str(self.name))
        settings = self.settings_for(identity)
        if self.weights or self.settings:
            wanted = registry.find_descriptor(identity["name"]).identify(self.weights, settings)
            if wanted != identity:
                raise store.other_descriptor(SavedDescriptor("", wanted, None).label)

    def save(self, folder: str) -> SavedDescriptor:
        name = self.name or registry.DEFAULT
        descriptor, settings = registry.find_descriptor(name), self.settings_for({"name": name})
        return SavedDescriptor.save(folder, *descriptor.build(self.weights, settings))


@dataclass(frozen=True)
class OfModel:
    descriptor: SavedDescriptor

    def check(self, store: FeatureStore) -> None:
        assert store.descriptor is not None
        if store.descriptor.identity != self.descriptor.identity:
            raise store.other_descriptor(self.descriptor.label)

    def save(self, folder: str) -> SavedDescriptor:
        return self.descriptor.copy_to(folder)


@dataclass(frozen=True)
class Features:
    index: Index
    descriptor: SavedDescriptor


def is_store(source: str) -> bool:
    """Also the quick check that the source is there at all."""
    check_source(source)
    return files.is_folder(source) and (read_head(source) or {}).get("kind") == FeatureStore.kind


def gather(run: Run, wanted: Wanted, default_store: str | None, tagged_only: bool) -> Features:
    """`default_store` is None for a temporary one. `tagged_only` skips the untagged images."""
    source = run.request.source
    if is_store(source):
        store = FeatureStore(source).open()
        index = store.index()
        wanted.check(store)
        run.check_visible(store)
        _count(run, index.count(), index.count(tagged_only=True), tagged_only)
        run.summary.update(computed=0, reused=index.count(tagged_only))
        report_failures(
            run, pa.table(dict.fromkeys(("image", "cause"), pa.array([], "string"))), 0, 0
        )
    else:
        store = _claim_store(run, run.request.store or default_store)
        if store.descriptor is not None:
            wanted.check(store)
        with run.stage("list"):
            listing = list_images(run, store)
        tagged = is_tagged(listing)
        _count(run, len(listing), int(tagged.sum()), tagged_only)
        if store.descriptor is None:
            with run.stage("encoder"):
                store.commit(descriptor=wanted.save(store.url).to_json())
        sync(run, store, listing, listing.filter(tagged) if tagged_only else listing)
        index = store.index(source)
    assert store.descriptor is not None
    return Features(index, store.descriptor)


def _claim_store(run: Run, url: str | None) -> FeatureStore:
    if isinstance(run.output, FeatureStore):
        return run.output
    if url is None:
        temporary = files.to_url(run.exits.enter_context(tempfile.TemporaryDirectory("-distlda")))
        store = run.claim(FeatureStore(temporary))
        run.engine.check_visible(temporary, "this machine's temporary folder; name a --store")
    else:
        store = run.claim(FeatureStore(url))
        run.check_visible(store)
    return store


def _count(run: Run, images: int, tagged: int, tagged_only: bool) -> None:
    run.summary["images"] = tagged if tagged_only else images
    if tagged == 0 and run.summary["command"] in ("train", "evaluate"):
        raise DistldaError(
            f"No image in {run.request.source} has a tag. Give a manifest with the columns 'image' "
            f"and {run.request.tags_column!r}, or name the column of tags with --tags-column."
        )
    if tagged_only:
        run.summary["untagged"] = images - tagged
        if tagged < images:
            log.info("Skipping %d untagged of %d images.", images - tagged, images)
