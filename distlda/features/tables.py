"""Bringing a feature table into a store. A row that the cache has is not written again."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from distlda.engine.engine import Engine
from distlda.engine.overlaps import overlapping
from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.errors import DistldaError
from distlda.features.caching import add_segment
from distlda.features.images import Synced
from distlda.features.levels import with_shards
from distlda.features.wanted import Wanted
from distlda.sources.tables.batch import Batch
from distlda.sources.tables.table import TablePiece
from distlda.storage.blocks import Block, join_blocks
from distlda.storage.cache_index import ABSENT, CacheIndex, Shard, columns_of, write_shard
from distlda.storage.cuts import cut_points, hash_names
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.keys import content_hashes, key_column, key_of_data, key_words
from distlda.storage.snapshots import BYTES_AT_ONCE, Part
from distlda.storage.specs import BlockSpec, CountsSpec, DescriptorSpec
from distlda.storage.store import FeatureStore

CORE_SECONDS_PER_BYTE = 1e-8


class _Stored(NamedTuple):
    spec: DescriptorSpec  # with the words that these pieces added
    parts: list[list[Part]]  # for each piece
    shards: list[Shard]
    computed: int


def row_keys(source: str, names: pa.ChunkedArray, content: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each row's `file` and `key`. A row's place is its name, and its version is its features."""
    name = hash_names(names)
    place = name ^ key_of_data(source.encode())[0]
    return np.column_stack([place, name]), np.column_stack([name ^ content, content])


def sync_table(
    engine: Engine,
    store: FeatureStore,
    source: str,
    pieces: Sequence[TablePiece],
    earlier: Sequence[Part],
    wanted: Wanted,
) -> Synced:
    """`earlier` are the parts of the last snapshot's pieces that are whole."""
    parts: dict[str, list[Part]] = {piece.version: [] for piece in pieces}
    for part in earlier:
        parts.get(part.origin, []).append(part)
    changed = [piece for piece in pieces if not parts[piece.version]]
    spec = _spec_of(engine, store, source, changed, wanted)

    # Words are numbered as they arrive, so pieces with counts must take their turns.
    groups = [changed] if "counts" in spec.layout.forms else [[piece] for piece in changed]
    rows, computed = sum(piece.rows for piece in changed), 0
    shards: list[Shard] = []
    engine.expect(rows * spec.layout.row_bytes * CORE_SECONDS_PER_BYTE)
    engine.check_visible(source, source)
    options = {"source": source, "spec": spec, "cache": store.cache}
    with progress("Reading", rows, "rows") as advance:
        for position, stored in engine.stream(task(_store, pieces=g, **options) for g in groups):
            versions = (piece.version for piece in groups[position])
            parts.update(zip(versions, stored.parts, strict=True))
            spec, shards, computed = stored.spec, shards + stored.shards, computed + stored.computed
            advance(sum(piece.rows for piece in groups[position]))
    in_order = [part for own in parts.values() for part in own]
    if changed:
        _check_names_across(engine, store.url, source, in_order)
        store.describe(SavedDescriptor.save(store.url, spec))
        store.commit_cache(with_shards(engine, store.cache, shards))
    return Synced(in_order, computed)


def _spec_of(
    engine: Engine, store: FeatureStore, source: str, changed: Sequence[TablePiece], wanted: Wanted
) -> DescriptorSpec:
    """The store's own, if the table agrees with it."""
    (spec,) = engine.compute(task(_first_spec, pieces=changed))
    if spec is None and not store.is_described:
        raise DistldaError(f"{source} has no rows. Nothing was changed.")
    wanted.check_table(spec or store.descriptor.spec)
    if spec is not None and not store.is_described:
        return spec
    if spec is not None and not store.descriptor.spec.is_comparable(spec):
        raise store.other_descriptor(spec.label)
    return store.descriptor.spec


def _first_spec(pieces: Sequence[TablePiece]) -> DescriptorSpec | None:
    batches = (batch for piece in pieces for batch in piece.batches())
    return next((DescriptorSpec(tuple(batch.specs)) for batch in batches), None)


