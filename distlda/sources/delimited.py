"""CSV and TSV files, as spreadsheets save them, to a table of text."""

import csv
import io
from collections.abc import Callable, Sequence
from itertools import islice
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from distlda.errors import DistldaError
from distlda.sources.reading import Reading
from distlda.sources.text import decode_text
from distlda.storage import files

DELIMITED_SUFFIXES = (".csv", ".tsv", ".tab", ".txt")
HEADER_WITHIN_LINES = 50
HEAD_BYTES = 2**20


def find_column(names: Sequence[str], wanted: str, url: str) -> int | None:
    found = [i for i, name in enumerate(names) if name.strip().casefold() == wanted.casefold()]
    if len(found) > 1:
        raise DistldaError(f"{url} has {len(found)} columns named {wanted!r}. Keep one.")
    return found[0] if found else None


def is_result(names: Sequence[str]) -> bool:
    """distlda's own tags are not a person's."""
    return {"rank", "tag", "score"} <= set(names)


def find_tags_column(names: Sequence[str], reading: Reading, url: str) -> int | None:
    found = find_column(names, reading.tags_column, url)
    if found is None and reading.tags_column == "tags" and not is_result(names):
        return find_column(names, "tag", url)
    return found


class NoImageColumnError(DistldaError):
    """A table lacks the column that names its images."""


def no_image_column(url: str, reading: Reading) -> NoImageColumnError:
    return NoImageColumnError(
        f"{url} has no column named {reading.image_column!r}. Give it the columns image and tags, "
        "or name its own with --image-column and --tags-column."
    )


class Header(NamedTuple):
    line: int  # from 0; a title may stand above it
    delimiter: str
    names: list[str]


def read_delimited(url: str, reading: Reading) -> pa.Table:
    """Every row has an image."""
    return parse_delimited(to_utf8(files.read(url), reading.encoding, url), url, reading)


def to_utf8(data: bytes, encoding: str, url: str) -> bytes:
    if encoding == "utf-8-sig" and b"\0" not in data:
        return data
    text = decode_text(data, encoding, url).replace("\0", "").removeprefix("\ufeff")
    return text.encode(errors="replace")


def parse_delimited(
    data: bytes, url: str, reading: Reading, header: Header | None = None
) -> pa.Table:
    if header is None:
        head = data[:HEAD_BYTES].rpartition(b"\n")[0] if len(data) > HEAD_BYTES else data
        text = decode_text(head or data, "utf-8-sig", url)
        header = find_header(text, lambda names: has_column(names, reading.image_column))
        if header is None:
            raise no_image_column(url, reading)
    table = _read_regular(data, header, find_column(header.names, reading.image_column, url))
    if table is None:
        table = _read_irregular(decode_text(data, "utf-8-sig", url), header, url, reading)
    return table


def has_column(names: Sequence[str], wanted: str) -> bool:
    return wanted.casefold() in (name.strip().casefold() for name in names)


def find_header(text: str, is_header: Callable[[list[str]], bool]) -> Header | None:
    found = []
    for number, line in enumerate(islice(io.StringIO(text, newline=""), HEADER_WITHIN_LINES)):
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            rows = csv.reader([line[:100_000]], delimiter=delimiter, skipinitialspace=True)
            if is_header(names := next(rows, [])):
                found.append(Header(number, delimiter, names))
                break
        # A title may be the one word "Image".
        if found and sum(map(bool, found[-1].names)) > 1:
            return found[-1]
    return found[0] if found else None


def _read_regular(data: bytes, header: Header, image_at: int | None) -> pa.Table | None:
    """Arrow is twenty times as fast, but it cannot pad a row and lets a stray quote pass."""
    skipped, delimiter, names = header
    numbered = list(map(str, range(len(names))))
    try:
        table = pyarrow.csv.read_csv(
            pa.py_buffer(data),
            pyarrow.csv.ReadOptions(skip_rows=skipped + 1, column_names=numbered, block_size=2**22),
            pyarrow.csv.ParseOptions(delimiter=delimiter),
            pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.string())),
        )
    except pa.ArrowInvalid:
        return None
    if b'"' in data and (
        data.count(b'"') % 2
        or any(pc.any(pc.match_substring_regex(c, '["\r\n]')).as_py() for c in table.columns)
    ):
        return None
    # Without a column of images, the last column shows an empty row or a second header.
    key_at = len(names) - 1 if image_at is None else image_at
    keys, title = pc.utf8_trim_whitespace(table[key_at]), names[key_at].strip()
    shortest = pc.min(pc.binary_length(keys)).as_py() or 0
    if not shortest or (shortest <= len(title.encode()) and pc.any(pc.equal(keys, title)).as_py()):
        return None
    unnamed = [table[at] for at, name in enumerate(names) if not name.strip() and at > key_at]
    if any(pc.any(pc.not_equal(column, "")).as_py() for column in unnamed):
        return None
    return table.set_column(key_at, "", keys).rename_columns(names)


def _read_irregular(text: str, header: Header, url: str, reading: Reading) -> pa.Table:
    skipped, delimiter, names = header
    image_at = find_column(names, reading.image_column, url)
    tags_at = find_tags_column(names, reading, url)
    lines = islice(io.StringIO(text, newline=""), skipped + 1, None)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    width, line = max(i for i, name in enumerate(names, 1) if name.strip()), skipped + 1
    columns: list[list[str]] = [[] for _ in range(width)]
    try:
        for row in rows:
            line = skipped + 1 + rows.line_num
            if row == names or not "".join(row).strip():
                continue
            if "".join(row[width:]).strip():
                raise DistldaError(
                    f"{url}, line {line}, has more cells than the header. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            row += [""] * (width - len(row))
            if image_at is not None:
                row[image_at] = row[image_at].strip()
            if image_at is not None and not row[image_at]:
                if tags_at is not None and row[tags_at].strip():
                    raise DistldaError(
                        f"{url}, line {line}, has tags but no image. Name the image."
                    )
                continue
            for column, cell in zip(columns, row, strict=False):
                column.append(cell)
    except csv.Error as error:
        raise DistldaError(
            f"{url} cannot be read after line {line} ({error}). Check its quotes."
        ) from None
    return pa.table([pa.array(column, pa.string()) for column in columns], names=names[:width])
