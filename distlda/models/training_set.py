"""Stored rows as the `TrainingSet` of a method."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from scipy.sparse import csr_array

from distlda.engine.engine import Engine
from distlda.engine.identity import identities_of_images
from distlda.engine.tasks import constant, task
from distlda.features.gathering import is_drawn
from distlda.methods.data import Rows, join_rows, tag_matrix
from distlda.models.preprocessing import Preprocessed
from distlda.models.vocabulary import Vocabulary, labels_of
from distlda.storage.blocks import Block, join_blocks, widen
from distlda.storage.snapshots import ROWS_AT_ONCE, Partition, StoredRows, is_tagged
from distlda.training.data import Selection, TrainingSet, selecting

# The most rows of the index from which one task selects, and the most features read at once.
MOST_SIFTED_ROWS = 2**17
STRETCH_BYTES = 32 * 2**20


def training_set(
    ready: Preprocessed,
    vocabulary: Vocabulary,
    tagged_only: bool,
    seed: int,
    partition_rows: int | None,
) -> TrainingSet:
    # One task for all to share, or the graph would hold a copy of the vocabulary for each.
    shared, rows = constant(vocabulary.tags), ready.rows

    def partitions(
        most_rows: int, selection: Selection | None = None, width: int = ready.width
    ) -> list[Delayed]:
        if selection is not None:
            most_rows = max(most_rows, min(int(most_rows / selection.share), MOST_SIFTED_ROWS))
        inputs = [shared] if selection is None else [shared, selection.keeps]
        groups = _group_partitions(rows, partition_rows or most_rows, tagged_only)
        return [task(_read_group, *inputs, group=group, seed=seed, width=width) for group in groups]

    sizes = (rows.count(tagged_only), ready.width, vocabulary.images, rows.layout.row_bytes)
    return TrainingSet(partitions, *sizes, index=partial(partitions, width=0))


def with_untagged(
    engine: Engine, data: TrainingSet, rows: StoredRows, share: float, seed: int
) -> TrainingSet:
    """The set with this share of the untagged `rows`, which must be in the method's form."""
    pieces = [p for p in rows.partitions(ROWS_AT_ONCE) if p.part.tagged < p.part.rows and share]
    counts = engine.compute(*(task(_count_untagged, partition=p, share=share) for p in pieces))
    options = {"share": share, "seed": seed, "width": data.width, "tags": len(data.tag_images)}

    def partitions(most_rows: int) -> list[Delayed]:
        return [
            task(_read_untagged, partition=p, span=slice(start, start + most_rows), **options)
            for p, count in zip(pieces, counts, strict=True)
            for start in range(0, count, most_rows)
        ]

    return replace(data, untagged_images=sum(counts), untagged_partitions=selecting(partitions))


def _group_partitions(rows: StoredRows, most_rows: int, tagged_only: bool) -> list[list[Partition]]:
    """A task's rows may span the snapshot's parts. Smaller pieces then make the tasks even."""
    if most_rows <= ROWS_AT_ONCE:
        return [[partition] for partition in rows.partitions(most_rows, tagged_only)]
    groups: dict[int, list[Partition]] = {}
    before = 0
    for partition in rows.partitions(ROWS_AT_ONCE // 4, tagged_only):
        group = groups.setdefault((before + partition.rows // 2) // most_rows, [])
        if group and group[-1].part == partition.part:
            group[-1] = replace(group[-1], rows=group[-1].rows + partition.rows)
        else:
            group.append(partition)
        before += partition.rows
    return list(groups.values())


def _read_group(
    vocabulary: list[str],
    keeps: Callable[[Rows], np.ndarray] | None = None,
    *,
    group: list[Partition],
    seed: int,
    width: int,
) -> Rows:
    """With a `width` of 0, only the index is read."""

    def read(partition: Partition) -> Rows:
        table = partition.read_rows()
        tags, identity = _tags(table, vocabulary), identities_of_images(table, seed)
        rows = Rows(np.empty((len(table), 0), np.float32), tags, identity)
        kept = np.arange(len(table)) if keeps is None else np.flatnonzero(keeps(rows))
        if width == 0:
            return rows.take(kept)
        # A row is read with its whole chunk, so scattered rows are read a stretch at a time.
        step = max(1, STRETCH_BYTES // partition.layout.row_bytes)
        stretches = np.split(kept, np.flatnonzero(np.diff(kept // step)) + 1)
        blocks = [_features(partition, table.take(some), width) for some in stretches]
        return rows.take(kept)._replace(features=join_blocks(blocks))

    return join_rows(*map(read, group))


def _tags(table: pa.Table, vocabulary: list[str]) -> csr_array:
    """Each spelling is looked up once, and not once for each image that has it."""
    lists = table["tags"].combine_chunks()
    spelt = lists.flatten().dictionary_encode()
    meanings = tag_matrix(labels_of([[one] for one in spelt.dictionary.to_pylist()]), vocabulary)
    starts = lists.offsets.to_numpy()
    entries = (np.ones(len(spelt), bool), spelt.indices.to_numpy(), starts - starts[0])
    return (csr_array(entries, (len(table), meanings.shape[0])) @ meanings).sorted_indices()


def _features(partition: Partition, table: pa.Table, width: int) -> Block:
    if len(table) == 0:
        nothing = np.empty((0, width), np.float32)
        return nothing if partition.layout.forms == ("dense",) else csr_array(nothing)
    (block,) = partition.read_blocks(table)
    return block if isinstance(block, np.ndarray) else widen(block, width)


def _drawn_untagged(partition: Partition, share: float) -> pa.Table:
    table = partition.read_rows()
    return table.filter(~is_tagged(table) & is_drawn(table, share))


def _count_untagged(partition: Partition, share: float) -> int:
    return len(_drawn_untagged(partition, share))


def _read_untagged(
    partition: Partition, span: slice, share: float, seed: int, width: int, tags: int
) -> Rows:
    table = _drawn_untagged(partition, share)[span]
    no_tags = csr_array((len(table), tags), dtype=bool)
    return Rows(_features(partition, table, width), no_tags, identities_of_images(table, seed))
