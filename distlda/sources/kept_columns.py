"""Reading the columns that `--keep-columns` names, from a manifest or a feature table."""

from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import UsageError
from distlda.sources import kinds, manifest
from distlda.sources.delimited import DELIMITED_SUFFIXES, find_column, parse_delimited, to_utf8
from distlda.sources.named_files import runs_of_row_groups
from distlda.sources.parquet_files import PARQUET_SUFFIXES, read_footers, read_labels
from distlda.sources.reading import Reading
from distlda.sources.tables.numbers import peek_delimited
from distlda.sources.tables.rows import named_column
from distlda.sources.tables.table import table_parts
from distlda.storage import files
from distlda.storage.result_files import SCHEMA
from distlda.validation import unknown

# Gives `image` and the kept columns of some rows, in the order of `image`. It runs on a worker.
KeptReader = Callable[[], pa.Table]


def kept_readers(url: str, reading: Reading, wanted: Sequence[str]) -> list[KeptReader]:
    if taken := [name for name in wanted if name.casefold() in SCHEMA.names]:
        raise UsageError(f"A result has its own column {taken[0]!r}, so it cannot keep that one.")
    suffix = files.suffix_of(url)
    if suffix in manifest.SUFFIXES and files.is_file(url):
        return [partial(_read_whole, url, reading, wanted)]
    if files.is_folder(url):
        parts = table_parts(url)
    else:
        parts = kinds.matching(url) if suffix in PARQUET_SUFFIXES else []
    if not parts:
        raise UsageError(f"--keep-columns needs a manifest or a table, and {url} is neither.")
    footers = read_footers([part.url for part in parts])
    schema = _choose(footers[0].schema, footers[0].url, reading, wanted)
    return [
        partial(_read_groups, footer.url, schema, run)
        for footer in footers
        for run in runs_of_row_groups(footer)
    ]


def _choose(schema: pa.Schema, url: str, reading: Reading, wanted: Sequence[str]) -> pa.Schema:
    """The column of names, and then the wanted ones."""
    named = named_column(schema.names, reading, url)
    if named is None:
        raise UsageError(
            f"To keep columns, say with --image-column which one names the rows of {url}."
        )
    fields = [schema.field(named)]
    for name in wanted:
        if (at := find_column(schema.names, name, url)) is None:
            raise unknown("column", name, schema.names, url)
        fields.append(schema.field(at))
    for field in fields:
        if pa.types.is_nested(field.type) or "binary" in str(field.type):
            raise UsageError(f"--keep-columns needs text, numbers or times in {field.name!r}.")
    return pa.schema(fields)


def _read_whole(url: str, reading: Reading, wanted: Sequence[str]) -> pa.Table:
    # A feature table's header need not have the column `image`.
    peek = peek_delimited(url, reading) if files.suffix_of(url) in DELIMITED_SUFFIXES else None
    if peek:
        data = to_utf8(files.read(url), reading.encoding, url)
        table = parse_delimited(data, url, reading, peek.header)
    else:
        table = manifest.read_table(url, reading)
    return _tidy(table, _choose(table.schema, url, reading, wanted))


def _read_groups(url: str, schema: pa.Schema, groups: list[int]) -> pa.Table:
    return _tidy(read_labels(url, schema.names, groups), schema)


def _tidy(table: pa.Table, schema: pa.Schema) -> pa.Table:
    """Every part gets the same types, and all text the one type that a CSV escapes."""
    columns = {"image": table[schema[0].name].cast(pa.string())}
    for field in list(schema)[1:]:
        kind = getattr(field.type, "value_type", field.type)
        is_text = pa.types.is_null(kind) or "string" in f"{kind} {table[field.name].type}"
        column = table[field.name].cast(pa.string() if is_text else kind)
        if pa.types.is_floating(kind):  # JSON has no NaN.
            column = pc.if_else(pc.is_finite(column), column, None)
        columns[field.name] = column
    return pa.table(columns).filter(columns["image"].is_valid()).sort_by("image")
