"""Hashes of a model's training images, by which `evaluate` knows them again."""

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from distlda.engine.identity import identities, identities_of_rows
from distlda.engine.tasks import task
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Frames
from distlda.storage.keys import key_words
from distlda.storage.segments import read_block
from distlda.storage.snapshots import Partition, StoredRows, rows_at_once

SEEN = "seen"  # the model's group that holds them
SEEN_DIMENSIONS = {"hashes": ("hash",)}
MOST_SEEN_IMAGES = 5_000_000


def hashes_of(partition: Partition, table: pa.Table) -> np.ndarray:
    """(2, images): of each file with its version, and of what is stored, which copies share."""
    keys = key_words(table["key"])[:, 0]
    block = read_block(partition.store, table, partition.layout.forms[0])
    if isinstance(block, Frames):
        starts, own = block.starts, identities(np.split(block.values, block.starts[1:-1]), 0)
    else:
        starts = getattr(block, "indptr", np.arange(len(table) + 1))
        own = identities_of_rows(block, 0)
    return np.stack([keys, np.where(np.diff(starts) > 0, own, keys)])


def seen_images(rows: StoredRows, tagged_only: bool) -> Delayed | None:
    if rows.count(tagged_only) > MOST_SEEN_IMAGES:
        return None
    partitions = rows.partitions(rows_at_once(rows.layout.row_bytes), tagged_only)
    return task(_sorted, *(task(_hashes, partition=partition) for partition in partitions))


def _hashes(partition: Partition) -> np.ndarray:
    return hashes_of(partition, partition.read_rows())


def _sorted(*hashes: np.ndarray) -> Arrays:
    # One zero, so that a model of no tagged image still has a hash to compare with.
    return {"hashes": np.sort(np.hstack(hashes or [np.zeros((1, 1), np.uint64)]), axis=None)}
