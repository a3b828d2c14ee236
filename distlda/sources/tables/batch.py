"""What every kind of feature table comes to."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from distlda.errors import DistldaError
from distlda.sources.reading import Reading
from distlda.sources.text import decode_text
from distlda.storage import files
from distlda.storage.blocks import Block
from distlda.storage.specs import BlockSpec

BATCH_ROWS = 4096


class Batch(NamedTuple):
    names: list[str]
    tags: list[list[str]]
    specs: list[BlockSpec]  # of counts: `words` are those of this batch's block
    blocks: list[Block]


def numbered_lines(url: str, reading: Reading) -> Iterator[tuple[int, str]]:
    text = decode_text(files.read(url), reading.encoding, url)
    lines = text.split("\n" if "\n" in text else "\r")
    return ((number, line.strip()) for number, line in enumerate(lines, 1))


def to_counts(columns: Sequence[Any], values: Sequence[Any], width: int) -> csr_array:
    """From each row's columns and values."""
    starts = np.cumsum([0, *map(len, columns)])
    entries = (np.concatenate(values).astype(np.float32), np.concatenate(columns).astype(np.int64))
    counts = csr_array((*entries, starts), (len(columns), max(1, width)))
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return counts


def check_values(values: np.ndarray, counts: bool) -> None:
    """Raises ValueError with the problem."""
    if not (np.abs(values) <= np.finfo(np.float32).max).all():
        raise ValueError("has a value that is missing, NaN or infinite")
    if counts and (values < 0).any():
        raise ValueError("has a negative count")


def bad_row(url: str, row: int, line: int | None, problem: object) -> DistldaError:
    where = f"row {row}" + (f" (line {line})" if line not in (None, row) else "")
    return DistldaError(f"{url}, {where}, {problem}. Correct it, or remove the row.")
