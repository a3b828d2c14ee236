"""Bringing a listing of images into a store. Only what the cache lacks is encoded."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from distlda.engine.engine import SMALL_JOB_CORE_SECONDS, Engine
from distlda.engine.overlaps import may_share_names
from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.features.caching import commit_shards
from distlda.features.encoding import BatchEncoder, core_seconds, memory_bytes
from distlda.features.lookup import Finished, Lookup, Pending
from distlda.sources.listing import MISSING
from distlda.sources.parts import ListingPart
from distlda.storage import files
from distlda.storage.cuts import hash_names
from distlda.storage.snapshots import Part
from distlda.storage.store import FeatureStore

BATCH_IMAGES = 256
SMALLEST_BATCH = 4
CORE_SECONDS_PER_LOOKUP = 1e-5


class Synced(NamedTuple):
    parts: list[Part]
    computed: int
    new: int = 0  # images that no accepted run had listed
    new_failed: int = 0


def sync_images(
    engine: Engine,
    store: FeatureStore,
    listed: Sequence[ListingPart],
    earlier: Sequence[Part],
    lookup: Lookup,
    encoder: BatchEncoder,
) -> Synced:
    """`earlier` are the parts of the source's last snapshot."""
    # A part with failures is looked at again, since some of them may have passed.
    unchanged = {part.origin: part for part in earlier if not part.failed}
    done = {
        at: Finished(unchanged[lookup.origin(part)], 0, 0)
        for at, part in enumerate(listed)
        if lookup.origin(part) in unchanged
    }
    kept = {finished.part for finished in done.values()}
    changed = {at: part for at, part in enumerate(listed) if at not in done}
    superseded = [part for part in earlier if part not in kept]

    pending: dict[int, Pending] = {}
    for at, outcome in _look_up(engine, lookup, changed, superseded):
        if isinstance(outcome, Pending):
            pending[at] = outcome
        else:
            done[at] = outcome
    computed, pending = 0, dict(sorted(pending.items()))
    if pending:
        receipts, computed = _encode(engine, encoder, pending)
        places, shards = list(pending), []
        tasks = (
            task(lookup.complete, listed=listed[at], pending=pending[at], receipts=receipts[at])
            for at in places
        )
        for position, (finished_part, shard) in engine.stream(tasks):
            done[places[position]] = finished_part
            shards.append(shard)
        commit_shards(engine, store, shards)
        files.remove_tree(f"{store.url}/pending")
    finished = [done[at] for at in range(len(listed))]
    new, new_failed = sum(one.new for one in finished), sum(one.new_failed for one in finished)
    return Synced([one.part for one in finished], computed, new, new_failed)


def present_images(listed: ListingPart) -> pa.Table:
    table = listed.read()
    return table.select(["image"]).filter(pc.not_equal(table["version"], MISSING))


def _look_up(
    engine: Engine, lookup: Lookup, changed: dict[int, ListingPart], earlier: list[Part]
) -> Iterator[tuple[int, Finished | Pending]]:
    places, listed = list(changed), list(changed.values())
    rows = sum(part.rows for part in listed)
    engine.expect(rows * CORE_SECONDS_PER_LOOKUP)
    others: list[list[int]] = [[] for _ in listed]
    if listed and earlier:
        readers = [partial(_listed_names, part) for part in listed]
        readers += [partial(_stored_names, lookup.cache.store, part) for part in earlier]
        bounds = [(part.first, part.last) for parts in (listed, earlier) for part in parts]
        others = may_share_names(engine, bounds, readers, rows + sum(p.rows for p in earlier))
    tasks = (
        task(
            lookup.look_up,
            listed=part,
            earlier=[earlier[other - len(listed)] for other in own if other >= len(listed)],
        )
        for part, own in zip(listed, others, strict=False)
    )
    with progress("Comparing", rows, "images") as advance:
        for position, outcome in engine.stream(tasks):
            advance(listed[position].rows)
            yield places[position], outcome


def _listed_names(part: ListingPart) -> np.ndarray:
    return hash_names(part.read()["image"])


def _stored_names(store: str, part: Part) -> np.ndarray:
    tables = (part.read(store, ["image"]), part.read_failures(store))
    return np.concatenate([hash_names(table["image"]) for table in tables])


def _encode(
    engine: Engine, encoder: BatchEncoder, pending: dict[int, Pending]
) -> tuple[dict[int, list[str]], int]:
    """Each part's receipts in order, and how many images were encoded."""
    parts = list(pending.values())
    todo, file_bytes = sum(part.todo for part in parts), sum(part.todo_bytes for part in parts)
    seconds = core_seconds(encoder.descriptor, todo, file_bytes) * encoder.gains_from_processes
    if seconds > SMALL_JOB_CORE_SECONDS:
        # A library that has only moved needs no workers, which take longer to start than it does.
        largest = max(parts, key=lambda part: part.todo)
        seconds *= 0.05 + engine.compute(task(encoder.unknown_share, pending=largest.url))[0]
    batch = min(todo, BATCH_IMAGES)
    engine.expect(seconds, *memory_bytes(encoder.descriptor, batch, file_bytes // todo))
    for url in {parts[0].example, parts[-1].example}:
        engine.check_visible(url, url)

    owners: list[int] = []
    sizes: list[int] = []

    def batches() -> Iterator[Delayed]:
        """They shrink toward the end, so that the workers finish together."""
        left, slots = todo, engine.slots
        for at, part in pending.items():
            start = 0
            while start < part.todo:
                size = min(
                    BATCH_IMAGES, max(SMALLEST_BATCH, left // (2 * slots)), part.todo - start
                )
                owners.append(at)
                sizes.append(size)
                yield task(encoder.encode_batch, pending=part.url, start=start, size=size)
                start, left = start + size, left - size

    receipts: dict[int, list[str]] = {at: [] for at in pending}
    computed, is_remote = 0, not files.is_local(parts[0].example)
    with progress("Encoding", todo, "images") as advance:
        for position, (receipt, encoded) in engine.stream(batches(), int(is_remote)):
            receipts[owners[position]].append(receipt)
            computed += encoded
            advance(sizes[position])
    return {at: sorted(names) for at, names in receipts.items()}, computed
