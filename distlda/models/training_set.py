"""Stored rows as the `TrainingSet` of a method."""

from dataclasses import replace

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
from distlda.storage.blocks import Block, widen
from distlda.storage.snapshots import ROWS_AT_ONCE, Partition, StoredRows, is_tagged
from distlda.training.data import TrainingSet


def training_set(
    ready: Preprocessed,
    vocabulary: Vocabulary,
    tagged_only: bool,
    seed: int,
    partition_rows: int | None,
) -> TrainingSet:
    # One task for all to share, or the graph would hold a copy of the vocabulary for each.
    shared, rows, width = constant(vocabulary.tags), ready.rows, ready.width

    def partitions(most_rows: int) -> list[Delayed]:
        groups = _group_partitions(rows, partition_rows or most_rows, tagged_only)
        return [task(_read_group, shared, group=group, seed=seed, width=width) for group in groups]

    images = rows.count(tagged_only)
    return TrainingSet(partitions, images, width, vocabulary.images, rows.layout.row_bytes)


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

    return replace(data, untagged_images=sum(counts), untagged_partitions=partitions)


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


def _read_group(vocabulary: list[str], group: list[Partition], seed: int, width: int) -> Rows:
    def read(partition: Partition) -> Rows:
        table = partition.read_rows()
        tags = tag_matrix(labels_of(table["tags"].to_pylist()), vocabulary)
        return Rows(_features(partition, table, width), tags, identities_of_images(table, seed))

    return join_rows(*map(read, group))


def _features(partition: Partition, table: pa.Table, width: int) -> Block:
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
