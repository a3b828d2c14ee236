"""The feature cache's index: from a key to the row of a segment that holds its features.

A key is a hash of an image's place and version, of its bytes, or of its pixels. The index is a few
levels, each cut into shards by the keys' leading bits. A Bloom filter beside each shard answers for
nearly every key that is not there, so a new image costs no read of the index.
"""

import io
import logging
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import DamageError
from distlda.storage import files
from distlda.storage.tables import checksum_of, read_checked

log = logging.getLogger(__name__)

ENTRY = np.dtype([("key", "<u8", 2), ("content", "<u8"), ("segment", "<u8"), ("row", "<i4")])
ABSENT = -1  # the `row` of a key that was not found
SHARD_ENTRIES = 65_536
_FILTER_BITS_PER_KEY = 16


class Shard(NamedTuple):
    name: str
    entries: int


Level = tuple[Shard, ...]  # a power of two of them


def absent_entries(keys: np.ndarray) -> np.ndarray:
    entries = np.zeros(len(keys), ENTRY)
    entries["key"], entries["row"] = keys, ABSENT
    return entries


def entries_of(keys: np.ndarray, table: pa.Table) -> np.ndarray:
    """From the columns `content`, `segment` and `row`, where a null means absent."""
    entries, segments = absent_entries(keys), table["segment"].fill_null("0")
    names = pc.unique(segments)
    numbers = np.array([int(name, 16) for name in names.to_pylist()], np.uint64)
    entries["segment"] = numbers[pc.index_in(segments, names).to_numpy()]
    entries["content"] = table["content"].fill_null(0).to_numpy()
    entries["row"] = table["row"].fill_null(ABSENT).to_numpy()
    return entries


def columns_of(entries: np.ndarray) -> dict[str, pa.Array]:
    """The inverse of `entries_of`."""
    numbers, which = np.unique(entries["segment"], return_inverse=True)
    names = pa.array(list(map(segment_name, numbers)), pa.string()).take(which)
    absent = entries["row"] == ABSENT
    rows = pa.array(entries["row"].copy(), mask=absent)
    return {"content": pa.array(entries["content"].copy()), "segment": names, "row": rows}


def segment_name(number: int) -> str:
    return f"{number:016x}"


def shard_of(keys: np.ndarray, shards: int) -> np.ndarray:
    return ((keys[:, 0] >> np.uint64(32)).astype(np.int64) * shards) >> 32


def write_shard(store: str, entries: np.ndarray) -> Shard:
    entries = entries[np.unique(entries["key"][:, 0], return_index=True)[1]]
    stream = io.BytesIO()
    np.save(stream, entries)
    name = checksum_of(stream.getvalue())
    bits = np.zeros(_FILTER_BITS_PER_KEY * max(1, len(entries)), bool)
    bits[_filter_places(entries["key"], len(bits))] = True
    both = {"filter": np.packbits(bits, bitorder="little").tobytes(), "npy": stream.getvalue()}
    files.concurrently(lambda end: files.write(f"{store}/cache/{name}.{end}", both[end]), both)
    return Shard(name, len(entries))


def read_shard(store: str, name: str) -> np.ndarray:
    """Its entries, sorted by key. The index only saves work, so a lost shard counts as empty."""
    try:
        return np.load(io.BytesIO(read_checked(f"{store}/cache/{name}.npy")))
    except DamageError as error:
        log.warning("%s is %s, so some images may be encoded again.", *error.args[:2])
        return np.zeros(0, ENTRY)


@lru_cache(maxsize=48)
def _loaded_shard(store: str, name: str) -> tuple[np.ndarray, np.ndarray]:
    entries = read_shard(store, name)
    return entries, entries["key"][:, 0].copy()


@lru_cache(maxsize=1024)
def _loaded_filter(store: str, name: str) -> np.ndarray:
    try:
        data = files.read(f"{store}/cache/{name}.filter")
    except FileNotFoundError:
        data = b""
    return np.frombuffer(data or b"\xff", np.uint8)


def _filter_places(keys: np.ndarray, bits: int) -> np.ndarray:
    return np.ascontiguousarray(keys).view("<u4") % np.uint32(bits)


@dataclass(frozen=True)
class CacheIndex:
    store: str
    levels: Sequence[Level]

    def find(self, keys: np.ndarray) -> np.ndarray:
        """An `ENTRY` for each of the uint64 (n, 2) `keys`."""
        found = absent_entries(keys)
        for level in self.levels:
            asked = np.flatnonzero(found["row"] == ABSENT)
            shards = shard_of(keys[asked], len(level))
            order = np.argsort(shards, kind="stable")
            numbers, starts = np.unique(shards[order], return_index=True)
            for number, some in zip(numbers, np.split(asked[order], starts[1:]), strict=False):
                self._find_in(level[number].name, keys, some, found)
        return found

    def _find_in(self, name: str, keys: np.ndarray, asked: np.ndarray, found: np.ndarray) -> None:
        bits = _loaded_filter(self.store, name)
        places = _filter_places(keys[asked], 8 * len(bits))
        asked = asked[((bits[places >> 3] >> (places & 7)) & 1).all(axis=1)]
        if len(asked):
            entries, leading = _loaded_shard(self.store, name)
            if len(entries):
                nearest = entries.take(np.searchsorted(leading, keys[asked, 0]), mode="clip")
                matches = (nearest["key"] == keys[asked]).all(axis=1)
                found[asked[matches]] = nearest[matches]