def _store(
    pieces: Sequence[TablePiece], source: str, spec: DescriptorSpec, cache: CacheIndex
) -> _Stored:
    vocabularies = [
        {word: at for at, word in enumerate(dict.fromkeys(getattr(block, "words", ())))}
        for block in spec.blocks
    ]
    parts, shards, computed = [], [], 0
    for piece in pieces:
        tables, added = [], []
        for batches in _in_segments(piece.batches(), spec):
            renumbered = (map(_renumber, b.blocks, b.specs, vocabularies) for b in batches)
            blocks = list(map(join_blocks, zip(*renumbered, strict=True)))
            table, entries = _store_rows(batches, blocks, source, cache)
            tables.append(table)
            added.append(entries)
        parts.append(_cut(tables, source, piece.version, cache.store))
        if tables:
            shards.append(write_shard(cache.store, np.concatenate(added)))
            computed += sum(map(len, added))
    grown = (
        replace(block, words=tuple(words)) if isinstance(block, CountsSpec) else block
        for block, words in zip(spec.blocks, vocabularies, strict=True)
    )
    return _Stored(DescriptorSpec(tuple(grown)), parts, shards, computed)


def _in_segments(batches: Iterator[Batch], spec: DescriptorSpec) -> Iterator[list[Batch]]:
    group: list[Batch] = []
    for batch in batches:
        group.append(batch)
        if sum(len(one.names) for one in group) * spec.layout.row_bytes >= BYTES_AT_ONCE // 2:
            yield group
            group = []
    if group:
        yield group


def _store_rows(
    batches: list[Batch], blocks: list[Block], source: str, cache: CacheIndex
) -> tuple[pa.Table, np.ndarray]:
    """Their rows of the snapshot, and the cache's new entries."""
    table = pa.concat_tables(pa.table({"image": b.names, "tags": b.tags}) for b in batches)
    content = content_hashes(blocks)
    places, keys = row_keys(source, table["image"], content)
    entries = cache.find(keys)
    new = np.flatnonzero(entries["row"] == ABSENT)
    entries["content"] = content
    if len(new):
        is_all = len(new) == len(entries)
        add_segment(cache.store, [b if is_all else b[new] for b in blocks], entries, new)
    columns = {"file": key_column(places), "key": key_column(keys), **columns_of(entries)}
    return pa.table({"image": table["image"], "tags": table["tags"], **columns}), entries[new]


def _cut(tables: list[pa.Table], source: str, origin: str, store: str) -> list[Part]:
    if not tables:
        return []
    table = pa.concat_tables(tables)
    _check_names(table["image"], source)
    ends = cut_points(table["image"])
    return [
        replace(Part.write(store, table[start:end].combine_chunks()), source=source, origin=origin)
        for start, end in zip([0, *ends], ends, strict=False)
    ]


def _renumber(block: Block, spec: BlockSpec, vocabulary: dict[str, int]) -> Block:
    """To the store's own columns, to which new words are added."""
    if not isinstance(spec, CountsSpec):
        return block
    numbers = np.array([vocabulary.setdefault(word, len(vocabulary)) for word in spec.words], int)
    layout = (block.data, numbers[block.indices], block.indptr)
    counts = csr_array(layout, (block.shape[0], max(1, len(vocabulary))))
    counts.sum_duplicates()
    return counts


def _check_names_across(engine: Engine, store: str, source: str, parts: Sequence[Part]) -> None:
    bounds = sorted((part.first, part.last) for part in parts)
    in_order = all(one[1] < following[0] for one, following in pairwise(bounds))
    if in_order or len({part.origin for part in parts}) == 1:
        return
    readers = [partial(_name_hashes, store, part) for part in parts]
    others = overlapping(engine, readers, sum(part.rows for part in parts))
    for part, own in zip(parts, others, strict=True):
        for other in own:
            both = pa.concat_tables(one.read(store, ["image"]) for one in (part, parts[other]))
            _check_names(both["image"], source)


def _name_hashes(store: str, part: Part) -> np.ndarray:
    return key_words(part.read(store, ["file"])["file"])[:, 1]


def _check_names(names: pa.ChunkedArray, source: str) -> None:
    if pc.count_distinct(names).as_py() < len(names):
        distinct, counts = names.value_counts().flatten()
        twice = distinct[int(counts.to_numpy().argmax())].as_py()
        raise DistldaError(f"{source} has several rows called {twice!r}. Give each its own name.")
