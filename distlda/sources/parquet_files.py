"""Users' Parquet: one file, or the parts that Spark and Dask write into a folder."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from distlda.errors import DistldaError
from distlda.sources.reading import Reading
from distlda.sources.tag_columns import TAG_NAME
from distlda.sources.tag_syntax import plain_name
from distlda.sources.tags import is_list, list_starts
from distlda.storage import files
from distlda.storage.retry import retried

PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")
# A table's rules are settled on all its rows up to this many, and past that on a sample as large.
SAMPLE_ROWS = 250_000
_SAMPLED_PLACES = 8


class Footer(NamedTuple):
    url: str
    schema: pa.Schema
    rows: list[int]  # of each row group
    sizes: list[int]  # of each row group, in bytes before compression
    complete: frozenset[str]  # the columns that are known to have no null


@contextmanager
def open_parquet(url: str) -> Iterator[pq.ParquetFile]:
    try:
        with files.reading(url) as stream:
            # Otherwise Arrow holds a whole row group, which may be the whole file.
            yield pq.ParquetFile(stream, buffer_size=2**22, pre_buffer=False)
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError, UnicodeError, OSError) as error:
        # Arrow reports a damaged page as a plain OSError with no number.
        if isinstance(error, OSError) and (error.errno or type(error) is not OSError):
            raise
        cause = " ".join(str(error).split())
        raise DistldaError(f"{url} is not a whole Parquet file ({cause}).") from None


def read_footers(urls: Sequence[str]) -> list[Footer]:
    """Raises if the parts do not all have the same columns."""
    footers = files.concurrently(_read_footer, urls)
    first = footers[0]
    for footer in footers[1:]:
        if odd := sorted(_own_columns(first.schema) ^ _own_columns(footer.schema)):
            raise DistldaError(
                f"{footer.url} and {first.url} differ in the column {odd[0]!r}, so they are not "
                "parts of one table. Give them the same columns, or a folder each."
            )
    return footers


def _own_columns(schema: pa.Schema) -> set[str]:
    """pandas writes its index as a column in some parts only."""
    return {name for name in schema.names if not name.startswith("__")}


@retried
def _read_footer(url: str) -> Footer:
    with open_parquet(url) as file:
        groups = [file.metadata.row_group(at) for at in range(file.num_row_groups)]
        complete = frozenset(
            file.schema.column(at).path
            for at in range(file.metadata.num_columns)
            if file.schema.column(at).physical_type in ("BYTE_ARRAY", "INT32", "INT64")
            and all((s := group.column(at).statistics) and s.null_count == 0 for group in groups)
        )
        sizes = [group.total_byte_size for group in groups]
        return Footer(url, file.schema_arrow, [g.num_rows for g in groups], sizes, complete)


def _folder_values(url: str) -> dict[str, str | None]:
    """Spark leaves out a column by which it partitions, and names folders column=value."""
    pairs = (level.partition("=") for level in url.split("/")[:-1] if "=" in level)
    return {
        unquote(name): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for name, _, value in pairs
    }


def with_folder_columns(schema: pa.Schema, url: str, reading: Reading) -> pa.Schema:
    """Only those named as tags are added, or folders such as part=0 and part=1 would be a tag."""
    for name in sorted(_folder_values(url).keys() - set(schema.names)):
        if (
            TAG_NAME.fullmatch(plain_name(name))
            or name.casefold() == reading.tags_column.casefold()
        ):
            schema = schema.append(pa.field(name, pa.string()))
    return schema


@retried
def read_labels(
    url: str, columns: Sequence[str], row_groups: Sequence[int] | None = None
) -> pa.Table:
    """Columns of names and tags, each once and in the order asked."""
    with open_parquet(url) as file:
        groups = range(file.num_row_groups) if row_groups is None else row_groups
        table = file.read_row_groups(groups, _stored(file.schema_arrow, columns))
        return _as_labels(table, file.schema_arrow, url, columns)


def iter_labels(
    file: pq.ParquetFile, url: str, columns: Sequence[str], row_groups: Sequence[int], rows: int
) -> Iterator[pa.Table]:
    """As `read_labels`, in tables of `rows` rows."""
    for batch in file.iter_batches(rows, row_groups, _stored(file.schema_arrow, columns)):
        yield _as_labels(batch, file.schema_arrow, url, columns)


def _stored(schema: pa.Schema, columns: Sequence[str]) -> list[str]:
    """Of Hugging Face's images, only the paths are read."""
    fields = (field for field in schema if field.name in columns)
    is_image = {"bytes", "path"}.issubset
    return [
        f"{f.name}.path" if pa.types.is_struct(f.type) and is_image(f.type.names) else f.name
        for f in fields
    ]


