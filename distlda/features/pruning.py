"""Freeing the features that no snapshot refers to, and joining small segments."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from distlda.engine.engine import Engine
from distlda.engine.progress import progress
from distlda.engine.tasks import constant, task
from distlda.errors import DamageError
from distlda.features.merging import merge_snapshots
from distlda.storage import files
from distlda.storage.blocks import Layout
from distlda.storage.cache_index import (
    ABSENT,
    ENTRY,
    Level,
    Shard,
    columns_of,
    entries_of,
    read_shard,
    segment_name,
    write_shard,
)
from distlda.storage.keys import key_words
from distlda.storage.segments import count_rows, read_blocks, write_segment
from distlda.storage.snapshots import Part, Snapshot, rows_at_once
from distlda.storage.store import FeatureStore, part_files

SMALL_SEGMENTS_ALLOWED = 16


@dataclass(frozen=True)
class Plan:
    """The live rows of the `moving` segments are laid end to end, and cut into new segments."""

    kept_rows: int
    dropped_rows: int
    staying: np.ndarray  # uint64 segments
    moving: np.ndarray
    starts: np.ndarray  # where each moving segment starts in `live`, and where the last one ends
    live: np.ndarray  # a packed bit for each of their rows
    segment_rows: int

    @cached_property
    def _live_before(self) -> np.ndarray:
        """How many rows are live before each byte of `live`."""
        return np.concatenate([[0], np.bitwise_count(self.live).cumsum(dtype=np.int64)])

    @property
    def new_segments(self) -> int:
        return -(-int(np.bitwise_count(self.live).sum()) // self.segment_rows)

    def places_in(self, new_segment: int) -> pa.Table:
        """The `segment` and `row` that each of a new segment's rows comes from."""
        first = new_segment * self.segment_rows
        low = np.searchsorted(self._live_before, first, "right") - 1
        high = np.searchsorted(self._live_before, first + self.segment_rows)
        places = 8 * low + np.flatnonzero(np.unpackbits(self.live[low:high], bitorder="little"))
        places = places[first - self._live_before[low] :][: self.segment_rows]
        which = np.searchsorted(self.starts, places, "right") - 1
        entries = np.zeros(len(places), ENTRY)
        entries["segment"], entries["row"] = self.moving[which], places - self.starts[which]
        return pa.table(columns_of(entries))

    def moved(self, entries: np.ndarray, written: np.ndarray) -> np.ndarray:
        """A copy that points into the `written` segments. A dropped row's entry becomes absent."""
        entries, order = entries.copy(), np.argsort(self.moving)
        rows = np.flatnonzero(np.isin(entries["segment"], self.moving))
        which = order[np.searchsorted(self.moving[order], entries["segment"][rows])]
        byte, bit = np.divmod(self.starts[which] + entries["row"][rows], 8)
        rank = self._live_before[byte] + np.bitwise_count(self.live[byte] & ((1 << bit) - 1))
        is_live = (self.live[byte] >> bit) & 1 == 1
        entries["row"][~np.isin(entries["segment"], self.staying)] = ABSENT
        new_segment, entries["row"][rows[is_live]] = np.divmod(rank[is_live], self.segment_rows)
        entries["segment"][rows[is_live]] = written[new_segment]
        return entries


