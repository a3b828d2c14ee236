"""Hashes that stand for an image's place, its version or its content."""

import hashlib
from collections.abc import Iterable, Sequence
from itertools import pairwise

import numpy as np
import pyarrow as pa
import xxhash

from distlda.storage.blocks import Block, Frames

KEY = pa.binary(16)


def make_keys(texts: Iterable[str]) -> pa.Array:
    digests = (hashlib.blake2b(text.encode(), digest_size=16).digest() for text in texts)
    return pa.array(digests, KEY)


def short_name(*texts: str) -> str:
    """A file name that stands for these."""
    return hashlib.blake2b("\0".join(texts).encode(), digest_size=16).hexdigest()


def key_words(keys: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """A column of keys, which has no nulls, as uint64 (keys, 2)."""
    if len(keys) == 0:
        return np.zeros((0, 2), "<u8")
    whole = keys.combine_chunks() if isinstance(keys, pa.ChunkedArray) else keys
    return np.frombuffer(whole.buffers()[1], "<u8", 2 * len(whole), 16 * whole.offset).reshape(
        -1, 2
    )


def key_column(words: np.ndarray) -> pa.Array:
    data = pa.py_buffer(np.ascontiguousarray(words, "<u8"))
    return pa.Array.from_buffers(KEY, len(words), [None, data])


def key_of_data(*pieces: bytes | np.ndarray) -> np.ndarray:
    """uint64 (2,), for a file's bytes or for contiguous pixels."""
    digest = xxhash.xxh3_128()
    for piece in pieces:
        digest.update(piece)  # type: ignore[arg-type]
    return np.frombuffer(digest.digest(), "<u8")


def content_hashes(blocks: Sequence[Block]) -> np.ndarray:
    """uint64 for each row, equal wherever the features are."""
    total = np.zeros(blocks[0].shape[0], np.uint64)
    for block in blocks:
        if isinstance(block, np.ndarray):
            starts, values = np.arange(len(block) + 1), block
        elif isinstance(block, Frames):
            starts, values = block.starts, block.values
        else:
            counts = block.data.astype(np.float32).view(np.int32)
            starts, values = block.indptr, np.column_stack([block.indices.astype(np.int32), counts])
        data = np.ascontiguousarray(values).ravel().view(np.uint8).data
        edges = (starts.astype(np.int64) * values[:1].nbytes).tolist()
        own = (xxhash.xxh3_64_intdigest(data[a:b]) for a, b in pairwise(edges))
        total = total * np.uint64(0x9E3779B97F4A7C15) + np.fromiter(own, np.uint64, len(total))
    return total
