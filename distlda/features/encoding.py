"""The task that finds or computes the features of one batch of images."""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import chain
from typing import TypeVar

import numpy as np
import pyarrow as pa
from dask.system import CPU_COUNT

from distlda.descriptors.encoder import load_encoders
from distlda.descriptors.pretrained.runtime import DEVICE_BATCH, is_cpu
from distlda.errors import DamageError, UnreachableError
from distlda.sources.decoder import BadImageError, decode_pixels
from distlda.sources.fetch import READ_AHEAD, READ_AHEAD_BYTES, fetch
from distlda.sources.listing import batches, to_entries
from distlda.storage import files
from distlda.storage.blocks import Block, Frames, join_blocks
from distlda.storage.cache_index import ABSENT, CacheIndex, absent_entries, columns_of
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.keys import key_of_data, key_words
from distlda.storage.receipts import Receipt, write_receipt
from distlda.storage.segments import read_blocks
from distlda.storage.tables import read_parquet

PROBED_IMAGES = 16
DECODER_BYTES = 120 * 2**20  # its process, with a photo of 24 million pixels
# ONNX Runtime keeps the graph's bytes, their parsed form, and weights laid out for the CPU.
GRAPH_COPIES = 3
Pixels = dict[tuple[int, int], np.ndarray]  # one picture, at each size that an encoder takes
T = TypeVar("T")
# A network holds the GIL for a few percent of its time, so this many threads can share a process.
MOST_NETWORK_THREADS = 8
# One for all of a process's tasks. It starts no thread until it is used.
_decoders = ThreadPoolExecutor(CPU_COUNT, "decoder")


def core_seconds(descriptor: SavedDescriptor, images: int, file_bytes: int) -> float:
    """Roughly, to run a network on each image and to decode its bytes."""
    return images * sum(0.04 if graph else 0.004 for graph in descriptor.graphs) + file_bytes / 50e6


def memory_bytes(descriptor: SavedDescriptor, images: int, mean_file_bytes: int) -> tuple[int, int]:
    """Roughly, what a worker holds for a batch of this many images, and for its encoders."""
    read = min(READ_AHEAD_BYTES, READ_AHEAD * mean_file_bytes) + 2 * mean_file_bytes
    # The features are stacked, put in order and saved, and each step copies them.
    features = 4 * images * descriptor.spec.layout.row_bytes
    return DECODER_BYTES + read + features, GRAPH_COPIES * descriptor.graph_bytes()


class _Outcomes:
    """What is known so far of each image of a batch."""

    def __init__(self, keys: np.ndarray) -> None:
        self.cached, self.lent = absent_entries(keys), absent_entries(keys)
        self.aliases = np.zeros((len(keys), 2, 2), np.uint64)
        self.causes, self.permanent = [""] * len(keys), np.zeros(len(keys), bool)
        self.encoded: dict[int, list[np.ndarray]] = {}

    def fail(self, row: int, cause: str, permanent: bool) -> None:
        self.causes[row], self.permanent[row] = cause, permanent


