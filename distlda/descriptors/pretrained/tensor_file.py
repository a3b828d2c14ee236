"""Reading a safetensors file piece by piece, so that only what is needed is downloaded."""

import json
from collections.abc import Callable, Sequence

import numpy as np

Span = tuple[int, int]  # of bytes: the first, and the one after the last
ReadSpans = Callable[[Sequence[Span]], Sequence[bytes | np.ndarray]]
_TYPES = {"F16": "<f2", "F32": "<f4", "F64": "<f8"}
_MOST_HEADER_BYTES = 100_000_000  # the format's own limit
# A table's rows are read in runs. That takes few requests, and the hub does not learn which words
# a user's tags hold.
ROWS_AT_ONCE = 256


class TensorFile:
    """Gives float32. Raises KeyError or ValueError if the file is not what was expected."""

    def __init__(self, read: ReadSpans) -> None:
        self._read = read
        length = int.from_bytes(bytes(read([(0, 8)])[0]), "little")
        if length > _MOST_HEADER_BYTES:
            raise ValueError("it is not a safetensors file")
        self._start = 8 + length
        self._entries = json.loads(bytes(read([(8, self._start)])[0]))

    def __contains__(self, name: str) -> bool:
        return name in self._entries

    def tensors(self, wanted: Callable[[str], bool]) -> dict[str, np.ndarray]:
        names = [name for name in self._entries if name != "__metadata__" and wanted(name)]
        pieces = self._read([self._span(name) for name in names])
        return {
            name: self._decode(name, piece).reshape(self._entries[name]["shape"])
            for name, piece in zip(names, pieces, strict=True)
        }

    def rows(self, name: str, rows: np.ndarray) -> np.ndarray:
        """Some rows of a table, which must be in rising order."""
        (start, stop), (count, width) = self._span(name), self._entries[name]["shape"]
        if rows[-1] >= count:
            raise ValueError(f"{name} has no row {rows[-1]}")
        step = ROWS_AT_ONCE * (stop - start) // count
        runs, firsts = np.unique(rows // ROWS_AT_ONCE, return_index=True)
        spans = [(start + r * step, min(stop, start + (r + 1) * step)) for r in runs.tolist()]
        within = np.split(rows % ROWS_AT_ONCE, firsts[1:])
        pieces = (self._decode(name, piece).reshape(-1, width) for piece in self._read(spans))
        return np.vstack([piece[own] for piece, own in zip(pieces, within, strict=True)])

    def _span(self, name: str) -> Span:
        start, stop = self._entries[name]["data_offsets"]
        return self._start + start, self._start + stop

    def _decode(self, name: str, piece: bytes | np.ndarray) -> np.ndarray:
        kind = self._entries[name]["dtype"]
        if kind not in _TYPES:
            raise ValueError(f"{name} holds {kind}, not float32 or float16")
        return np.frombuffer(piece, _TYPES[kind]).astype(np.float32, copy=False)
