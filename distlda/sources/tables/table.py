"""Telling whether a SOURCE is a feature table, and reading it."""

from collections.abc import Callable, Iterator
from typing import Any

from distlda.sources.delimited import find_column
from distlda.sources.manifest import open_parquet
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tables.arff import read_arff
from distlda.sources.tables.batch import Batch
from distlda.sources.tables.ldac import read_ldac
from distlda.sources.tables.parquet import feature_columns, read_parquet_table
from distlda.storage import files
from distlda.storage.files import suffix_of

Reader = Callable[[str, Reading, TagUse], Iterator[Batch]]
_READERS = {".arff": read_arff, ".dat": read_ldac, ".ldac": read_ldac, ".lda-c": read_ldac}
_PLAINLY_FEATURES = ("embedding", "embeddings", "feature", "features", "vector")


def find_reader(url: str, reading: Reading, wants_images: bool) -> Reader | None:
    """A Parquet file with both paths and features is a manifest if the step `wants_images`."""
    if suffix_of(url) not in (*_READERS, ".parquet") or not files.is_file(url):
        return None
    if suffix_of(url) in _READERS:
        return _READERS[suffix_of(url)]
    with open_parquet(url) as file:
        schema = file.schema_arrow
        columns = feature_columns(schema, reading, url)
        image_at = find_column(schema.names, reading.image_column, url)
        if not columns or {"key", "status"} <= set(schema.names):
            return None
        if reading.features or image_at is None:
            return read_parquet_table
        if wants_images:
            return None
        # A manifest's other columns, such as a box, are no features.
        first: Any = next(file.iter_batches(8, columns=[schema.names[image_at]]), [[]])[0]
        paths = (files.resolve(files.parent(url), str(path)) for path in first)
        is_plain = any(name.lower() in _PLAINLY_FEATURES for name in columns)
        return read_parquet_table if is_plain or not any(map(files.stat, paths)) else None
