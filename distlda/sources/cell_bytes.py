"""Quick looks at the bytes of an Arrow column of text, which spare a look at each cell."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.sources.tag_syntax import PRINTED

Column = Any  # an Arrow array, whole or in chunks


def bytes_of(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of all the cells, and where each cell starts among them."""
    texts = texts.cast(pa.string())
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return np.zeros(0, np.uint8), np.zeros(len(texts), np.int32)
    edges = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return np.frombuffer(data, np.uint8)[edges[0] : edges[-1]], edges[:-1] - edges[0]


def _has_any(data: np.ndarray, wanted: bytes) -> bool:
    return any(map(data.tobytes().__contains__, wanted))


def find_printed(texts: pa.Array) -> np.ndarray | None:
    """Which cells are lists or objects that a program printed. None if there are none."""
    data, starts = bytes_of(texts)
    if not _has_any(data, b"[{("):
        return None
    # Matching a pattern is slow, and few cells start with a bracket, a space, c( or set(.
    first, second, fourth = (data.take(starts + step, mode="clip") for step in (0, 1, 3))
    if not (
        _has_any(first, b"[{( \t") or ord("(") in second or ord("(") in fourth[first == ord("s")]
    ):
        return None
    matches = pc.match_substring_regex(texts, PRINTED).fill_null(False)
    return matches.to_numpy(zero_copy_only=False) if matches.true_count else None


def is_plainly_clean(tags: pa.Array) -> bool:
    """Whether all are ASCII words with single spaces between, which a look at the bytes shows."""
    data, starts = bytes_of(tags)
    if tags.null_count or not len(data) or data.min() < ord(" ") or data.max() > ord("~"):
        return False
    if starts[-1] == len(data) or (starts[1:] == starts[:-1]).any() or _has_any(data, b"()[]{}"):
        return False
    spaces = np.flatnonzero(data == ord(" ")).astype(np.int32)
    if not len(spaces):
        return True
    edges = np.append(starts, np.int32(len(data)))
    after = np.searchsorted(edges, spaces, "right")
    is_at_an_end = (edges[after] == spaces + 1) | (edges[after - 1] == spaces)
    return not (is_at_an_end.any() or (np.diff(spaces) == 1).any())
