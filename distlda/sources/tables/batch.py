"""What every kind of feature table comes to."""

import hashlib
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from distlda.errors import BadRowError, DistldaError
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tags import TAG_LISTS
from distlda.sources.text import decode_text
from distlda.sources.walk import find_file
from distlda.storage import files
from distlda.storage.blocks import Block
from distlda.storage.specs import BlockSpec

log = logging.getLogger(__name__)

BATCH_ROWS = 4096
PIECE_ROWS = 250_000
PIECE_BYTES = 256 * 2**20
# The squares of a hundred million such values still add up to a float32.
MAX_FEATURE = 1e15
_TEXT_OPTIONS = (
    *("encoding", "features", "image_column", "tags_column"),
    *("tag_separator", "yes_no_columns", "min_confidence"),
)


class Batch(NamedTuple):
    names: pa.Array  # of strings
    tags: pa.Array  # of lists of strings
    specs: list[BlockSpec]  # of counts: `words` are those of this batch's block
    blocks: list[Block]


@dataclass(frozen=True)
class TablePiece:
    """Rows of a feature table that one task reads. It is small, and may be read again and again."""

    url: str
    rows: int  # an estimate, for a text file
    version: str  # changes whenever the batches could
    batches: Callable[[], Iterator[Batch]]


def make_version(*inputs: object) -> str:
    """From everything that a piece's batches depend on."""
    return hashlib.sha256(repr(inputs).encode(errors="backslashreplace")).hexdigest()[:32]


def whole_file(
    url: str,
    beside: Sequence[str | None],
    reading: Reading,
    read: Callable[[], Iterator[Batch]],
    use: TagUse = "needed",
) -> TablePiece:
    """The one piece of a text file, whose reader also opens the files `beside` it."""
    found = [find_file(each) for each in (url, *beside) if each]
    options = [getattr(reading, name) for name in _TEXT_OPTIONS]
    return TablePiece(
        url, found[0].size // 1000 + 1, make_version(found, options, use == "unused"), read
    )


def to_batch(names: list[str], tags: list[list[str]], spec: BlockSpec, block: Block) -> Batch:
    return Batch(pa.array(names, pa.string()), pa.array(tags, TAG_LISTS), [spec], [block])


def numbered_lines(url: str, reading: Reading) -> Iterator[tuple[int, str]]:
    text = decode_text(files.read(url), reading.encoding, url)
    lines = text.split("\n" if "\n" in text else "\r")
    return ((number, line.strip()) for number, line in enumerate(lines, 1))


def first_file(*urls: str) -> str | None:
    return next((url for url in urls if files.is_file(url)), None)


def read_tag_lines(url: str, rows: int, reading: Reading) -> list[str]:
    """A file with the tags of each of a table's rows on a line."""
    cells = [line for _, line in numbered_lines(url, reading)]
    if len(cells) < rows or any(cells[rows:]):
        raise DistldaError(f"{url} must have one line for each of the {rows:,} rows.")
    return cells[:rows]


def log_reading(url: str, features: str, tags: str, use: TagUse) -> None:
    also = "" if use == "unused" else f" Tags come from {tags}."
    log.info("The features of %s are %s.%s", files.base_name(url), features, also)


def to_counts(columns: Sequence[Any], values: Sequence[Any], width: int) -> csr_array:
    """From each row's columns and values."""
    starts = np.cumsum([0, *map(len, columns)])
    entries = (np.concatenate(values).astype(np.float32), np.concatenate(columns).astype(np.int64))
    counts = csr_array((*entries, starts), (len(columns), max(1, width)))
    counts.sum_duplicates()
    counts.eliminate_zeros()
    return counts


def check_values(values: np.ndarray, counts: bool) -> None:
    """Raises BadRowError with the place of the first bad value, and its problem."""
    least = 0 if counts else -MAX_FEATURE
    if not len(values) or (least <= float(values.min()) and float(values.max()) <= MAX_FEATURE):
        return
    values = values.astype(np.float64)
    at = int((~((least <= values) & (values <= MAX_FEATURE))).argmax())
    if not np.isfinite(values[at]):
        raise BadRowError(at, "has a value that is missing, no number, NaN or infinite")
    if abs(values[at]) > MAX_FEATURE:
        raise BadRowError(at, f"has the value {values[at]:.3g}, past the limit of {MAX_FEATURE:g}")
    raise BadRowError(at, "has a negative count")


def bad_row(url: str, row: int, line: int | None, problem: object) -> DistldaError:
    where = f"row {row}" + (f" (line {line})" if line not in (None, row) else "")
    return DistldaError(f"{url}, {where}, {problem}. Correct it, or remove the row.")
