"""Ranking stored features by their cosine with a sentence or with a picture."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from distlda.descriptors.encoder import load_encoders
from distlda.descriptors.text import embed_texts
from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.errors import DistldaError
from distlda.features.in_memory import encode_images
from distlda.features.vectors import lengths_of, read_vectors, vector_blocks
from distlda.storage import files
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.snapshots import Partition, StoredRows, rows_at_once
from distlda.storage.specs import DescriptorSpec

Found = dict[str, Any]  # an `image` and its `score`
_COLUMNS = ["image", "segment", "row"]


def search_text(
    engine: Engine,
    rows: StoredRows,
    spec: DescriptorSpec,
    text: str,
    weights: str | None,
    count: int,
) -> list[Found]:
    vectors = embed_texts(spec, [text], weights)
    if vectors is None:
        raise DistldaError(
            f"The descriptor {spec.name} cannot be compared with text. The default one can."
        )
    blocks = vector_blocks(spec)
    ends = np.cumsum([spec.blocks[at].shape[0] for at in blocks])  # type: ignore[union-attr]
    return _search(engine, rows, blocks, np.split(vectors[0], ends[:-1]), count, by_length=False)


def search_like(
    engine: Engine, rows: StoredRows, descriptor: SavedDescriptor, like: str, count: int
) -> list[Found]:
    """`like` is an image's file, or else its name among `rows`."""
    spec, blocks = descriptor.spec, vector_blocks(descriptor.spec)
    if not spec.is_table and files.is_file(files.to_url(like)):
        encoded = encode_images(spec, load_encoders(descriptor), [(0, like)])
        vectors = [encoded[at].astype(np.float32) for at in blocks]
    else:
        vectors = _stored_vectors(engine, rows, like, blocks)
    query = [own[0] / (lengths_of(own) * len(blocks)) for own in vectors]
    return _search(engine, rows, blocks, query, count, by_length=True)


def _stored_vectors(
    engine: Engine, rows: StoredRows, name: str, blocks: list[int]
) -> list[np.ndarray]:
    parts = (part for part in rows.parts if part.first <= name <= part.last)
    for _, table in engine.stream(
        task(part.read, store=rows.store, columns=_COLUMNS) for part in parts
    ):
        if (at := pc.index(table["image"], name).as_py()) >= 0:
            return read_vectors(rows.store, table.slice(at, 1), blocks)
    raise DistldaError(f"{name} is neither an image's file nor a name in the result.")


def _search(
    engine: Engine,
    rows: StoredRows,
    blocks: list[int],
    query: list[np.ndarray],
    count: int,
    by_length: bool,
) -> list[Found]:
    options = {"blocks": blocks, "query": query, "count": count, "by_length": by_length}
    partitions = rows.partitions(rows_at_once(rows.layout.row_bytes))
    return best_of(engine, (task(_nearest, partition=p, **options) for p in partitions), count)


def _nearest(
    partition: Partition, blocks: list[int], query: list[np.ndarray], count: int, by_length: bool
) -> list[Found]:
    table = partition.read_rows(_COLUMNS)
    scores = np.zeros(len(table), np.float32)
    for vectors, own in zip(read_vectors(partition.store, table, blocks), query, strict=True):
        scores += vectors @ own / (lengths_of(vectors) if by_length else 1)
    return [
        {"image": table["image"][at].as_py(), "score": as_score(scores[at])}
        for at in best_rows(table["image"], scores, count)
    ]


def best_rows(names: pa.ChunkedArray, scores: np.ndarray, count: int) -> list[int]:
    """Of equal scores the first name wins, so that partitions change no ranking."""
    place = max(0, len(scores) - count)
    rows = np.flatnonzero(scores >= np.partition(scores, place)[place])
    table = pa.table({"score": scores[rows], "image": names.take(rows)})
    order = pc.sort_indices(table, [("score", "descending"), ("image", "ascending")])
    return rows[order.to_numpy()[:count]].tolist()


def as_score(value: Any) -> float:
    """Through text, so that a float32 is not padded with digits that mean nothing."""
    return float(str(np.float32(value)))


def best_of(engine: Engine, tasks: Iterable[Delayed], count: int) -> list[Found]:
    best: list[Found] = []
    for _, found in engine.stream(tasks):
        best = sorted([*best, *found], key=lambda one: (-one["score"], one["image"]))[:count]
    return best
