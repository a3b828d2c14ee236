"""Manifests: tables with a column of image paths and, for training, their tags."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import DistldaError
from distlda.sources.delimited import (
    DELIMITED_SUFFIXES,
    NoImageColumnError,
    find_column,
    is_result,
    no_image_column,
    read_delimited,
)
from distlda.sources.parquet_files import (
    open_parquet,
    read_footers,
    read_labels,
    sample_labels,
    with_folder_columns,
)
from distlda.sources.reading import Reading, TagUse
from distlda.sources.records import WORKBOOK_SUFFIXES, read_json_lines, read_workbook
from distlda.sources.tag_columns import TagRules, columns_to_look_at, find_tag_rules
from distlda.sources.yes_no import is_scalar
from distlda.storage import files
from distlda.storage.files import suffix_of
from distlda.storage.retry import retried

_READERS = {
    **dict.fromkeys(DELIMITED_SUFFIXES, read_delimited),
    **dict.fromkeys((".jsonl", ".ndjson"), read_json_lines),
    **dict.fromkeys(WORKBOOK_SUFFIXES, read_workbook),
}
SUFFIXES = tuple(_READERS)


@retried
def read_columns(url: str, wanted: Sequence[str]) -> tuple[pa.Schema, dict[str, list[Any]]]:
    """A Parquet file's schema, and those of the `wanted` columns that it has."""
    with open_parquet(url) as file:
        names = file.schema_arrow.names
        found = {w: names[at] for w in wanted if (at := find_column(names, w, url)) is not None}
        table = file.read(sorted(set(found.values())))
    return file.schema_arrow, {w: table[name].to_pylist() for w, name in found.items()}


def read_manifest(
    url: str,
    reading: Reading,
    use: TagUse = "needed",
    row_groups: Sequence[int] | None = None,
    rules: TagRules | None = None,
) -> pa.Table:
    """The columns `image` and `tags`, row for row.

    A part of a Parquet manifest is read by its `row_groups` and the `rules` from `find_rules`.
    """
    if suffix_of(url) in _READERS:
        table = read_table(url, reading)
        return to_manifest(table, url, _as_hugging_face(table.column_names, url, reading), use)
    (footer,) = read_footers([url])
    reading = _as_hugging_face(footer.schema.names, url, reading)
    schema = with_folder_columns(footer.schema, url, reading)
    tags = rules.columns if rules else columns_to_look_at(schema, reading, url)
    table = read_labels(url, [_image_column(schema, url, reading), *tags], row_groups)
    first_row = sum(footer.rows[: row_groups[0]]) if row_groups else 0
    return to_manifest(table, url, reading, use, rules, first_row)


def read_table(url: str, reading: Reading) -> pa.Table:
    """All the columns of a manifest that is not Parquet."""
    if _is_hugging_faces(url, reading):
        try:
            return read_table(url, reading.model_copy(update={"image_column": "file_name"}))
        except NoImageColumnError:
            pass
    return _READERS[suffix_of(url)](url, reading)


def _is_hugging_faces(url: str, reading: Reading) -> bool:
    return files.base_name(url).lower().startswith("metadata.") and reading.image_column == "image"


def _as_hugging_face(names: Sequence[str], url: str, reading: Reading) -> Reading:
    """Its metadata.csv and metadata.jsonl call the column of paths file_name."""
    if _is_hugging_faces(url, reading) and find_column(names, "file_name", url) is not None:
        return reading.model_copy(update={"image_column": "file_name"})
    return reading


def find_rules(urls: Sequence[str], reading: Reading, use: TagUse) -> TagRules:
    """One way to read the tags of all these Parquet parts, settled on a sample of their rows."""
    footers = read_footers(urls)
    reading = _as_hugging_face(footers[0].schema.names, urls[0], reading)
    schema = with_folder_columns(footers[0].schema, urls[0], reading)
    image = _image_column(schema, urls[0], reading)
    table = sample_labels(footers, [image, *columns_to_look_at(schema, reading, urls[0])])
    return find_tag_rules(table.remove_column(0), _paths(table[0], 0), urls[0], reading, use)


def _image_column(schema: pa.Schema, url: str, reading: Reading) -> str:
    if (at := find_column(schema.names, reading.image_column, url)) is None:
        raise no_image_column(url, reading)
    return schema.names[at]


def to_manifest(
    table: pa.Table,
    url: str,
    reading: Reading,
    use: TagUse,
    rules: TagRules | None = None,
    first_row: int = 0,
) -> pa.Table:
    """From a table that has the user's own columns."""
    name = _image_column(table.schema, url, reading)
    images, others = _paths(table[name], first_row), table.drop_columns(name)
    if (row := pc.index(pc.binary_length(images), 0).as_py()) >= 0:
        raise DistldaError(
            f"{url}, row {first_row + row + 1}: the column {name!r} must hold a path."
        )
    own = rules or find_tag_rules(others, images, url, reading, use)
    tags = own.read(table, url, is_part=rules is not None)
    manifest = pa.table({"image": images, "tags": tags})
    return described(manifest, str(own), is_result(table.column_names))


def _paths(column: pa.ChunkedArray, first_row: int) -> pa.ChunkedArray:
    """Empty where a row has none. Hugging Face's images are bytes with a path, or a null."""
    if pa.types.is_struct(column.type) and "path" in column.type.names:
        numbers = pa.array(np.arange(len(column)) + first_row + 1).cast(pa.string())
        return pc.coalesce(pc.struct_field(column, "path").cast(pa.string()), numbers)
    if not is_scalar(column.type):
        return pa.chunked_array([pa.repeat("", len(column))])
    return column.cast(pa.string()).fill_null("")


def described(manifest: pa.Table, how: str, is_from_result: bool = False) -> pa.Table:
    return manifest.replace_schema_metadata({"how_read": how, "result": "yes" * is_from_result})


def is_from_result(manifest: pa.Table) -> bool:
    return bool(manifest.schema.metadata[b"result"])


def how_read(manifest: pa.Table) -> str:
    """Completes "Tags come from", for a table that `read_manifest` or `read_json_source` gave."""
    return manifest.schema.metadata[b"how_read"].decode()
