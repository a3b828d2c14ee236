"""Cutting a long list of names into parts, so that a small change to the list alters few parts."""

import numpy as np
import pyarrow as pa
import xxhash

SHORTEST_PART, LONGEST_PART = 8192, 24_576


def hash_names(names: pa.Array | pa.ChunkedArray) -> np.ndarray:
    """uint64, for text or bytes. Equal names have equal hashes in every process and release."""
    as_bytes = names.cast(pa.large_binary()).to_pylist()
    return np.fromiter(map(xxhash.xxh3_64_intdigest, as_bytes), np.uint64, len(as_bytes))


def cut_points(names: pa.Array | pa.ChunkedArray) -> list[int]:
    """Where each part ends. The last is `len(names)`.

    A part ends after the name with the lowest hash among those that give it an allowed length. So
    the cuts depend on the names nearby, and not on positions, which any deletion would shift.
    To cut a stream, keep the last part back and put it before the rows that follow.
    """
    ends = [0]
    hashes = hash_names(names) if len(names) > LONGEST_PART else None
    while hashes is not None and len(names) - ends[-1] > LONGEST_PART:
        first = ends[-1] + SHORTEST_PART
        ends.append(first + int(hashes[first - 1 : ends[-1] + LONGEST_PART].argmin()))
    return [*ends[1:], len(names)]
