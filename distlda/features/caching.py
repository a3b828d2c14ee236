"""Moving receipts into the cache: their features into segments, and their keys into the index."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.errors import DamageError
from distlda.features.levels import with_shards
from distlda.storage import files
from distlda.storage.blocks import Block, Layout, join_blocks
from distlda.storage.cache_index import ABSENT, Shard, write_shard
from distlda.storage.keys import content_hashes
from distlda.storage.receipts import Receipt, list_receipts, read_receipt
from distlda.storage.segments import write_segment
from distlda.storage.snapshots import rows_at_once
from distlda.storage.store import FeatureStore

RECEIPTS_PER_TASK = 64
RECEIPTS_READ_AHEAD = 8


class Cached(NamedTuple):
    """The first three have a row for each image of the receipts, as in a `Receipt`."""

    entries: np.ndarray
    causes: np.ndarray
    permanent: np.ndarray
    shard: Shard


def add_segment(store: str, blocks: Sequence[Block], entries: np.ndarray, rows: np.ndarray) -> None:
    """Write `blocks` as a segment, and point these `rows` of `entries` to it."""
    entries["segment"][rows] = int(write_segment(store, *blocks), 16)
    entries["row"][rows] = np.arange(len(rows))


def cache_receipts(store: str, layout: Layout, receipts: Iterable[Receipt]) -> Cached:
    done = [_store_features(store, group) for group in _in_segments(receipts, layout)]
    entries, aliases, causes, permanent = map(np.concatenate, zip(*done, strict=True))
    keyed = np.repeat(entries[:, None], 3, axis=1)
    keyed["key"][:, 1:] = aliases
    keyed = keyed[(keyed["row"] != ABSENT) & keyed["key"].any(axis=2)]
    return Cached(entries, causes, permanent, write_shard(store, keyed))


def read_receipts(store: str, layout: Layout, names: Sequence[str]) -> Iterator[Receipt]:
    for start in range(0, len(names), RECEIPTS_READ_AHEAD):
        some = names[start : start + RECEIPTS_READ_AHEAD]
        yield from files.concurrently(lambda name: read_receipt(store, name, layout.forms), some)


def _in_segments(receipts: Iterable[Receipt], layout: Layout) -> Iterator[list[Receipt]]:
    group: list[Receipt] = []
    rows = 0
    for receipt in receipts:
        group.append(receipt)
        rows += receipt.fresh.sum()
        if rows >= rows_at_once(layout.row_bytes):
            yield group
            group, rows = [], 0
    if group:
        yield group


def _store_features(store: str, group: list[Receipt]) -> tuple[np.ndarray, ...]:
    columns = zip(*(receipt[:-1] for receipt in group), strict=True)
    entries, aliases, fresh, causes, permanent = map(np.concatenate, columns)
    if fresh.any():
        pieces = zip(*(receipt.blocks for receipt in group if receipt.blocks), strict=True)
        blocks = list(map(join_blocks, pieces))
        entries["content"][fresh] = content_hashes(blocks)
        add_segment(store, blocks, entries, np.flatnonzero(fresh))
    return entries, aliases, causes, permanent


def commit_shards(engine: Engine, store: FeatureStore, shards: Sequence[Shard]) -> None:
    """Add them to the index. The receipts that they came from are then of no more use."""
    store.commit_cache(with_shards(engine, store.cache, shards))
    files.remove_tree(f"{store.url}/receipts")


def recover_receipts(engine: Engine, store: FeatureStore) -> None:
    """Cache the features that a killed run had computed."""
    names = [name for name, rows in list_receipts(store.url).items() if rows]
    if names:
        layout, step = store.descriptor.spec.layout, RECEIPTS_PER_TASK
        tasks = (
            task(_recover, store=store.url, layout=layout, names=names[start : start + step])
            for start in range(0, len(names), step)
        )
        commit_shards(engine, store, [s for _, own in engine.stream(tasks) for s in own])


def _recover(store: str, layout: Layout, names: list[str]) -> list[Shard]:
    def whole_receipts() -> Iterator[Receipt]:
        for name in names:
            with suppress(DamageError):
                receipt = read_receipt(store, name, layout.forms)
                # `prune` may have moved the rows that it had found in the cache.
                receipt.entries["row"] = ABSENT
                yield receipt

    groups = _in_segments(whole_receipts(), layout)
    return [cache_receipts(store, layout, group).shard for group in groups]
