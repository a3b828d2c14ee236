"""Parquet with columns of embeddings, of frames, or of weighted words."""

import logging
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from distlda.errors import BadRowError, DistldaError
from distlda.sources.delimited import find_column, find_tags_column
from distlda.sources.manifest import open_parquet, read_labels, tags_of_rows
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tables.batch import BATCH_ROWS, Batch, bad_row, check_values
from distlda.sources.tags import is_list, list_starts
from distlda.storage.blocks import Block, Frames
from distlda.storage.specs import BlockSpec, CountsSpec, FramesSpec, VectorSpec
from distlda.validation import unknown

log = logging.getLogger(__name__)

NAME_COLUMNS = ("id", "name", "item", "key")
# Frames can be thousands to a row.
FRAME_ROWS = 256


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def form_of_column(kind: pa.DataType, named: bool = False) -> str | None:
    """Lists of text and structs are bags only when `named`, since most are something else."""
    if pa.types.is_map(kind):
        return "counts" if _is_number(kind.item_type) else None
    if pa.types.is_struct(kind):
        return "counts" if named and all(_is_number(field.type) for field in kind) else None
    if not is_list(kind):
        return None
    inner = kind.value_type
    if _is_number(inner):
        return "dense"
    if is_list(inner):
        return "frames" if _is_number(inner.value_type) else None
    if pa.types.is_struct(inner):
        return "counts" if inner.num_fields == 2 and _is_number(inner[1].type) else None
    return "counts" if named else None


def feature_columns(schema: pa.Schema, reading: Reading, url: str) -> list[str]:
    """Those that were named, or else all that hold features."""
    tags_at = find_tags_column(schema.names, reading, url)
    if not reading.features:
        return [f.name for at, f in enumerate(schema) if at != tags_at and form_of_column(f.type)]
    names = []
    for name in reading.features:
        if (at := find_column(schema.names, name, url)) is None:
            raise unknown("column", name, schema.names, url)
        if not form_of_column(schema[at].type, named=True):
            raise DistldaError(
                f"The column {name!r} of {url} holds {schema[at].type}, not features."
            )
        names.append(schema.names[at])
    return names


def read_parquet_table(url: str, reading: Reading, use: TagUse) -> Iterator[Batch]:
    with open_parquet(url) as file:
        schema, rows = file.schema_arrow, file.metadata.num_rows
        columns = feature_columns(schema, reading, url)
        log.info("Features come from the columns %s.", ", ".join(columns))
        places = (find_column(schema.names, n, url) for n in (reading.image_column, *NAME_COLUMNS))
        name_column = next((schema.names[at] for at in places if at is not None), None)
        labels = read_labels(url, reading, name_column)
        names = pa.chunked_array([pa.array(np.arange(1, rows + 1)).cast(pa.string())])
        if name_column:
            names = pc.coalesce(labels[name_column].cast(pa.string()), names)
            labels = labels.drop_columns(name_column)
        tags = tags_of_rows(labels, names, url, reading, use)

        forms = [form_of_column(schema.field(name).type, named=True) for name in columns]
        widths: dict[str, int] = {}
        start = 0
        for batch in file.iter_batches(
            FRAME_ROWS if "frames" in forms else BATCH_ROWS, columns=columns
        ):
            read = []
            for name, form in zip(columns, forms, strict=True):
                try:
                    read.append(_READERS[str(form)](name, batch[name], widths))
                except BadRowError as error:
                    row, problem = start + error.args[0], f"{error.args[1]} in the column {name!r}"
                    called = f"called {names[row].as_py()!r}, " if name_column else ""
                    raise bad_row(url, row + 1, None, called + problem) from None
            own = (column.slice(start, len(batch)).to_pylist() for column in (names, tags))
            yield Batch(*own, *map(list, zip(*read, strict=True)))
            start += len(batch)


def _numbers(values: pa.Array, starts: np.ndarray, counts: bool) -> np.ndarray:
    numbers = values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    try:
        check_values(numbers, counts)
    except ValueError as error:
        is_bad = ~(np.abs(numbers) <= np.finfo(np.float32).max)
        first = (is_bad if is_bad.any() else numbers < 0).argmax()
        raise BadRowError(int(np.searchsorted(starts, first, "right")) - 1, str(error)) from None
    return numbers.astype(np.float32)


def _matrix(name: str, lists: pa.Array, widths: dict[str, int]) -> np.ndarray:
    starts = list_starts(lists)
    lengths = np.diff(starts)
    if len(lengths) == 0:
        if name not in widths:
            raise BadRowError(0, f"and the {FRAME_ROWS - 1} after it have no frames")
        return np.zeros((0, widths[name]), np.float32)
    width = widths.setdefault(name, int(np.bincount(lengths).argmax()) or 1)
    if (lengths != width).any():
        row = int((lengths != width).argmax())
        raise BadRowError(row, f"has {lengths[row]} values where the others have {width}")
    return _numbers(pc.list_flatten(lists), starts, counts=False).reshape(-1, width)


def _dense(name: str, column: pa.Array, widths: dict[str, int]) -> tuple[BlockSpec, Block]:
    matrix = _matrix(name, column, widths)
    return VectorSpec(name, matrix.shape[1]), matrix


def _frames(name: str, column: pa.Array, widths: dict[str, int]) -> tuple[BlockSpec, Block]:
    starts = list_starts(column)
    try:
        values = _matrix(name, pc.list_flatten(column), widths)
    except BadRowError as error:
        row = int(np.searchsorted(starts, error.args[0], "right")) - 1 if starts[-1] else 0
        raise BadRowError(row, error.args[1]) from None
    return FramesSpec(name, len(values) // len(column) + 1, values.shape[1]), Frames(starts, values)


def _counts(name: str, column: pa.Array, widths: dict[str, int]) -> tuple[BlockSpec, Block]:
    pair = pa.struct([("key", pa.string()), ("value", pa.float64())])
    if pa.types.is_struct(column.type):
        cells = (cell or {} for cell in column.to_pylist())
        pairs = [[item for item in cell.items() if item[1] is not None] for cell in cells]
        column = pa.array(pairs, pa.list_(pair))
    elif pa.types.is_map(column.type):
        column = pa.ListArray.from_arrays(column.offsets, column.values)
    starts, entries = list_starts(column), pc.list_flatten(column)
    is_weighted = pa.types.is_struct(entries.type)
    keys, values = entries.flatten() if is_weighted else (entries, pa.repeat(1.0, len(entries)))
    words = pc.dictionary_encode(keys.cast(pa.string()).fill_null(""))
    layout = (_numbers(values, starts, counts=True), np.array(words.indices), starts)
    block = csr_array(layout, (len(column), max(1, len(words.dictionary))))
    return CountsSpec(name, tuple(words.dictionary.to_pylist()), closed=False), block


_READERS = {"dense": _dense, "frames": _frames, "counts": _counts}
