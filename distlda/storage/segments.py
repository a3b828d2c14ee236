"""Segments: immutable Zarr groups of features, each written whole by one task."""

import hashlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.storage import files
from distlda.storage.arrays import read_array, write_group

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


def write_segment(store: str, features: np.ndarray) -> str:
    # A new name each time: Dask may run a task twice, and the two must not mix their chunks.
    name = files.new_name()
    write_group(
        f"{store}/segments/{name}", {"features": features}, {"features": DIMENSIONS[features.ndim]}
    )
    return name


def write_batch(
    store: str, keys: list[bytes], features: Sequence[np.ndarray], failures: list[Failure]
) -> Receipt:
    segment = write_segment(store, np.stack(features)) if keys else files.new_name()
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


def read_features(store: str, places: pa.Table) -> np.ndarray:
    """The features at each (`segment`, `row`) of a table that is not empty, in its order."""
    rows = places["row"].to_numpy()
    segments = pc.dictionary_encode(places["segment"].combine_chunks())
    codes = segments.indices.to_numpy()
    groups = [np.flatnonzero(codes == code) for code in range(len(segments.dictionary))]

    def read(code: int) -> np.ndarray:
        name = segments.dictionary[code].as_py()
        return read_array(f"{store}/segments/{name}/features", rows[groups[code]])

    pieces = files.concurrently(read, range(len(groups)))
    if len(pieces) == 1:
        return pieces[0]
    features = np.empty((len(rows), *pieces[0].shape[1:]), pieces[0].dtype)
    for group, piece in zip(groups, pieces, strict=True):
        features[group] = piece
    return features
