"""Tags that come as text in many files, and that one separator must split in all of them.

A scan keeps each text as it is, in the column `text`, and counts the marks. The separator is
chosen once all scans are done.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import UnclearTagsError
from distlda.sources.listing import Entry, to_table
from distlda.sources.pieces import IMAGES, Found
from distlda.sources.reading import Reading
from distlda.sources.separators import check_spaces, choose_separator, count_separators
from distlda.sources.slices import Slice, read_slice
from distlda.sources.tags import TAG_LISTS, split_cells, split_column

SAMPLED_SLICES = 8


def check_text(text: str, reading: Reading) -> None:
    """Raise UnclearTagsError for a printed list or JSON that is broken."""
    if text.lstrip().startswith(("[", "{")):
        split_cells([text], reading.tag_separator or "lines", reading.min_confidence)


def options_of_scan(reading: Reading) -> tuple[Any, ...]:
    """Those on which a shard's scan depends. Only the separator "none" changes what is broken."""
    is_whole = reading.tag_separator == "none"
    return reading.tags_column, reading.encoding, reading.min_confidence, is_whole


def with_cells(entries: Sequence[Entry], cells: Sequence[Any], reading: Reading) -> Found:
    """A shard's images with their tags. A cell is text, a list, or the error of reading it."""
    lists, texts, problems = [], [], []
    for entry, cell in zip(entries, cells, strict=True):
        try:
            if isinstance(cell, Exception):
                raise UnclearTagsError(cell)
            if isinstance(cell, str):
                check_text(cell, reading)
                own, text = [], cell.encode(errors="ignore").decode()
            else:
                own, text = split_cells([cell], None, reading.min_confidence)[0], None
        except UnclearTagsError as error:
            own, text = [], None
            problems.append(f"The tags of {entry.url}, {entry.member}, cannot be read: {error}")
        lists.append(own)
        texts.append(text)
    column = pa.array(texts, pa.string())
    table = to_table(entries).set_column(1, "tags", pa.array(lists, TAG_LISTS))
    marks = count_separators(column.drop_null())
    return Found({IMAGES: table.append_column("text", column)}, marks=marks, problems=problems[:1])


def settle_separator(
    marks: Counter[str], slices: Sequence[Slice], reading: Reading, where: str
) -> str:
    """The separator for the texts in these slices. Raises UnclearTagsError if it is in doubt."""
    if reading.tag_separator or not slices:
        return reading.tag_separator or "lines"
    separator = choose_separator(marks, where)
    some = slices[:: math.ceil(len(slices) / SAMPLED_SLICES)]
    texts = pa.concat_tables(map(read_slice, some))["text"].combine_chunks().drop_null()
    has_lines = pc.any(pc.match_substring(pc.utf8_trim_whitespace(texts), "\n")).as_py()
    if separator or not has_lines:
        check_spaces(texts, where, separator)
    return separator or "lines"


def split_at(separator: str) -> str:
    """For the log."""
    words = {"space": "spaces", "none": "line ends", "lines": "line ends"}
    return f"split at {words.get(separator, repr(separator))}"


def split_texts(table: pa.Table, separator: str, min_confidence: float | None) -> pa.Table:
    """Give the rows that have a `text` its tags."""
    split = split_column(table["text"].fill_null(""), separator, min_confidence)
    return table.set_column(1, "tags", pc.if_else(table["text"].is_valid(), split, table["tags"]))
