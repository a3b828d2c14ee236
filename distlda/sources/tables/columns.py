"""Columns of embeddings, of frames, of weighted words or of plain numbers, to blocks."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from glob import escape

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from distlda.errors import BadRowError, DistldaError
from distlda.sources.delimited import find_column, find_tags_column
from distlda.sources.reading import Reading
from distlda.sources.tables.batch import check_values
from distlda.sources.tag_columns import TAG_NAME
from distlda.sources.tag_syntax import plain_name
from distlda.sources.tags import is_list, list_starts
from distlda.storage.blocks import Block, Form, Frames
from distlda.storage.specs import BlockSpec, CountsSpec, FramesSpec, VectorSpec
from distlda.validation import unknown

# Fewer columns that are numbered, such as x1 and x2, are seldom an embedding.
MIN_NUMBERED = 3


@dataclass(frozen=True)
class Feature:
    """One block of a table. Given to --features, its `name` finds the same columns again."""

    name: str
    form: Form
    plain: tuple[str, ...] = ()  # the columns that hold one of its numbers each, if it is not one
    width: int = 0
    typical_frames: int = 0

    @property
    def columns(self) -> tuple[str, ...]:
        return self.plain or (self.name,)


def _is_number(kind: pa.DataType) -> bool:
    return pa.types.is_floating(kind) or pa.types.is_integer(kind)


def form_of_column(kind: pa.DataType, named: bool = False) -> Form | None:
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


def in_counting_order(name: str) -> list[str | int]:
    """A key by which part2 comes before part10."""
    return [int(run) if at % 2 else run for at, run in enumerate(re.split(r"(\d{1,30})", name))]


def find_features(schema: pa.Schema, reading: Reading, url: str) -> list[Feature]:
    """Those that were named, or else all that are plainly features. Widths are yet to be found."""
    if reading.features:
        return _named_features(schema, reading.features, url)
    tags_at = find_tags_column(schema.names, reading, url)
    fields = [field for at, field in enumerate(schema) if at != tags_at]
    found = [Feature(f.name, form) for f in fields if (form := form_of_column(f.type))]
    if tags_at is None:
        # A list of numbers in a column such as label_ids would give the answers away.
        found = [feature for feature in found if not TAG_NAME.fullmatch(plain_name(feature.name))]
    if found:
        return found
    families = defaultdict(list)
    for field in fields:
        numbered = re.fullmatch(r"(\D*)\d+", field.name.strip())
        if numbered and _is_number(field.type):
            families[numbered[1]].append(pa.types.is_floating(field.type))
    if {"x", "y"} <= set(map(plain_name, families)):
        return []  # The corners of a shape in the image.
    # Columns of whole numbers may be tags. A few among floats are units that never fire.
    return [
        _plain_feature(schema, [f"{escape(prefix)}[0-9]*"], url)
        for prefix, is_float in families.items()
        if len(is_float) >= MIN_NUMBERED and 2 * sum(is_float) >= len(is_float)
    ]


def _named_features(schema: pa.Schema, wanted: Iterable[str], url: str) -> list[Feature]:
    """Plain columns that are named one by one make one vector. So does each pattern."""
    found, singles = [], []
    for name in wanted:
        if (at := find_column(schema.names, name, url)) is None:
            found.append(_plain_feature(schema, name.split(","), url))
        elif form := form_of_column(schema[at].type, named=True):
            found.append(Feature(schema.names[at], form))
        elif _is_number(schema[at].type):
            singles.append(name)
        else:
            raise DistldaError(
                f"The column {name!r} of {url} holds {schema[at].type}, not features."
            )
    return found + ([_plain_feature(schema, singles, url)] if singles else [])


def _plain_feature(schema: pa.Schema, patterns: list[str], url: str) -> Feature:
    numeric = sorted((f.name for f in schema if _is_number(f.type)), key=in_counting_order)
    columns: list[str] = []
    for pattern in (pattern.strip().casefold() for pattern in patterns):
        folded = ((name, name.strip().casefold()) for name in numeric)
        found = [name for name, own in folded if own == pattern or fnmatchcase(own, pattern)]
        if not found:
            raise unknown("column", pattern, numeric or schema.names, url)
        columns += found
    if twice := [name for name in columns if len(schema.get_all_field_indices(name)) > 1]:
        raise DistldaError(f"{url} has several columns named {twice[0]!r}. Keep one.")
    columns = list(dict.fromkeys(columns))
    return Feature(",".join(patterns), "dense", tuple(columns), len(columns))


def with_width(feature: Feature, column: pa.Array) -> Feature:
    """The commonest width in these rows of its column. It stays 0 if all are empty."""
    vectors = pc.list_flatten(column) if feature.form == "frames" else column
    lengths = np.bincount(np.diff(list_starts(vectors)), minlength=1)
    lengths[0] = 0
    frames = len(vectors) // max(1, len(column)) + 1 if feature.form == "frames" else 0
    return replace(feature, width=int(lengths.argmax()), typical_frames=frames)


def read_feature(feature: Feature, rows: pa.RecordBatch) -> tuple[BlockSpec, Block]:
    """Raises BadRowError with the place of a bad row among these, and its problem."""
    if feature.plain:
        return VectorSpec(feature.name, feature.width), _plain(feature.plain, rows)
    column = rows[feature.name]
    try:
        if form_of_column(column.type, named=True) != feature.form and column.null_count < len(
            rows
        ):
            raise BadRowError(0, f"holds {column.type}, unlike the table's other parts,")
        if column.type == pa.null():
            raise BadRowError(0, "has nothing")
        if feature.form == "counts":
            return _counts(feature.name, column)
        if feature.form == "frames":
            spec = FramesSpec(feature.name, feature.typical_frames, feature.width)
            return spec, _frames(column, feature.width)
        return VectorSpec(feature.name, feature.width), _matrix(column, feature.width)
    except BadRowError as error:
        raise BadRowError(
            error.args[0], f"{error.args[1]} in the column {feature.name!r}"
        ) from None


def _plain(columns: tuple[str, ...], rows: pa.RecordBatch) -> np.ndarray:
    matrix = np.empty((len(columns), len(rows)), np.float32)
    for at, name in enumerate(columns):
        try:
            if not _is_number(rows[name].type):
                raise BadRowError(0, "has no number")
            matrix[at] = _numbers(rows[name], np.arange(len(rows)), counts=False)
        except BadRowError as error:
            raise BadRowError(error.args[0], f"{error.args[1]} in the column {name!r}") from None
    return np.ascontiguousarray(matrix.T)


def _numbers(values: pa.Array, starts: np.ndarray, counts: bool) -> np.ndarray:
    """`starts` says where each row's values start. A float32 column is not copied."""
    if values.type != pa.float32():
        values = values.cast(pa.float64(), safe=False)
    numbers = values.to_numpy(zero_copy_only=False)
    try:
        check_values(numbers, counts)
    except BadRowError as error:
        raise _in_row(error, starts) from None
    return numbers.astype(np.float32, copy=counts)


def _in_row(error: BadRowError, starts: np.ndarray) -> BadRowError:
    return BadRowError(int(np.searchsorted(starts, error.args[0], "right")) - 1, error.args[1])


def _matrix(lists: pa.Array, width: int) -> np.ndarray:
    starts = list_starts(lists)
    lengths = np.diff(starts)
    if (lengths != width).any():
        row = int((lengths != width).argmax())
        raise BadRowError(row, f"has {lengths[row]} values where the others have {width}")
    return _numbers(pc.list_flatten(lists), starts, counts=False).reshape(-1, width)


def _frames(column: pa.Array, width: int) -> Frames:
    starts = list_starts(column)
    try:
        return Frames(starts, _matrix(pc.list_flatten(column), width))
    except BadRowError as error:
        raise _in_row(error, starts) from None


def _counts(name: str, column: pa.Array) -> tuple[BlockSpec, Block]:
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