def plan_pruning(engine: Engine, store: FeatureStore, snapshots: Sequence[Snapshot]) -> Plan:
    """What keeping only the rows of `snapshots` takes."""
    layout, parts = store.descriptor.spec.layout, _parts_of(snapshots)
    live: dict[int, np.ndarray] = {}
    first_use: dict[int, int] = {}
    for position, used in engine.stream(task(_used, store=store.url, part=p) for p in parts):
        for segment, rows in used.items():
            bits = np.zeros(max(len(rows), len(live.get(segment, ()))), np.uint8)
            for own in (rows, live.get(segment, rows)):
                bits[: len(own)] |= own
            live[segment] = bits
            first_use[segment] = min(position, first_use.get(segment, position))
    # In the order of the snapshots, so that a part's rows stay together.
    segments = sorted(live, key=lambda segment: (first_use[segment], segment))
    sizes = files.concurrently(
        lambda segment: count_rows(store.url, segment_name(segment), layout.forms[0]), segments
    )
    counts = {segment: int(np.bitwise_count(bits).sum()) for segment, bits in live.items()}
    segment_rows = rows_at_once(layout.row_bytes)
    moving = {s for s, size in zip(segments, sizes, strict=True) if counts[s] < size}
    small = {segment for segment in segments if counts[segment] < segment_rows / 4}
    moving |= small if len(small) > SMALL_SEGMENTS_ALLOWED else set()

    order = [segment for segment in segments if segment in moving]
    lengths = {s: -(-size // 8) for s, size in zip(segments, sizes, strict=True)}
    padded = [np.pad(live[s], (0, lengths[s] - len(live[s]))) for s in order]
    kept = sum(counts.values())
    return Plan(
        kept,
        sum(sizes) - kept + _rows_of_unused(store, set(map(segment_name, segments))),
        np.array([segment for segment in segments if segment not in moving], np.uint64),
        np.array(order, np.uint64),
        8 * np.cumsum([0, *map(len, padded)]),
        np.concatenate([np.zeros(0, np.uint8), *padded]),
        segment_rows,
    )


def prune(engine: Engine, store: FeatureStore, snapshots: Sequence[Snapshot], plan: Plan) -> None:
    """All that is kept is committed before anything is deleted."""
    (shared,) = engine.persist(constant(plan))
    written = _write_segments(engine, store, shared, plan.new_segments)
    options = {"store": store.url, "written": written}
    parts = _parts_of(snapshots)
    moved = engine.stream(task(_move_part, shared, part=part, **options) for part in parts)
    names = {parts[position].name: name for position, name in moved}
    snapshots = [
        replace(snapshot, parts=tuple(replace(p, name=names[p.name]) for p in snapshot.parts))
        for snapshot in snapshots
    ]
    levels: list[Level] = []
    for level in store.cache.levels:
        shards = dict(engine.stream(task(_move_shard, shared, shard=s, **options) for s in level))
        if any(shard.entries for shard in shards.values()):
            levels.append(tuple(shards[at] for at in range(len(level))))
    merged = merge_snapshots(engine, store.url, snapshots, ())
    store.commit_cache(levels, retired_at={}, **store.snapshot_changes(snapshots, merged))

    files.keep_only(f"{store.url}/segments", map(segment_name, [*plan.staying, *written]))
    files.keep_only(f"{store.url}/index", part_files(snapshots, merged))
    files.remove_tree(store.test_sets.url)
    listings = (store.listing_folder(snapshot.source, snapshot.role) for snapshot in snapshots)
    files.keep_only(f"{store.url}/listings", map(files.base_name, listings))


def _parts_of(snapshots: Sequence[Snapshot]) -> list[Part]:
    return list({part.name: part for snapshot in snapshots for part in snapshot.parts}.values())


def _used(store: str, part: Part) -> dict[int, np.ndarray]:
    """For each segment, a packed bit for each row that the part refers to."""
    table = part.read(store, ["key", "content", "segment", "row"])
    entries = entries_of(key_words(table["key"]), table)
    return {
        int(segment): np.packbits(
            np.bincount(entries["row"][entries["segment"] == segment]) > 0, bitorder="little"
        )
        for segment in np.unique(entries["segment"])
    }


def _rows_of_unused(store: FeatureStore, used: set[str]) -> int:
    form = store.descriptor.spec.layout.forms[0]

    def count(segment: str) -> int:
        try:
            return count_rows(store.url, segment, form)
        except DamageError:  # A killed run left it half written.
            return 0

    return sum(files.concurrently(count, files.entries(f"{store.url}/segments").keys() - used))


def _write_segments(engine: Engine, store: FeatureStore, plan: Delayed, count: int) -> np.ndarray:
    layout, written = store.descriptor.spec.layout, np.zeros(count, np.uint64)
    tasks = (task(_copy, plan, store=store.url, layout=layout, number=n) for n in range(count))
    with progress("Compacting", count, "segments") as advance:
        for position, segment in engine.stream(tasks):
            written[position] = int(segment, 16)
            advance(1)
    return written


def _copy(plan: Plan, store: str, layout: Layout, number: int) -> str:
    return write_segment(store, *read_blocks(store, plan.places_in(number), layout.forms))


def _move_part(plan: Plan, part: Part, store: str, written: np.ndarray) -> str:
    table = part.read(store)
    entries = entries_of(key_words(table["key"]), table)
    if not np.isin(entries["segment"], plan.moving).any():
        return part.name
    columns = dict(zip(table.column_names, table.columns, strict=True))
    return Part.write(store, pa.table(columns | columns_of(plan.moved(entries, written)))).name


def _move_shard(plan: Plan, shard: Shard, store: str, written: np.ndarray) -> Shard:
    entries = plan.moved(read_shard(store, shard.name), written)
    return write_shard(store, entries[entries["row"] != ABSENT])