def _as_labels(
    table: pa.Table | pa.RecordBatch, schema: pa.Schema, url: str, columns: Sequence[str]
) -> pa.Table:
    in_folders, classes = _folder_values(url), _class_names(schema)
    # Arrow forgets how many rows a table has if it has no column.
    labels = {} if columns else {"": pa.nulls(len(table))}
    for name in dict.fromkeys(columns):
        places = table.schema.get_all_field_indices(name)
        if len(places) > 1:
            raise DistldaError(f"{url} has {len(places)} columns named {name!r}. Keep one.")
        if not places:
            column = pa.repeat(pa.scalar(in_folders.get(name), pa.string()), len(table))
        elif name in classes:
            column = _name_classes(pa.table({name: table[name]})[0].combine_chunks(), classes[name])
        elif pa.types.is_dictionary(table[name].type):
            column = table[name].cast(table[name].type.value_type)
        else:
            column = table[name]
        labels[name] = column
    return pa.table(labels)


def _class_names(schema: pa.Schema) -> dict[str, pa.Array]:
    """Hugging Face stores a class as its number, and the names in the file's metadata."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        inner = {
            name: kind[0] if isinstance(kind, list) else kind.get("feature", kind)
            for name, kind in features.items()
        }
        classes = {n: k for n, k in inner.items() if isinstance(k, dict) and "names" in k}
        return {name: pa.array(kind["names"], pa.string()) for name, kind in classes.items()}
    except (TypeError, LookupError, ValueError, AttributeError):
        return {}


def _name_classes(numbers: pa.Array, names: pa.Array) -> pa.Array:
    """As lists, so that a class such as "tench, Tinca tinca" stays whole. -1 is no class."""
    is_several = is_list(numbers.type)
    flat = pc.list_flatten(numbers) if is_several else numbers
    if not pa.types.is_integer(flat.type):
        return numbers
    named = names.take(pc.index_in(flat.cast(pa.int64()), pa.array(np.arange(len(names)))))
    starts = list_starts(numbers) if is_several else np.arange(len(flat) + 1)
    return pa.ListArray.from_arrays(starts, named)


def sample_labels(footers: Sequence[Footer], columns: Sequence[str]) -> pa.Table:
    """The whole of a small table, or the first rows of row groups from all over a large one."""
    places = [(f.url, at) for f in footers for at, rows in enumerate(f.rows) if rows]
    if sum(sum(footer.rows) for footer in footers) <= SAMPLE_ROWS:
        urls = list(dict.fromkeys(url for url, _ in places)) or [footers[0].url]
        tables = files.concurrently(lambda url: read_labels(url, columns), urls)
    else:
        spread = np.unique(np.linspace(0, len(places) - 1, _SAMPLED_PLACES).astype(int))
        rows = SAMPLE_ROWS // len(spread)
        chosen = [places[at] for at in spread]
        tables = files.concurrently(lambda p: _first_labels(p[0], p[1], columns, rows), chosen)
    try:
        return pa.concat_tables(tables, promote_options="permissive")
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        raise DistldaError(
            f"The parts beside {footers[0].url} differ in the type of a column ({error}). "
            "Write them all with one schema."
        ) from None


@retried
def _first_labels(url: str, row_group: int, columns: Sequence[str], rows: int) -> pa.Table:
    with open_parquet(url) as file:
        return next(iter_labels(file, url, columns, [row_group], rows))
