"""Parquet files that hold the images themselves, as Hugging Face's data sets do."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from distlda.sources.folders import name_in
from distlda.sources.listing import of_columns
from distlda.sources.manifest import find_rules, how_read, read_manifest
from distlda.sources.parquet_files import open_parquet
from distlda.sources.pieces import IMAGES, Found, Piece
from distlda.sources.reading import Reading, TagUse
from distlda.sources.walk import File
from distlda.storage.retry import retried

# Only the names and the tags are read, which are a small share of such a file.
BYTES_PER_CORE_SECOND = 1e9


@retried
def holds_images(url: str, field: pa.Field) -> bool:
    """Hugging Face's column has `bytes` and `path`, and no bytes where the images are files."""
    if not pa.types.is_struct(field.type) or "bytes" not in field.type.names:
        return False
    with open_parquet(url) as file:
        first = next(file.iter_batches(1, columns=[field.name]), None)
    return first is not None and first[0].field("bytes")[0].is_valid


def cell_pieces(
    root: str, tables: Sequence[File], column: str, reading: Reading, use: TagUse
) -> list[Piece]:
    rules = find_rules([table.url for table in tables], reading, use) if len(tables) > 1 else None

    def piece(table: File) -> Piece:
        prefix = f"{name_in(root, table.url)}/" if len(tables) > 1 else ""
        read = partial(read_manifest, table.url, reading, use, None, rules)
        seconds = table.size / BYTES_PER_CORE_SECOND
        return Piece(table.url, partial(_read_names, table, column, prefix, read), seconds)

    return list(map(piece, tables))


def _read_names(
    table: File, column: str, prefix: str, read: Callable[[], pa.Table]
) -> Iterator[Found]:
    """An image is named by its path. Where two rows have the same one, each gets its row too."""
    manifest = read()
    rows, names = pa.arange(0, len(manifest)), manifest["image"]
    numbers = pc.add(rows, 1).cast(pa.string())
    if pc.count_distinct(names).as_py() < len(names):
        names = pc.binary_join_element_wise(numbers, names, "/")
    listed = of_columns(
        image=pc.binary_join_element_wise(prefix, names, ""),
        tags=manifest["tags"],
        url=pa.repeat(table.url, len(rows)),
        version=pa.repeat(table.version, len(rows)),
        member=pc.binary_join_element_wise(numbers, column, "."),
        start=rows,
    )
    yield Found({IMAGES: listed}, remarks=[how_read(manifest)])
