"""Telling whether a SOURCE is a feature table, and cutting it into pieces for the workers."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa

from distlda.errors import DistldaError, UsageError
from distlda.sources.annotations import has_any_file
from distlda.sources.delimited import DELIMITED_SUFFIXES, find_column
from distlda.sources.folders import TABLE_FILES, name_in
from distlda.sources.kinds import manifest_parts
from distlda.sources.listing import IMAGE_SUFFIXES
from distlda.sources.names import is_hidden
from distlda.sources.parquet_files import PARQUET_SUFFIXES, open_parquet, read_footers
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tables.arff import find_arff
from distlda.sources.tables.batch import TablePiece
from distlda.sources.tables.columns import (
    MIN_NUMBERED,
    Feature,
    find_features,
    in_counting_order,
)
from distlda.sources.tables.ldac import find_ldac
from distlda.sources.tables.numbers import delimited_pieces, find_array, peek_delimited
from distlda.sources.tables.parquet import parquet_pieces
from distlda.sources.walk import File, find_file, walk
from distlda.sources.yes_no import is_scalar
from distlda.storage import files
from distlda.storage.files import suffix_of
from distlda.storage.retry import retried

_FINDERS = {".arff": find_arff, ".npy": find_array} | dict.fromkeys(
    (".dat", ".ldac", ".lda-c"), find_ldac
)
# One column of such a name, or numbered ones such as emb_0, emb_1 and emb_2.
_PLAINLY_FEATURES = re.compile(r"embeddings?|features?|vector|(emb|feat|vec|dim).*\*")
# A folder with more files than this that are not Parquet is no table.
_MAX_OTHER_FILES = 100


def find_table(
    url: str, reading: Reading, use: TagUse, wants_images: bool
) -> list[TablePiece] | None:
    """The pieces of a feature table in order, or None for any other SOURCE.

    A table with both paths and features is a manifest if the command `wants_images`. Of Parquet,
    this reads the footers, and a bounded sample from which the rules for all pieces are settled.
    """
    suffix, is_file = suffix_of(url), files.is_file(url)
    if is_file and suffix in _FINDERS:
        return _FINDERS[suffix](url, reading, use)
    if is_file and suffix in DELIMITED_SUFFIXES:
        if (peek := peek_delimited(url, reading)) is None:
            return None
        features = _features(peek.rows.schema, url, reading, wants_images, lambda c: peek.rows[c])
        return delimited_pieces(url, peek.header, features, reading, use) if features else None
    if is_file:
        parts = [find_file(url)] if suffix in PARQUET_SUFFIXES else []
    else:
        parts = table_parts(url) if files.is_folder(url) else []
    if not parts:
        return None
    first = parts[0].url
    schema = read_footers([first])[0].schema
    features = _features(schema, first, reading, wants_images, lambda c: _first_cells(first, c))
    if not features:
        return None
    footers = read_footers([part.url for part in parts])
    return parquet_pieces(url, footers, [part.version for part in parts], features, reading, use)


def _features(
    schema: pa.Schema,
    url: str,
    reading: Reading,
    wants_images: bool,
    first_cells: Callable[[str], pa.Array],
) -> Sequence[Feature]:
    """There are none if the table is a manifest or img2dataset's."""
    if {"key", "status"} <= set(schema.names):
        return []
    image_at = find_column(schema.names, reading.image_column, url)
    try:
        features = find_features(schema, reading, url)
    except UsageError as error:
        if image_at is None:
            raise
        raise UsageError(
            f"{error} A model that was trained on a feature table cannot tag images."
        ) from None
    if not features and image_at is None and not wants_images:
        _refuse_unnamed_numbers(schema, url)
    if reading.features or image_at is None:
        return features
    if wants_images or not features or not is_scalar(schema[image_at].type):
        return []
    if any(_PLAINLY_FEATURES.fullmatch(feature.name.lower()) for feature in features):
        return features
    # A manifest's other columns, such as a box, are no features.
    cells = [str(cell) for cell in first_cells(schema.names[image_at])[:8].to_pylist()]
    return [] if has_any_file(files.parent(url), cells) else features


def _refuse_unnamed_numbers(schema: pa.Schema, url: str) -> None:
    numbers = [field.name for field in schema if pa.types.is_floating(field.type)]
    if len(numbers) >= MIN_NUMBERED:
        raise DistldaError(
            f"{url} has no column named 'image'. If it lists images, name their column with "
            "--image-column. If its numbers are features, name those, as in --features "
            f"'{','.join(numbers[:3])}'."
        )


@retried
def _first_cells(url: str, column: str) -> pa.Array:
    with open_parquet(url) as file:
        return next(file.iter_batches(8, columns=[column]), [pa.array([])])[0]


def table_parts(folder: str) -> list[File]:
    """The Parquet files of a folder, or none if it also holds images or many other files."""
    found: list[File] = []
    others = 0
    # A folder that cannot be read stops the run only if it may hold parts.
    for file in walk(folder, is_excluded=lambda inner: not found and "=" not in inner):
        name = name_in(folder, file.url)
        if is_hidden(name):
            continue
        if re.search(TABLE_FILES, name):
            found.append(file)
        elif suffix_of(name) in IMAGE_SUFFIXES or (others := others + 1) > _MAX_OTHER_FILES:
            return []
        if suffix_of(name) == ".tar":
            return []
    return sorted(manifest_parts(folder, found), key=lambda file: in_counting_order(file.url))
