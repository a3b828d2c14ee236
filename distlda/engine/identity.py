"""Samples and folds come from a hash of each image's name, so the rows' order never matters."""

import hashlib
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import numpy as np
import pyarrow as pa


def identities(names: Iterable[Any], seed: int) -> np.ndarray:
    """`names` are bytes, or contiguous arrays."""
    salt = seed.to_bytes(8, "little")
    digests = (hashlib.blake2b(name, digest_size=8, salt=salt).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<u8")


def identities_of_images(index: pa.Table, seed: int) -> np.ndarray:
    return identities((name.encode() for name in index["image"].to_pylist()), seed)


def identities_of_rows(matrix: Any, seed: int) -> np.ndarray:
    """From the values of a dense or a CSR matrix."""
    if isinstance(matrix, np.ndarray):
        return identities(np.ascontiguousarray(matrix), seed)
    entries = np.column_stack([matrix.indices, matrix.data]).astype(np.float64)
    return identities((entries[a:b].tobytes() for a, b in pairwise(matrix.indptr)), seed)


def in_sample(identity: np.ndarray, share: float | np.ndarray) -> np.ndarray:
    return identity / 2.0**64 <= share