@dataclass(frozen=True)
class BatchEncoder:
    """Writes receipts into the store of `cache`. Features that `lender` has are copied from it."""

    descriptor: SavedDescriptor
    cache: CacheIndex
    lender: CacheIndex | None
    provider: str
    decode_timeout: float
    run: str = field(default_factory=files.new_name)

    @property
    def gains_from_processes(self) -> bool:
        """Threads start at once and share one copy of a network, in memory or on a device."""
        if not all(self.descriptor.graphs):
            return True
        return is_cpu(self.provider) and CPU_COUNT > MOST_NETWORK_THREADS

    def encode_batch(self, pending: str, start: int, size: int) -> tuple[str, int]:
        """Returns the receipt's name, and how many images went through the encoder."""
        todo = _read_todo(pending, self.run).slice(start, size)
        try:
            receipt, encoded = self._receipt(todo, self.lender)
        except DamageError:
            if self.lender is None:
                raise
            receipt, encoded = self._receipt(todo, None)  # The lender may just have been pruned.
        batch = f"{files.base_name(pending).removesuffix('.parquet')}-{start:06d}"
        return write_receipt(self.cache.store, batch, receipt), encoded

    def unknown_share(self, pending: str) -> float:
        """From a few of a part's images: the share that neither cache has."""
        caches = [cache for cache in (self.cache, self.lender) if cache and cache.levels]
        if not caches:
            return 1.0
        todo = _read_todo(pending, self.run)
        todo = todo.take(np.unique(np.linspace(0, len(todo) - 1, PROBED_IMAGES).astype(int)))
        read = (data if isinstance(data, bytes) else b"" for data in fetch(to_entries(todo)))
        keys = np.stack(list(map(key_of_data, read)))
        return float(np.all([c.find(keys)["row"] == ABSENT for c in caches], axis=0).mean())

    def _receipt(self, todo: pa.Table, lender: CacheIndex | None) -> tuple[Receipt, int]:
        keys = key_words(todo["key"])
        found = _Outcomes(keys)
        if lender is not None:
            found.lent = lender.find(keys)
        self._encode(self._unknown_pictures(todo, lender, found), found)

        layout, lent = self.descriptor.spec.layout, np.flatnonzero(found.lent["row"] != ABSENT)
        columns = zip(layout.forms, zip(*found.encoded.values(), strict=True), strict=False)
        pieces = [[Frames.of(c) if form == "frames" else np.stack(c) for form, c in columns]]
        if lender is not None and len(lent):
            places = pa.table(columns_of(found.lent[lent]))
            pieces.append(read_blocks(lender.store, places, layout.forms))
        rows = np.array([*found.encoded, *lent], int)
        blocks: list[Block] = [
            join_blocks(own)[np.argsort(rows)] for own in zip(*filter(None, pieces), strict=True)
        ]
        fresh, causes = np.isin(np.arange(len(keys)), rows), np.array(found.causes)
        found.cached["key"] = keys
        receipt = Receipt(found.cached, found.aliases, fresh, causes, found.permanent, blocks)
        return receipt, len(found.encoded)

    def _unknown_pictures(
        self, todo: pa.Table, lender: CacheIndex | None, found: _Outcomes
    ) -> Iterator[tuple[int, Pixels]]:
        """A moved or copied file is known by its bytes, and a re-keyworded one by its pixels."""
        sizes = sorted(
            {block.encoding.size for block in self.descriptor.spec.blocks if block.encoding}
        )

        def is_known(row: int, alias: int, key: np.ndarray) -> bool:
            found.aliases[row, alias] = key
            for cache, entries in ((self.cache, found.cached), (lender, found.lent)):
                if cache and cache.levels and (entry := cache.find(key[None])[0])["row"] != ABSENT:
                    entries[row] = entry
                    return True
            return False

        def decode(data: bytes) -> Pixels | BadImageError:
            try:
                return {size: decode_pixels(data, size, self.decode_timeout) for size in sizes}
            except BadImageError as error:
                return error

        read = _read(todo, np.flatnonzero(found.lent["row"] == ABSENT), found)
        unknown = ((row, data) for row, data in read if not is_known(row, 0, key_of_data(data)))
        decoded: Iterator[tuple[int, Pixels | BadImageError]]
        if is_cpu(self.provider):
            decoded = ((row, decode(data)) for row, data in unknown)
        else:
            decoded = _decode_ahead(decode, unknown)
        for row, pixels in decoded:
            if isinstance(pixels, BadImageError):
                found.fail(row, str(pixels), pixels.permanent)
            elif not is_known(row, 1, key_of_data(*pixels.values())):
                yield row, pixels

    def _encode(self, pictures: Iterator[tuple[int, Pixels]], found: _Outcomes) -> None:
        sizes = [block.encoding.size for block in self.descriptor.spec.blocks if block.encoding]
        for first in pictures:  # The encoders are loaded only once a picture needs them.
            encoders = load_encoders(self.descriptor, self.provider)
            at_once = max(encoder.batch_size for encoder in encoders)
            for some in batches(chain([first], pictures), at_once):
                columns = [
                    encode([pixels[size] for _, pixels in some])
                    for encode, size in zip(encoders, sizes, strict=True)
                ]
                for (row, _), *features in zip(some, *columns, strict=True):
                    if _is_finite(features):
                        found.encoded[row] = features
                    else:
                        found.fail(row, "the encoder gave a value that is not finite", False)


def _decode_ahead(
    decode: Callable[[bytes], T], read: Iterator[tuple[int, bytes]]
) -> Iterator[tuple[int, T]]:
    """In order. Every core decodes the next batch while a device encodes this one."""
    waiting: deque[tuple[int, int, Future[T]]] = deque()
    for row, data in read:
        waiting.append((row, len(data), _decoders.submit(decode, data)))
        while len(waiting) > DEVICE_BATCH or sum(size for _, size, _ in waiting) > READ_AHEAD_BYTES:
            oldest, _, future = waiting.popleft()
            yield oldest, future.result()
    yield from ((row, future.result()) for row, _, future in waiting)


def _is_finite(features: Sequence[np.ndarray]) -> bool:
    return all(np.isfinite(values).all() for values in features if values.dtype.kind == "f")


@lru_cache(maxsize=1)
def _read_todo(pending: str, run: str) -> pa.Table:
    """A worker's next batch is mostly of the same part. Another `run` writes the file anew."""
    table = read_parquet(pending)
    return table.filter(table["todo"])


def _read(todo: pa.Table, rows: np.ndarray, found: _Outcomes) -> Iterator[tuple[int, bytes]]:
    """The bytes of those of these rows that can be read."""
    unanswered = 0
    for row, data in zip(rows.tolist(), fetch(to_entries(todo.take(rows))), strict=True):
        unanswered = unanswered + 1 if isinstance(data, UnreachableError) else 0
        if not isinstance(data, Exception):
            yield row, data
        elif unanswered > READ_AHEAD:
            # So many in a row are an outage, and waiting out each image's retries would take days.
            raise data
        else:
            cause = "no such file" if isinstance(data, FileNotFoundError) else str(data)
            found.fail(row, f"cannot be read: {cause}", permanent=False)
