"""Embeddings as a NumPy array, or as plain columns of numbers in a CSV file."""

import codecs
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from posixpath import splitext
from tokenize import TokenError
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib import format as npy

from distlda.errors import DistldaError
from distlda.sources.delimited import (
    HEAD_BYTES,
    Header,
    find_header,
    find_tags_column,
    has_column,
    parse_delimited,
    to_utf8,
)
from distlda.sources.parquet_files import open_parquet
from distlda.sources.reading import Reading, TagUse
from distlda.sources.records import read_json_lines
from distlda.sources.tables.batch import (
    BATCH_ROWS,
    Batch,
    TablePiece,
    first_file,
    log_reading,
    read_tag_lines,
    whole_file,
)
from distlda.sources.tables.columns import MIN_NUMBERED, Feature
from distlda.sources.tables.rows import NAME_COLUMNS, RowRules, find_row_rules, to_batches
from distlda.sources.tag_syntax import to_number
from distlda.sources.text import decode_text
from distlda.storage import files
from distlda.storage.files import suffix_of

_BESIDE_AN_ARRAY = (".csv", ".tsv", ".jsonl", ".parquet", ".tags")
_PEEKED_ROWS = 200


class Peek(NamedTuple):
    header: Header
    rows: pa.Table  # the first few, as text, or as nulls of a type of number


def peek_delimited(url: str, reading: Reading) -> Peek | None:
    """None if the file's start is no table. The reader of manifests then says why."""
    head = files.read(url, 0, HEAD_BYTES)
    try:
        text = codecs.getincrementaldecoder(reading.encoding)().decode(head).replace("\0", "")
    except UnicodeError:
        return None
    if (header := _find_header(text, reading)) is None:
        return None
    lines = text.splitlines(keepends=True)[: None if len(head) < HEAD_BYTES else -1]
    try:
        start = "".join(lines[: header.line + _PEEKED_ROWS]).encode(errors="replace")
        return Peek(header, _typed(parse_delimited(start, url, reading, header)))
    except DistldaError:
        return None


def _find_header(text: str, reading: Reading) -> Header | None:
    """The first line with a column that we know, or else with several, or else with any."""
    known = (reading.image_column, reading.tags_column, *NAME_COLUMNS)
    return (
        find_header(text, lambda names: any(has_column(names, name) for name in known))
        or find_header(text, lambda names: sum(map(bool, names)) >= MIN_NUMBERED)
        or find_header(text, any)
    )


def _typed(table: pa.Table) -> pa.Table:
    """A column counts as floats if most cells are numbers and some are more than a tick."""
    for at, (name, column) in enumerate(zip(table.column_names, table.columns, strict=True)):
        cells = [cell.strip() for cell in column[:_PEEKED_ROWS].to_pylist() if cell.strip()]
        numbers = [n for cell in cells if not cell.isalpha() and (n := to_number(cell)) is not None]
        if 2 * len(numbers) > len(cells):
            is_whole = set(numbers) <= {0, 1, -1}
            kind = pa.int64() if is_whole else pa.float64()
            table = table.set_column(at, name, pa.nulls(len(table), kind))
    return table


def delimited_pieces(
    url: str, header: Header, features: Sequence[Feature], reading: Reading, use: TagUse
) -> list[TablePiece]:
    columns = ", ".join(repr(feature.name) for feature in features)
    at = None if reading.yes_no_columns else find_tags_column(header.names, reading, url)
    tags = "its other columns" if at is None else f"the column {header.names[at]!r}"
    log_reading(url, f"the columns {columns}", tags, use)
    read = partial(_read_delimited, url, header, tuple(features), reading, use)
    return [whole_file(url, [], reading, read, use)]


def _read_delimited(
    url: str, header: Header, features: Sequence[Feature], reading: Reading, use: TagUse
) -> Iterator[Batch]:
    table = parse_delimited(to_utf8(files.read(url), reading.encoding, url), url, reading, header)
    taken = list(dict.fromkeys(column for feature in features for column in feature.columns))
    labels = table.drop_columns(taken)
    rules = _find_rules(labels, url, reading, use)
    numbers = (
        pa.record_batch([_to_floats(column, header.delimiter) for column in rows.columns], taken)
        for rows in table.select(taken).to_batches(BATCH_ROWS)
    )
    return to_batches(url, features, rules, [_label(labels, rules, url)], numbers)


