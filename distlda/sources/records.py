"""JSON records and workbooks, to a table like that of a CSV file."""

import csv
import io
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import pyarrow as pa

from distlda.errors import DistldaError
from distlda.sources.delimited import find_header, has_column, no_image_column, parse_delimited
from distlda.sources.reading import Reading
from distlda.sources.tags import TAG_LISTS
from distlda.sources.text import decode_text
from distlda.storage import files

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")


def read_json_lines(url: str, reading: Reading) -> pa.Table:
    """Not by Arrow, which refuses a field whose type differs from row to row."""
    text = decode_text(files.read(url), reading.encoding, url)

    def record(number: int, line: str) -> dict[str, Any]:
        try:
            if isinstance(found := json.loads(line), dict):
                return found
        except (ValueError, RecursionError):
            pass
        raise DistldaError(f"{url}, line {number}, is not one JSON object.")

    lines = enumerate(text.split("\n" if "\n" in text else "\r"), 1)
    return records_to_table((record(*line) for line in lines if line[1].strip()), url)


def records_to_table(records: Iterable[Any], url: str) -> pa.Table:
    columns: dict[str, list[Any]] = {}
    rows = 0
    for record in records:
        if not isinstance(record, dict):
            raise DistldaError(f"{url}: item {rows + 1} of the array is not a JSON object.")
        for key, value in record.items():
            cells = columns.get(key) or columns.setdefault(key, [])
            if len(cells) < rows:
                cells.extend([None] * (rows - len(cells)))
            cells.append(value)
        rows += 1
    try:
        arrays = [_to_array(cells + [None] * (rows - len(cells))) for cells in columns.values()]
        return pa.table(arrays, [name.strip() for name in columns])
    except (UnicodeError, RecursionError) as error:
        raise DistldaError(f"{url} has a value that cannot be read ({error}).") from None


def _to_array(cells: list[Any]) -> pa.Array:
    """Text, or lists of text. Anything else becomes the text that JSON has for it."""
    kinds = set(map(type, cells)) - {type(None)}
    if kinds == {list}:
        with suppress(pa.ArrowTypeError, pa.ArrowInvalid):
            return pa.array(cells, TAG_LISTS)
    if kinds != {str}:
        cells = [c if c is None or isinstance(c, str) else json.dumps(c) for c in cells]
    return pa.array(cells, pa.string())


def read_workbook(url: str, reading: Reading) -> pa.Table:
    """The one visible sheet that has a column of images."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    sheets = {}
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(files.read(url)))
        for name in (s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible):
            sheet = book.get_sheet_by_name(name, load_merged_cells=False)
            text = _as_csv(sheet.to_python(skip_empty_area=False))
            if find_header(text, lambda names: has_column(names, reading.image_column)):
                sheets[name] = text
    except CalamineError as error:
        raise DistldaError(
            f"{url} cannot be read as a workbook ({error}). Save it again, without a password."
        ) from None
    if len(sheets) > 1:
        raise DistldaError(
            f"{url} lists images on several sheets ({', '.join(sheets)}). "
            "Hide all but one, or save that one as a file of its own."
        )
    if not sheets:
        raise no_image_column(url, reading)
    return parse_delimited(sheets.popitem()[1].encode(), url, reading)


def _as_csv(rows: list[list[Any]]) -> str:
    """A workbook holds every number as a float, so the tag 7 would come out as 7.0."""
    text = io.StringIO()
    csv.writer(text).writerows(
        [int(cell) if isinstance(cell, float) and cell.is_integer() else cell for cell in row]
        for row in rows
    )
    return text.getvalue()
