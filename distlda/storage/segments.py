"""Segments: immutable Zarr groups of features, each written whole by one task."""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from distlda.storage import files
from distlda.storage.arrays import read_array, write_group
from distlda.storage.blocks import Block, Form, Frames, join_blocks, spans

KEY = pa.binary(16)
# By the number of dimensions: vectors, or the pixels of a descriptor that is fitted later.
DIMENSIONS = {2: ("image", "feature"), 4: ("image", "y", "x", "colour")}


class Failure(NamedTuple):
    key: bytes
    cause: str
    permanent: bool  # the same bytes would fail again


class Receipt(NamedTuple):
    """What one batch of images came to. Once written, it saves that work from a killed run."""

    segment: str
    keys: list[bytes]  # in row order
    failures: list[Failure]


def make_keys(texts: Iterable[str]) -> pa.Array:
    digests = (hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts)
    return pa.array(digests, KEY)


def short_name(*texts: str) -> str:
    """A file name that stands for these."""
    return make_keys(["\0".join(texts)])[0].as_py().hex()


def write_segment(store: str, *blocks: Block) -> str:
    arrays, dimensions = {}, {}
    for number, block in enumerate(blocks):
        suffix = block_suffix(number)
        for name, (values, names) in _arrays_of(block).items():
            arrays[name + suffix] = values
            dimensions[name + suffix] = tuple(n if n == "image" else n + suffix for n in names)
    # A new name each time: Dask may run a task twice, and the two must not mix their chunks.
    segment = files.new_name()
    write_group(f"{store}/segments/{segment}", arrays, dimensions)
    return segment


def write_batch(
    store: str, keys: list[bytes], blocks: Sequence[Block], failures: list[Failure]
) -> Receipt:
    segment = write_segment(store, *blocks) if keys else files.new_name()
    record = {
        "keys": [key.hex() for key in keys],
        "failures": [[key.hex(), cause, permanent] for key, cause, permanent in failures],
    }
    files.write_json(f"{store}/receipts/{segment}.json", record)
    return Receipt(segment, keys, failures)


def read_receipt(store: str, segment: str) -> Receipt:
    record: dict[str, Any] = files.read_json(f"{store}/receipts/{segment}.json")
    failures = [Failure(bytes.fromhex(key), *rest) for key, *rest in record["failures"]]
    return Receipt(segment, [bytes.fromhex(key) for key in record["keys"]], failures)


def read_blocks(store: str, places: pa.Table, forms: Sequence[Form]) -> list[Block]:
    return [read_block(store, places, form, number) for number, form in enumerate(forms)]


def read_block(store: str, places: pa.Table, form: Form = "dense", number: int = 0) -> Block:
    """One block of each (`segment`, `row`) of a table that is not empty, in its order."""
    return _gather(store, places, partial(_read_rows, block_suffix(number), form))


def read_lengths(store: str, places: pa.Table, number: int) -> np.ndarray:
    """How many entries or frames each of these rows has."""

    def read(segment: str, rows: np.ndarray) -> np.ndarray:
        return np.diff(read_array(f"{segment}/ends{block_suffix(number)}"), prepend=0)[rows]

    return _gather(store, places, read)


def _gather(store: str, places: pa.Table, read_rows: Callable[[str, np.ndarray], Block]) -> Block:
    rows = places["row"].to_numpy()
    segments = pc.dictionary_encode(places["segment"].combine_chunks())
    codes = segments.indices.to_numpy()
    groups = [np.flatnonzero(codes == code) for code in range(len(segments.dictionary))]

    def read(code: int) -> Block:
        segment = f"{store}/segments/{segments.dictionary[code].as_py()}"
        return read_rows(segment, rows[groups[code]])

    block = join_blocks(files.concurrently(read, range(len(groups))))
    return block if (np.diff(codes) >= 0).all() else block[np.argsort(np.concatenate(groups))]


def block_suffix(number: int) -> str:
    return f"_{number}" if number else ""


def _arrays_of(block: Block) -> dict[str, tuple[np.ndarray, tuple[str, ...]]]:
    if isinstance(block, np.ndarray):
        return {"features": (block, DIMENSIONS[block.ndim])}
    if isinstance(block, Frames):
        return {
            "ends": (block.starts[1:], ("image",)),
            "frames": (block.values, ("frame", "feature")),
        }
    return {
        "ends": (block.indptr[1:].astype(np.int64), ("image",)),
        "codewords": (block.indices.astype(np.int32), ("entry",)),
        "counts": (block.data.astype(np.float32), ("entry",)),
    }


def _read_rows(suffix: str, form: Form, segment: str, rows: np.ndarray) -> Block:
    if form == "dense":
        return read_array(f"{segment}/features{suffix}", rows)
    edges = np.concatenate([[0], read_array(f"{segment}/ends{suffix}")])
    starts, places = spans(edges[rows], edges[rows + 1])
    if form == "frames":
        return Frames(starts, read_array(f"{segment}/frames{suffix}", places))
    words, counts = (read_array(f"{segment}/{n}{suffix}", places) for n in ("codewords", "counts"))
    return csr_array((counts, words, starts), (len(rows), words.max(initial=0) + 1))
