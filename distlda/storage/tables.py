"""Arrow tables as Parquet and CSV files."""

import csv
import io
import re
from collections.abc import Iterable
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import xxhash

from distlda.errors import DamageError
from distlda.storage import files

# With any apostrophes before it, so that reading can take off exactly the one that was added.
_FORMULA = r"'*[=+\-@\t\r]"
_ESCAPED = re.compile(f"'{_FORMULA}")
_CHECKSUM_PREFIX = "xxh-"
# Columns of few values. Trying a dictionary on hashes and names doubles the time of a write.
_REPETITIVE = ["tags.list.element", "tag", "rank", "segment", "given", "cause", "change"]


def checksum_of(data: bytes) -> str:
    return _CHECKSUM_PREFIX + xxhash.xxh3_128_hexdigest(data)


def to_parquet(table: pa.Table) -> bytes:
    stream = pa.BufferOutputStream()
    options = {"use_dictionary": _REPETITIVE, "write_statistics": False}
    pq.write_table(table, stream, compression="zstd", write_page_checksum=True, **options)
    return stream.getvalue().to_pybytes()


def write_parquet(url: str, table: pa.Table) -> None:
    files.write(url, to_parquet(table))


def write_by_checksum(folder: str, table: pa.Table) -> str:
    """Write `folder`/NAME.parquet, and return NAME. It is the file's checksum."""
    data = to_parquet(table)
    name = checksum_of(data)
    files.write(f"{folder}/{name}.parquet", data)
    return name


def read_checked(url: str, checksum: str | None = None, advice: str | None = None) -> bytes:
    """The bytes of a file that has this checksum, or that is named after its own."""
    name = files.base_name(url).partition(".")[0]
    checksum = name if name.startswith(_CHECKSUM_PREFIX) else checksum
    data = files.read_own(url, advice)
    if checksum not in (None, checksum_of(data)):
        raise DamageError(url, "damaged", advice)
    return data


def read_parquet(
    url: str,
    columns: list[str] | None = None,
    checksum: str | None = None,
    advice: str | None = None,
) -> pa.Table:
    """Read a table that distlda wrote."""
    data = pa.BufferReader(read_checked(url, checksum, advice))
    try:
        file = pq.ParquetFile(data, page_checksum_verification=True)
        table = file.read(columns, use_threads=False)
        return table.select(columns or table.column_names)
    # Page checksums do not cover the footer, and a damaged one raises any of these.
    except (pa.ArrowException, OSError, ValueError, KeyError):
        raise DamageError(url, "damaged", advice) from None


def write_csv(stream: IO[bytes], names: list[str], tables: Iterable[pa.Table]) -> None:
    """Write a CSV in which no cell is a formula to a spreadsheet."""
    header = io.StringIO()
    csv.writer(header, lineterminator="\n").writerow(
        re.sub(f"^(?={_FORMULA})", "'", n) for n in names
    )
    stream.write(header.getvalue().encode())
    options = pyarrow.csv.WriteOptions(include_header=False)
    for table in tables:
        text = pa.BufferOutputStream()
        safe = pa.table({name: _as_text(table[name]) for name in names})
        pyarrow.csv.write_csv(safe, text, options)
        stream.write(text.getvalue())


def unescape_cell(text: str) -> str:
    """A cell's text as it was before `write_csv` wrote it."""
    return text[1:] if _ESCAPED.match(text) else text


def _as_text(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if not pa.types.is_string(column.type):
        return column
    return pc.replace_substring_regex(column, f"^({_FORMULA})", r"'\1", max_replacements=1)
