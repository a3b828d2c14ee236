"""The table that every kind of source comes to."""

from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import pyarrow as pa

T = TypeVar("T")

RAW_SUFFIXES = frozenset(
    f".{name}"
    for name in ("dng", "cr2", "cr3", "nef", "nrw", "arw", "raf", "orf", "rw2", "pef", "srw")
)
IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".tif", ".tiff", ".bmp", ".gif", ".avif"}
    | {".heic", ".heif", ".hif", ".mpo", ".jp2", ".j2k", ".jpf", ".jpx", ".jxl", ".psd"}
    | (RAW_SUFFIXES if find_spec("rawpy") else set())
)
SCHEMA = pa.schema(
    [
        ("image", pa.string()),
        ("tags", pa.list_(pa.string())),
        ("url", pa.string()),
        ("version", pa.string()),
        ("member", pa.string()),
        ("start", pa.int64()),
        ("size", pa.int64()),
    ]
)
MISSING = "missing"


class Entry(NamedTuple):
    image: str  # the name in results
    tags: list[str]
    url: str
    version: str  # changes when the file does; MISSING if there is no such file
    member: str = ""  # the name inside a shard
    start: int = 0  # a tar member's first byte, or a Parquet row
    size: int = 0  # in bytes


def batches(items: Iterable[T], size: int = 16_384) -> Iterator[list[T]]:
    remaining = iter(items)
    while batch := list(islice(remaining, size)):
        yield batch


def to_table(entries: Iterable[Entry]) -> pa.Table:
    """In batches, because a row costs ten times as much in Python as in Arrow."""
    tables = (pa.table(list(zip(*batch, strict=True)), schema=SCHEMA) for batch in batches(entries))
    return pa.concat_tables([SCHEMA.empty_table(), *tables])


def to_entries(table: pa.Table) -> list[Entry]:
    return [Entry(**row) for row in table.select(SCHEMA.names).to_pylist()]


def of_columns(**columns: Any) -> pa.Table:
    """A listing with these columns. The others are blank."""
    rows = len(columns["image"])
    blank = Entry("", [], "", "")._asdict()
    return pa.table(
        {
            name: columns[name]
            if name in columns
            else pa.repeat(pa.scalar(blank[name], kind), rows)
            for name, kind in zip(SCHEMA.names, SCHEMA.types, strict=True)
        },
        schema=SCHEMA,
    )
