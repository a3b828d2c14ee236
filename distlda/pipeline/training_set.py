"""A committed index as the `TrainingSet` of a method."""

from collections import Counter
from dataclasses import replace

import numpy as np
from dask.delayed import Delayed

from distlda.engine.identity import identities, identities_of_images, identities_of_rows
from distlda.engine.tasks import constant, task, tree_reduce
from distlda.methods.data import Rows, join_rows, tag_matrix
from distlda.pipeline.derived import Derived
from distlda.pipeline.run import Run
from distlda.sources.tags import add_counts, choose_vocabulary, tag_key
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Frames, widen
from distlda.storage.index import PART_ROWS, Index, Partition, rows_at_once
from distlda.storage.segments import read_block
from distlda.training.data import TrainingSet, check_tagged

SEEN = "seen"  # a model's part with hashes of its training images
SEEN_DIMENSIONS = {"hashes": ("hash",)}
MOST_SEEN_IMAGES = 5_000_000


def count_vocabulary(run: Run, index: Index, tagged_only: bool) -> tuple[list[str], np.ndarray]:
    """The tags, and how many images have each."""
    counting = [task(_count_tags, partition=p) for p in index.partitions(PART_ROWS, tagged_only)]
    (counts,) = run.engine.compute(tree_reduce(add_counts, counting))
    check_tagged(index.count(tagged_only), counts.total())
    vocabulary = choose_vocabulary(counts)
    return vocabulary, np.array(list(counts.values())) @ tag_matrix(
        [[t] for t in counts], vocabulary
    )


def _count_tags(partition: Partition) -> Counter[str]:
    """On how many images each spelling stands. An image counts once for a tag."""
    tag_lists = partition.read_index()["tags"].to_pylist()
    return Counter(tag for tags in tag_lists for tag in {tag_key(t): t for t in tags}.values())


def training_set(
    run: Run,
    derived: Derived,
    vocabulary: list[str],
    tag_images: np.ndarray,
    tagged_only: bool,
    seed: int,
) -> TrainingSet:
    # One task for all to share, or the graph would hold a copy of the vocabulary for each.
    shared, index, width = constant(vocabulary), derived.index, derived.width

    def partitions(most_rows: int) -> list[Delayed]:
        groups = _group_partitions(run, index, most_rows, tagged_only)
        return [task(_read_group, shared, group=group, seed=seed, width=width) for group in groups]

    images, row_bytes = index.count(tagged_only), index.layout.row_bytes
    return TrainingSet(partitions, images, width, tag_images, row_bytes)


def _group_partitions(
    run: Run, index: Index, most_rows: int, tagged_only: bool
) -> list[list[Partition]]:
    """A task's rows may span parts of the index. Smaller pieces then make the tasks even."""
    if most_rows <= PART_ROWS or run.request.partition_rows:
        return [[partition] for partition in run.partitions(index, most_rows, tagged_only)]
    groups: dict[int, list[Partition]] = {}
    before = 0
    for partition in index.partitions(PART_ROWS // 4, tagged_only):
        group = groups.setdefault((before + partition.rows // 2) // most_rows, [])
        if group and group[-1].part == partition.part:
            group[-1] = replace(group[-1], rows=group[-1].rows + partition.rows)
        else:
            group.append(partition)
        before += partition.rows
    return list(groups.values())


def _read_group(vocabulary: list[str], group: list[Partition], seed: int, width: int) -> Rows:
    def read(partition: Partition) -> Rows:
        table, (block,) = partition.read()
        features = block if isinstance(block, np.ndarray) else widen(block, width)
        tags = tag_matrix(table["tags"].to_pylist(), vocabulary)
        return Rows(features, tags, identities_of_images(table, seed))

    return join_rows(*map(read, group))


def hashes_of(partition: Partition) -> np.ndarray:
    """(2, images): of each file with its version, and of what is stored, which copies share."""
    table = partition.read_index()
    keys = np.frombuffer(b"".join(table["key"].to_pylist()), "<u8")[::2]
    block = read_block(partition.store, table, partition.layout.forms[0])
    if isinstance(block, Frames):
        starts, own = block.starts, identities(np.split(block.values, block.starts[1:-1]), 0)
    else:
        starts, own = (
            getattr(block, "indptr", np.arange(len(table) + 1)),
            identities_of_rows(block, 0),
        )
    return np.stack([keys, np.where(np.diff(starts) > 0, own, keys)])


def seen_images(index: Index, tagged_only: bool) -> Delayed | None:
    if index.count(tagged_only) > MOST_SEEN_IMAGES:
        return None
    partitions = index.partitions(rows_at_once(index.layout.row_bytes), tagged_only)
    return task(_sorted, *(task(hashes_of, partition=partition) for partition in partitions))


def _sorted(*hashes: np.ndarray) -> Arrays:
    return {"hashes": np.sort(np.hstack(hashes), axis=None)}
