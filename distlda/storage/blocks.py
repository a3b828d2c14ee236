"""The forms that features take. An item has a block for each joined descriptor or column."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

Form = Literal["dense", "counts", "frames"]
# Of an item in a block of counts, for sizing tasks.
TYPICAL_ENTRIES = 256


class Layout(NamedTuple):
    forms: tuple[Form, ...]
    row_bytes: int  # of a typical item


@dataclass(frozen=True)
class Frames:
    """Local features, of which each item has any number."""

    starts: np.ndarray  # int64 (items + 1,)
    values: np.ndarray  # (frames, width)

    @classmethod
    def of(cls, items: Sequence[np.ndarray]) -> "Frames":
        return cls(np.cumsum([0, *map(len, items)]), np.concatenate(items))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.starts) - 1, self.values.shape[1]

    def __getitem__(self, rows: np.ndarray) -> "Frames":
        starts, places = spans(self.starts[:-1][rows], self.starts[1:][rows])
        return Frames(starts, self.values[places])


Block = Any  # an array (dense), a csr_array (counts) or Frames, with a row for each item


def spans(first: np.ndarray, stop: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For runs of places: where each starts once they are joined, and all their places."""
    starts = np.concatenate([[0], np.cumsum(stop - first)])
    return starts, np.arange(starts[-1]) + np.repeat(first - starts[:-1], stop - first)


def join_blocks(pieces: Sequence[Block]) -> Block:
    """The rows of all the pieces, in order."""
    if len(pieces) == 1:
        return pieces[0]
    if isinstance(pieces[0], np.ndarray):
        return np.concatenate(pieces)
    if isinstance(pieces[0], Frames):
        lengths = np.concatenate([[0], *(np.diff(piece.starts) for piece in pieces)])
        return Frames(np.cumsum(lengths), np.concatenate([piece.values for piece in pieces]))
    width = max(piece.shape[1] for piece in pieces)
    return scipy.sparse.vstack([widen(piece, width) for piece in pieces], format="csr")


def as_dense(block: Block) -> np.ndarray:
    return block.toarray() if scipy.sparse.issparse(block) else block


def widen(counts: csr_array, width: int) -> csr_array:
    return csr_array((counts.data, counts.indices, counts.indptr), (counts.shape[0], width))
