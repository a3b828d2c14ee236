"""A store: a cache of features that only grows, and the latest snapshots of its sources."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.cache_index import CacheIndex, Level, Shard
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.folder import OwnedFolder, kind_at
from distlda.storage.keys import short_name
from distlda.storage.snapshots import Part, Role, Snapshot, StoredRows


def is_store(url: str) -> bool:
    return kind_at(url) == FeatureStore.kind


class FeatureStore(OwnedFolder):
    kind = "store"
    format = 3

    @property
    def is_described(self) -> bool:
        return "descriptor" in self.head

    @property
    def descriptor(self) -> SavedDescriptor:
        if not self.is_described:
            raise self._unfinished()
        return SavedDescriptor.from_json(self.url, self.head["descriptor"])

    @property
    def id(self) -> str:
        """Tells it from a store that was made later at the same place."""
        return self.head.get("id", "")

    @property
    def cache(self) -> CacheIndex:
        levels = self.head.get("levels", ())
        return CacheIndex(self.url, [tuple(Shard(*shard) for shard in own) for own in levels])

    @property
    def snapshots(self) -> list[Snapshot]:
        """Oldest first."""
        # Formats 1 and 2 have one for each source, whichever command read it.
        saved = self.head.get("snapshots") or [
            {"source": source, "role": "tags", "parts": record["parts"]}
            for source, record in self.head.get("sources", {}).items()
        ]
        return [Snapshot(**one | {"parts": _parts(one["parts"])}) for one in saved]

    def previous(self, source: str, role: Role) -> Snapshot | None:
        """The latest snapshot of `source`: the one with this role, if there is one."""
        own = [snapshot for snapshot in self.snapshots if snapshot.source == source]
        return max(reversed(own), key=lambda snapshot: snapshot.role == role, default=None)

    def rows(self, parts: Sequence[Part]) -> StoredRows:
        return StoredRows(self.url, tuple(parts), self.descriptor.spec.layout)

    @property
    def merged_parts(self) -> tuple[Part, ...]:
        return _parts(self.head.get("parts", ()))

    def contents(self) -> StoredRows:
        """What the store stands for as a SOURCE: the images of all its sources, each once."""
        if not any(part.rows for part in self.merged_parts):
            raise self._unfinished()
        return self.rows(self.merged_parts)

    def listing_folder(self, source: str, role: Role) -> str:
        return f"{self.url}/listings/{short_name(source, role)}"

    @property
    def test_sets(self) -> "FeatureStore":
        """A store of its own for what `evaluate` encodes, so that no model is trained on it."""
        return FeatureStore(f"{self.url}/evaluated")

    def other_descriptor(self, wanted: str) -> DistldaError:
        return DistldaError(
            f"The store {self.url} was made with the descriptor {self.descriptor.spec.label}, "
            f"and this run needs {wanted}. Use another store, by naming it with --store."
        )

    def describe(self, descriptor: SavedDescriptor) -> None:
        self.commit(descriptor=descriptor.to_json(), id=self.id or files.new_name())

    def commit_cache(self, levels: Sequence[Level], **changes: Any) -> None:
        self.commit(levels=levels, **changes)
        names = (f"{s.name}.{end}" for level in levels for s in level for end in ("npy", "filter"))
        files.keep_only(f"{self.url}/cache", names)

    def commit_snapshots(self, snapshots: Sequence[Snapshot], merged: Sequence[Part]) -> None:
        """The parts that this supersedes stay for a while, for those who are reading them."""
        changes = self.snapshot_changes(snapshots, merged)
        self.commit_and_retire("index", part_files(snapshots, merged), **changes)

    @staticmethod
    def snapshot_changes(snapshots: Sequence[Snapshot], merged: Sequence[Part]) -> dict[str, Any]:
        return {"snapshots": list(map(asdict, snapshots)), "parts": list(map(asdict, merged))}

    def _unfinished(self) -> DistldaError:
        return DistldaError(
            f"No ingest into {self.url} has finished. Run the same command again to resume it."
        )


def part_files(snapshots: Sequence[Snapshot], merged: Sequence[Part]) -> set[str]:
    parts = [*merged, *(part for snapshot in snapshots for part in snapshot.parts)]
    names = [name for part in parts for name in (part.name, part.failures)]
    return {f"{name}.parquet" for name in (*names, *(one.exported for one in snapshots)) if name}


def _parts(saved: Sequence[dict[str, Any]]) -> tuple[Part, ...]:
    return tuple(Part(**part) for part in saved)
