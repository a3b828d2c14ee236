"""Bringing a store of format 1 or 2 to this format, before it is first written to.

Its segments stay as they are. They are read once, to hash the features and to build the index.
"""

import logging
from dataclasses import replace

import numpy as np
import pyarrow as pa

from distlda.engine.engine import Engine
from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.features.levels import with_shards
from distlda.features.merging import merge_snapshots
from distlda.features.tables import row_keys
from distlda.storage import files
from distlda.storage.cache_index import Shard, absent_entries, entries_of, write_shard
from distlda.storage.keys import content_hashes, key_column, key_words
from distlda.storage.segments import read_blocks
from distlda.storage.snapshots import Part, Snapshot, StoredRows, part_url, rows_at_once
from distlda.storage.store import FeatureStore
from distlda.storage.tables import read_parquet

log = logging.getLogger(__name__)

_OLD_KEYS = ("sources", "segments", "retired")


def upgrade(engine: Engine, store: FeatureStore) -> None:
    if store.head["format"] == store.format or not store.is_described:
        return
    log.info("Upgrading %s to format %d.", store.url, store.format)
    is_table, old = store.descriptor.spec.is_table, store.snapshots
    tasks = [
        task(_upgrade_part, rows=store.rows([part]), source=snapshot.source, is_table=is_table)
        for snapshot in old
        for part in snapshot.parts
    ]
    done = {}
    with progress("Upgrading", len(tasks), "parts") as advance:
        for position, outcome in engine.stream(tasks):
            done[position] = outcome
            advance(1)
    parts = (done[position][0] for position in range(len(tasks)))
    snapshots = [_upgrade_snapshot(store, one, [next(parts) for _ in one.parts]) for one in old]
    shards = [shard for _, shard in done.values()] + _receipt_shards(store)

    levels = with_shards(engine, store.cache, shards)
    changes = store.snapshot_changes(snapshots, merge_snapshots(engine, store.url, snapshots, ()))
    store.head = {key: value for key, value in store.head.items() if key not in _OLD_KEYS}
    store.commit_cache(levels, id=files.new_name(), **changes)
    for folder in ("receipts", "notes", "shards"):
        files.remove_tree(f"{store.url}/{folder}")


def _upgrade_snapshot(store: FeatureStore, snapshot: Snapshot, parts: list[Part]) -> Snapshot:
    # Those formats took a time-out for corruption, so their failed files are tried once more.
    failures = store.head["sources"][snapshot.source]["failures"]
    forgiven = len(read_parquet(part_url(store.url, failures))) if failures else 0
    has_tags = any(part.tagged for part in parts)
    return Snapshot(
        snapshot.source, "tags" if has_tags else "annotated", tuple(parts), None, forgiven
    )


def _upgrade_part(rows: StoredRows, source: str, is_table: bool) -> tuple[Part, Shard]:
    table = rows.parts[0].read(rows.store)
    pieces = rows.partitions(rows_at_once(rows.layout.row_bytes))
    content = np.concatenate([content_hashes(piece.read()[1]) for piece in pieces])
    columns = {"content": [content]}
    if is_table:
        places, keys = row_keys(source, table["image"], content)
        columns |= {"file": key_column(places), "key": key_column(keys)}
    for name, values in columns.items():
        table = table.set_column(table.column_names.index(name), name, values)
    shard = write_shard(rows.store, entries_of(key_words(table["key"]), table))
    return replace(Part.write(rows.store, table), source=source), shard


def _receipt_shards(store: FeatureStore) -> list[Shard]:
    """The batches that a killed run had finished. Each had a segment and a list of its keys."""
    forms, found = store.descriptor.spec.layout.forms, []
    for name in files.entries(f"{store.url}/receipts"):
        segment = name.removesuffix(".json")
        if segment != name and segment not in store.head.get("retired", ()):
            keys = bytes.fromhex("".join(files.read_json(f"{store.url}/receipts/{name}")["keys"]))
            entries = absent_entries(np.frombuffer(keys, "<u8").reshape(-1, 2))
            if len(entries) and files.stat(f"{store.url}/segments/{segment}"):
                entries["segment"], entries["row"] = int(segment, 16), np.arange(len(entries))
                places = pa.table(
                    {"segment": [segment] * len(entries), "row": np.arange(len(entries))}
                )
                entries["content"] = content_hashes(read_blocks(store.url, places, forms))
                found.append(entries)
    return [write_shard(store.url, np.concatenate(found))] if found else []