def _to_floats(cells: pa.Array, delimiter: str) -> pa.Array:
    """A cell that is no number becomes a null, and is then reported with its row."""
    with suppress(pa.ArrowInvalid):
        return cells.cast(pa.float64())
    if delimiter != ",":
        cells = pc.replace_substring(cells, ",", ".")
    cells = pc.utf8_trim_whitespace(cells)
    is_number = pc.match_substring_regex(cells, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
    return pc.if_else(is_number, cells, None).cast(pa.float64())


def _find_rules(labels: pa.Table, url: str, reading: Reading, use: TagUse) -> RowRules:
    """In a text file every column is text, so those of numbers are told apart first."""
    typed = labels
    for at, (name, column) in enumerate(zip(labels.column_names, labels.columns, strict=True)):
        if column.type == pa.string() and not has_column([name], reading.tags_column):
            for kind in (pa.int64(), pa.float64()):
                with suppress(pa.ArrowInvalid):
                    typed = typed.set_column(at, name, column.cast(kind))
                    break
    return find_row_rules(typed, url, reading, use)


def _label(labels: pa.Table, rules: RowRules, url: str) -> tuple[pa.Array, pa.Array]:
    return rules.names(labels, 0), rules.tags.read(labels, url).combine_chunks()


def find_array(url: str, reading: Reading, use: TagUse) -> list[TablePiece]:
    """A table with the array's own name, and a row for each of its rows, gives names and tags."""
    stem = splitext(url)[0]
    beside = first_file(*(stem + suffix for suffix in _BESIDE_AN_ARRAY))
    lacking = f"no file. Put {files.base_name(stem)}.csv beside it, with a row for each of its own"
    log_reading(url, "its rows", files.base_name(beside) if beside else lacking, use)
    return [
        whole_file(url, [beside], reading, partial(_read_array, url, beside, reading, use), use)
    ]


def _read_array(url: str, beside: str | None, reading: Reading, use: TagUse) -> Iterator[Batch]:
    with files.on_disk(url) as path:
        try:
            array = npy.open_memmap(path, "r")
        except (ValueError, EOFError, OverflowError, SyntaxError, TypeError, TokenError) as error:
            raise DistldaError(f"{url} is not a whole array of numbers ({error}).") from None
        if array.ndim != 2 or array.dtype.kind not in "fiub" or not array.shape[1]:
            raise DistldaError(
                f"{url} holds {array.dtype} of the shape {array.shape}. "
                "Save one row of numbers for each item."
            )
        labels = _read_beside(beside, len(array), reading)
        rules = _find_rules(labels, beside or url, reading, use)
        # A model that learnt from a column of another name asks for its features by that name.
        name = reading.features[0] if len(reading.features) == 1 else "embedding"
        feature = Feature(name, "dense", width=array.shape[1])
        kind = np.float32 if array.dtype.kind == "f" and array.itemsize <= 4 else np.float64
        runs = (
            np.array(array[at : at + BATCH_ROWS], kind) for at in range(0, len(array), BATCH_ROWS)
        )
        lists = (pa.FixedSizeListArray.from_arrays(run.ravel(), feature.width) for run in runs)
        columns = (pa.record_batch([column], [name]) for column in lists)
        yield from to_batches(
            url, [feature], rules, [_label(labels, rules, beside or url)], columns
        )


def _read_beside(url: str | None, rows: int, reading: Reading) -> pa.Table:
    if url is None:
        return pa.table({"": pa.nulls(rows)})
    if suffix_of(url) == ".tags":
        return pa.table(
            {reading.tags_column: pa.array(read_tag_lines(url, rows, reading), "string")}
        )
    if suffix_of(url) == ".jsonl":
        table = read_json_lines(url, reading)
    elif suffix_of(url) == ".parquet":
        with open_parquet(url) as file:
            table = file.read()
    else:
        data = to_utf8(files.read(url), reading.encoding, url)
        header = _find_header(decode_text(data, "utf-8-sig", url), reading)
        table = parse_delimited(data, url, reading, header)
    if len(table) != rows:
        raise DistldaError(
            f"{url} has {len(table):,} rows below its header, and the array beside it has "
            f"{rows:,}. Give it one for each."
        )
    return table
