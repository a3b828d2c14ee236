"""Manifests: tables with a column of image paths and, for training, one of tags."""

import csv
import io
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from distlda.errors import DistldaError
from distlda.sources.listing import Entry, Listing, to_table
from distlda.sources.tags import split_cells
from distlda.sources.walk import find_files
from distlda.storage import files
from distlda.storage.retry import retried

HEADER_WITHIN_LINES = 50
IMAGE_COLUMN = "image"


def find_column(names: Sequence[str], wanted: str, url: str) -> int | None:
    found = [i for i, name in enumerate(names) if name.strip().casefold() == wanted.casefold()]
    if len(found) > 1:
        raise DistldaError(f"{url} has {len(found)} columns named {wanted!r}. Keep one.")
    return found[0] if found else None


def list_csv(url: str, tags_column: str) -> Listing:
    try:
        text = files.read(url).decode("utf-8-sig").replace("\0", "")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise DistldaError(f'{url}, line {line}, is not UTF-8. Save it as "CSV UTF-8".') from None
    images, cells = [], []
    for image, cell in _csv_rows(text, url, tags_column):
        images.append(image)
        cells.append(cell)
    return list_rows(url, images, cells)


def _find_header(text: str, url: str) -> tuple[int, str]:
    """The header's line number, below any title, and the delimiter that it uses."""
    lines = islice(io.StringIO(text[:1_000_000], newline=""), HEADER_WITHIN_LINES)
    for number, line in enumerate(lines):
        for delimiter in sorted(",;\t|", key=line.count, reverse=True):
            names = [name.strip(' "') for name in line.strip("\r\n").split(delimiter)]
            if find_column(names, IMAGE_COLUMN, url) is not None:
                return number, delimiter
    raise DistldaError(
        f"{url} has no column named {IMAGE_COLUMN!r}. Start the file with the header: image,tags"
    )


def _csv_rows(text: str, url: str, tags_column: str) -> Iterator[tuple[str, str]]:
    skipped, delimiter = _find_header(text, url)
    lines = islice(io.StringIO(text, newline=""), skipped, None)
    rows = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = skipped + 1
    try:
        names = next(rows)
        image_at = find_column(names, IMAGE_COLUMN, url) or 0
        tags_at = find_column(names, tags_column, url)
        width = max(i for i, name in enumerate(names, 1) if name.strip())
        for row in rows:
            line = skipped + rows.line_num
            if len(row) > width and any(cell.strip() for cell in row[width:]):
                raise DistldaError(
                    f"{url}, line {line}, has more cells than the header. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            row += [""] * (width - len(row))
            image, cell = row[image_at].strip(), "" if tags_at is None else row[tags_at]
            if not image and cell.strip():
                raise DistldaError(f"{url}, line {line}, has tags but no image. Name the image.")
            if image and row != names:
                yield image, cell
    except csv.Error as error:
        raise DistldaError(
            f"{url} cannot be read after line {line} ({error}). Check its quotes."
        ) from None


@retried
def read_columns(url: str, wanted: Sequence[str]) -> tuple[pa.Schema, dict[str, list[Any]]]:
    """A user's Parquet file: its schema, and those of the `wanted` columns that it has."""
    try:
        with files.reading(url) as stream:
            file = pq.ParquetFile(stream)
            names = file.schema_arrow.names
            found = {w: names[at] for w in wanted if (at := find_column(names, w, url)) is not None}
            table = file.read(sorted(set(found.values())))
    except pa.ArrowInvalid as error:
        raise DistldaError(f"{url} is not a whole Parquet file ({error}).") from None
    return file.schema_arrow, {w: table[name].to_pylist() for w, name in found.items()}


def list_parquet(url: str, tags_column: str) -> Listing:
    _, columns = read_columns(url, [IMAGE_COLUMN, tags_column])
    images = columns[IMAGE_COLUMN]
    for row, image in enumerate(images, 1):
        if not isinstance(image, str) or not image.strip():
            raise DistldaError(f"{url}, row {row}: the column 'image' must hold a path.")
    return list_rows(url, images, columns.get(tags_column, [None] * len(images)))


def list_rows(url: str, images: Sequence[str], cells: Sequence[Any]) -> Listing:
    """An image that stands on several rows is one image, with the tags of them all."""
    folder = files.parent(url)
    rows: dict[str, tuple[str, list[str]]] = {}
    for image, tags in zip(images, split_cells(cells), strict=True):
        rows.setdefault(files.resolve(folder, image), (image, []))[1].extend(tags)
    found = find_files(rows)
    entries = (
        Entry(image, list(dict.fromkeys(tags)), at, found[at].version, size=found[at].size)
        for at, (image, tags) in rows.items()
    )
    return Listing(to_table(entries))
