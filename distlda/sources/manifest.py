"""Manifests: tables with a column of image paths and, for training, their tags."""

import json
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distlda.errors import DistldaError, UnclearTagsError
from distlda.sources.delimited import (
    find_column,
    find_tags_column,
    is_result,
    no_image_column,
    read_delimited,
)
from distlda.sources.listing import MISSING, Entry, Listing, to_table
from distlda.sources.lookup import find_files
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tags import TAG_LISTS, check_spaces, is_list, split_cells, split_column
from distlda.sources.text import decode_text
from distlda.storage import files
from distlda.storage.files import suffix_of
from distlda.storage.retry import retried

SUFFIXES = (".csv", ".tsv", ".tab", ".txt", ".jsonl", ".ndjson")
_TICKS = dict.fromkeys(("true", "yes", "y", "x"), 1.0) | dict.fromkeys(("false", "no", "n"), 0.0)


@contextmanager
def open_parquet(url: str) -> Iterator[pq.ParquetFile]:
    """A user's Parquet file."""
    try:
        with files.reading(url) as stream:
            yield pq.ParquetFile(stream)
    except pa.ArrowInvalid as error:
        raise DistldaError(f"{url} is not a whole Parquet file ({error}).") from None


@retried
def read_columns(url: str, wanted: Sequence[str]) -> tuple[pa.Schema, dict[str, list[Any]]]:
    """A Parquet file's schema, and those of the `wanted` columns that it has."""
    with open_parquet(url) as file:
        names = file.schema_arrow.names
        found = {w: names[at] for w in wanted if (at := find_column(names, w, url)) is not None}
        table = file.read(sorted(set(found.values())))
    return file.schema_arrow, {w: table[name].to_pylist() for w, name in found.items()}


@retried
def read_labels(url: str, reading: Reading, name_column: str | None) -> pa.Table:
    """The columns of a Parquet file that may hold names or tags."""
    with open_parquet(url) as file:
        schema = file.schema_arrow
        tags_at = find_tags_column(schema.names, reading, url)
        if tags_at is None:
            wanted = [f.name for f in schema if pa.types.is_primitive(f.type) or f.type == "string"]
        else:
            wanted = [schema.names[tags_at]]
        return file.read(list(dict.fromkeys([*filter(None, [name_column]), *wanted])))


def _read_json_lines(url: str, reading: Reading) -> pa.Table:
    """Not by Arrow, which refuses a field whose type differs from row to row."""
    columns: dict[str, dict[int, Any]] = {}
    lines = decode_text(files.read(url), reading.encoding, url).split("\n")
    numbers = [number for number, line in enumerate(lines) if line.strip()]
    for number in numbers:
        try:
            for key, value in json.loads(lines[number]).items():
                columns.setdefault(key.strip(), {})[number] = value
        except (ValueError, AttributeError):
            raise DistldaError(f"{url}, line {number + 1}, is not one JSON object.") from None

    def to_array(cells: dict[int, Any]) -> pa.Array:
        values = [cells.get(number) for number in numbers]
        if any(isinstance(value, list) for value in values):
            return pa.array(split_cells(values, reading.tag_separator), TAG_LISTS)
        return pa.array([None if value is None else str(value) for value in values], pa.string())

    return pa.table({name: to_array(cells) for name, cells in columns.items()})


def read_manifest(url: str, reading: Reading, use: TagUse = "needed") -> pa.Table:
    """The columns `image` and `tags`, row for row."""
    if suffix_of(url) == ".parquet":
        names = read_columns(url, [])[0].names
        table = read_labels(url, reading, names[find_column(names, reading.image_column, url) or 0])
    else:
        is_json = suffix_of(url) in (".jsonl", ".ndjson")
        table = (_read_json_lines if is_json else read_delimited)(url, reading)
    image_at = find_column(table.column_names, reading.image_column, url)
    if image_at is None:
        raise no_image_column(url, reading)
    if table[image_at].type.num_fields or pa.types.is_binary(table[image_at].type):
        raise DistldaError(f"{url}, row 1: the column {reading.image_column!r} must hold a path.")
    images = table[image_at].cast(pa.string()).fill_null("")
    if (row := pc.index(pc.binary_length(images), 0).as_py()) >= 0:
        raise DistldaError(
            f"{url}, row {row + 1}: the column {reading.image_column!r} must hold a path."
        )
    tags = tags_of_rows(table.remove_column(image_at), images, url, reading, use)
    return pa.table({"image": images, "tags": tags})


