"""A result as one CSV, JSON Lines or Parquet file, which a person may correct."""

import csv
import io
import json
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.retry import retried
from distlda.storage.tables import unescape_cell, write_csv

SCHEMA = pa.schema(
    [("image", pa.string()), ("rank", pa.int32()), ("tag", pa.string()), ("score", pa.float32())]
)
_ROWS_AT_ONCE = 65_536
Row = Mapping[Any, Any]


def _write_csv(stream: IO[bytes], tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    write_csv(stream, first.column_names, chain([first], tables))


def _write_json_lines(stream: IO[bytes], tables: Iterator[pa.Table]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False, default=str).encode
    for table in tables:
        # Through text, so that a float32 score is not padded with digits that mean nothing.
        scores = table["score"].cast(pa.string()).cast(pa.float64())
        rows = table.set_column(3, "score", scores).to_pylist()
        stream.write("".join(f"{encode(row)}\n" for row in rows).encode())


def _write_parquet(stream: IO[bytes], tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with pq.ParquetWriter(stream, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _csv_rows(stream: IO[bytes]) -> Iterable[Row]:
    text = io.TextIOWrapper(stream, "utf-8-sig", newline="")
    header = text.readline()
    # A spreadsheet saves with the separator of its own locale.
    separator = max(",;\t", key=header.count)
    names = [name.strip().lower() for name in next(csv.reader([header], delimiter=separator), [])]
    if not {"image", "tag"} <= set(names):
        raise ValueError("its first line must name the columns image and tag")
    for cells in csv.reader(text, delimiter=separator, strict=True):
        yield dict(zip(names, map(unescape_cell, cells), strict=False))


def _json_rows(stream: IO[bytes]) -> Iterable[Row]:
    return (json.loads(line) for line in stream if line.strip())


def _parquet_rows(stream: IO[bytes]) -> Iterable[Row]:
    return (row for batch in pq.ParquetFile(stream).iter_batches() for row in batch.to_pylist())


WRITERS = {".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}
_READERS: dict[str, Callable[[IO[bytes]], Iterable[Row]]] = {
    ".csv": _csv_rows,
    ".jsonl": _json_rows,
    ".parquet": _parquet_rows,
}


@retried
def read_result_file(url: str) -> pa.Table:
    """The rows as they are now. A tag with no score is a person's own, and so is certain."""
    tables, rows = [], []
    try:
        with files.reading(url) as stream:
            for number, row in enumerate(_READERS[files.suffix_of(url)](stream), 1):
                if parsed := _parse(row, number):
                    rows.append(parsed)
                if len(rows) == _ROWS_AT_ONCE:
                    tables.append(pa.Table.from_pylist(rows, SCHEMA))
                    rows = []
    except (ValueError, TypeError, AttributeError, csv.Error, pa.ArrowException) as error:
        cause = "it is not UTF-8" if isinstance(error, UnicodeError) else error
        raise DistldaError(f"{url} cannot be read as a result: {cause}. Correct it.") from None
    return pa.concat_tables([*tables, pa.Table.from_pylist(rows, SCHEMA)])


def _parse(row: Row, number: int) -> dict[str, Any] | None:
    def cell(name: str) -> str:
        return "" if row.get(name) is None else str(row[name])

    tag, score = " ".join(cell("tag").split()), cell("score").strip()
    if not tag:
        return None
    if not cell("image").strip():
        raise ValueError(f"row {number} has the tag {tag!r} and no image")
    try:
        value = float(score.removesuffix("%").replace(",", ".") or 1)
    except ValueError:
        raise ValueError(f"row {number} has the score {score!r}, which is no number") from None
    return {"image": cell("image"), "tag": tag, "score": value / (100 if "%" in score else 1)}
