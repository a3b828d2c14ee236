"""img2dataset's output: a Parquet file for each shard, with one row per download.

The images are in a column of that file, in a tar of the same name, or in a folder of that name.
"""

import posixpath
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa

from distlda.errors import DistldaError
from distlda.sources.folders import name_in
from distlda.sources.listing import IMAGE_SUFFIXES, MISSING, Entry
from distlda.sources.lookup import find_files
from distlda.sources.manifest import read_columns
from distlda.sources.names import stem_of
from distlda.sources.pieces import Found, Piece
from distlda.sources.reading import Reading
from distlda.sources.shards import BYTES_PER_CORE_SECOND, read_members
from distlda.sources.tag_texts import options_of_scan, with_cells
from distlda.sources.walk import File, walk
from distlda.storage import files


def is_img2dataset(schema: pa.Schema) -> bool:
    return {"key", "status"} <= set(schema.names)


def img2dataset_pieces(root: str, tables: Sequence[File], reading: Reading) -> list[Piece]:
    tars = find_files(f"{stem_of(table.url)}.tar" for table in tables).values()
    is_inside = _column_of_images(read_columns(tables[0].url, [])[0]) is not None
    how = (root, *options_of_scan(reading))
    return [
        Piece(
            table.url,
            partial(_read_shard, root, table, tar, reading),
            (table.size + tar.size) / BYTES_PER_CORE_SECOND,
            # Images in a folder can change while their table does not.
            (table.version, tar.version, *how) if is_inside or tar.version != MISSING else None,
        )
        for table, tar in zip(tables, tars, strict=True)
    ]


def _read_shard(root: str, table: File, tar: File, reading: Reading) -> Iterator[Found]:
    schema, columns = read_columns(table.url, ["key", "status", reading.tags_column])
    if not is_img2dataset(schema):
        raise DistldaError(f"{table.url} is not img2dataset's: it has no 'key' and 'status'.")
    keys = columns["key"]
    tags = columns.get(reading.tags_column, [None] * len(keys))
    found = dict(_images(table, tar, schema, keys))
    entries, cells = [], []
    for key, status, cell in zip(keys, columns["status"], tags, strict=True):
        if status == "success":
            entry = found.get(key) or Entry("", [], table.url, MISSING, key)
            place = posixpath.join(entry.url, entry.member) if entry.member else entry.url
            entries.append(entry._replace(image=name_in(root, place)))
            cells.append(cell)
    yield with_cells(entries, cells, reading)
    yield Found({}, +Counter({"failed download": len(keys) - len(entries)}))


def _column_of_images(schema: pa.Schema) -> str | None:
    return next((name for name in schema.names if f".{name}" in IMAGE_SUFFIXES), None)


def _images(
    table: File, tar: File, schema: pa.Schema, keys: list[Any]
) -> Iterator[tuple[str, Entry]]:
    if (column := _column_of_images(schema)) is not None:
        for row, key in enumerate(keys):
            yield key, Entry("", [], table.url, table.version, f"{key}.{column}", row)
    elif tar.version != MISSING:
        for name, member in read_members(tar.url)[0].items():
            entry = Entry("", [], tar.url, tar.version, name, member.offset_data, member.size)
            yield stem_of(name), entry
    else:
        for file in walk(stem_of(table.url), recursive=False):
            key, suffix = posixpath.splitext(files.base_name(file.url))
            if suffix in IMAGE_SUFFIXES:
                yield key, Entry("", [], file.url, file.version, size=file.size)