def tags_of_rows(
    table: pa.Table, names: pa.ChunkedArray, url: str, reading: Reading, use: TagUse
) -> pa.Array:
    """From a list in a cell, a row for each tag, or a 0/1 column for each."""
    try:
        tags_at = find_tags_column(table.column_names, reading, url)
        if tags_at is None and reading.tags_column != "tags":
            raise UnclearTagsError(f"{url} has no column named {reading.tags_column!r}.")
        if tags_at is None:
            return _ticked_columns(
                table.select([]) if is_result(table.column_names) else table, len(names), url
            )
        column = table[tags_at]
        if reading.tag_separator is None and not is_list(column.type):
            _check_spaces(column.cast(pa.string()), names, url)
        return split_column(column, reading.tag_separator)
    except (UnclearTagsError, pa.ArrowNotImplementedError) as error:
        if use == "unused":
            return pa.repeat(pa.scalar([], TAG_LISTS), len(names))
        raise DistldaError(str(error)) from None


def _check_spaces(texts: pa.Array, names: pa.ChunkedArray, url: str) -> None:
    try:
        check_spaces(texts, url)
    except UnclearTagsError:
        # Images that have a row for each of their tags settle it.
        pairs = pa.table({"image": names, "tag": texts}).group_by(["image", "tag"]).aggregate([])
        if len(pairs) < 1.02 * pc.count_distinct(names).as_py():
            raise


def _tick(text: str) -> float:
    """1 or 0 however it is spelt, NaN for a blank, and -1 for anything else."""
    text = text.strip().casefold()
    try:
        value = _TICKS[text] if text in _TICKS else float(text.replace(",", "."))
    except ValueError:
        return -1 if text else np.nan
    return value if value in (0, 1) else -1


def _ticked_columns(table: pa.Table, rows: int, url: str) -> pa.Array:
    names, ticked = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if not name.strip() or column.type.num_fields or pa.types.is_binary(column.type):
            continue
        cells = column.cast(pa.string()).fill_null("")
        spellings = pc.unique(cells)
        values = np.array(list(map(_tick, spellings.to_pylist())))
        values = values[pc.index_in(cells, spellings).to_numpy()]
        is_other = ~np.isin(values, (0, 1)) & ~np.isnan(values)
        if not is_other.any():
            names.append(name)
            ticked.append(np.flatnonzero(values == 1))
        elif np.isin(values, (0, 1)).sum() > is_other.sum():
            row = int(is_other.argmax())
            raise UnclearTagsError(
                f"{url}, row {row + 1} below the header: the column {name!r} holds "
                f"{cells[row].as_py()!r}, and elsewhere 0 and 1. Correct it, or remove the column."
            )
    which = np.concatenate([np.zeros(0, int), *ticked])
    tags = np.repeat(np.arange(len(names)), np.array(list(map(len, ticked)), int))
    starts = np.concatenate([[0], np.bincount(which, minlength=rows).cumsum()])
    in_order = pa.array(names, pa.string()).take(tags[np.argsort(which, kind="stable")])
    return split_column(pa.ListArray.from_arrays(starts, in_order))


def list_manifest(url: str, reading: Reading, use: TagUse) -> Listing:
    batches = read_manifest(url, reading, use).to_batches(16_384)
    rows = (row for batch in batches for row in zip(*batch.to_pydict().values(), strict=True))
    return list_rows(files.parent(url), rows)


def list_rows(folder: str, tagged: Iterable[tuple[str, list[str]]]) -> Listing:
    """An image that stands on several rows is one image, with the tags of them all."""
    rows: dict[str, tuple[str, list[str]]] = {}
    for image, tags in tagged:
        rows.setdefault(files.resolve(folder, image), (image, []))[1].extend(tags)
    found = find_files(rows)
    # macOS may spell a name's accents one way on disk and the other way in a spreadsheet.
    absent = (url for url, file in found.items() if file.version == MISSING and not url.isascii())
    other = {respell(folder, url, form): url for url in absent for form in ("NFC", "NFD")}
    found |= {other[u]: f for u, f in find_files(other).items() if f.version != MISSING}
    entries = (
        Entry(image, list(dict.fromkeys(tags)), *found[at][:2], size=found[at].size)
        for at, (image, tags) in rows.items()
    )
    return Listing(to_table(entries))


def respell(folder: str, url: str, form: Any) -> str:
    inside = url.removeprefix(folder)
    return url[: len(url) - len(inside)] + unicodedata.normalize(form, inside)
