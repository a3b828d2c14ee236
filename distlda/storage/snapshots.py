"""Snapshots: one source at one time. Each lists its images, their tags and their cached features.

A snapshot never changes. It is a list of Parquet parts, so that two snapshots share the parts in
which they do not differ, and the client holds only that list.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import BadRowError, DistldaError
from distlda.storage.blocks import Block, Layout, join_blocks
from distlda.storage.keys import KEY, key_words
from distlda.storage.segments import read_blocks
from distlda.storage.tables import read_parquet, write_by_checksum

ROWS_AT_ONCE = 16_384
BYTES_AT_ONCE = 64 * 2**20
Transform = Callable[[list[Block]], list[Block]]
SCHEMA = pa.schema(
    [
        ("image", pa.string()),  # as the source spells it
        ("tags", pa.list_(pa.string())),
        ("file", KEY),  # hash of where the image is
        ("key", KEY),  # hash of where it is and which version
        ("content", pa.uint64()),  # hash of its features
        ("segment", pa.string()),
        ("row", pa.int32()),
    ]
)
FAILURES = pa.schema(
    [
        ("image", pa.string()),
        ("key", KEY),
        ("cause", pa.string()),
        ("permanent", pa.bool_()),  # the same version would fail again
        ("new", pa.bool_()),  # no accepted run had listed the image
    ]
)
# An image, a tag that distlda wrote to its sidecar, and whether a person has deleted it since.
# Those that are still there are listed only for images that also have a person's tags.
Exported = tuple[str, str, bool]
EXPORTED = pa.schema([("image", pa.string()), ("tag", pa.string()), ("deleted", pa.bool_())])
ADVICE = "Run `distlda ingest` on the store's source again, which rebuilds it without encoding."

# "tags" was taken by a command that reads tags, and "annotated" by one that does not.
Role = Literal["tags", "annotated"]


def rows_at_once(row_bytes: int) -> int:
    return max(1, min(ROWS_AT_ONCE, BYTES_AT_ONCE // row_bytes))


def is_tagged(table: pa.Table) -> np.ndarray:
    return pc.list_value_length(table["tags"]).to_numpy() > 0


def part_url(store: str, name: str) -> str:
    return f"{store}/index/{name}.parquet"


@dataclass(frozen=True)
class Part:
    """What a store's head says of one part. Formats 1 and 2 give only the first three."""

    name: str
    rows: int
    tagged: int
    first: str = ""  # no name in it, failed ones included, sorts before this
    last: str = "\U0010ffff"
    source: str | None = None
    origin: str = ""  # stands for what it was made from; while that stays, so does the part
    asked: int = 0  # the images whose features were asked for, failed ones included
    failures: str | None = None  # the name of its `FAILURES`
    failed: int = 0

    @classmethod
    def write(cls, store: str, table: pa.Table) -> "Part":
        table = table.select(SCHEMA.names).cast(SCHEMA)
        name = write_by_checksum(f"{store}/index", table)
        bounds = (text or "" for text in pc.min_max(table["image"]).as_py().values())
        return cls(name, len(table), int(is_tagged(table).sum()), *bounds, asked=len(table))  # type: ignore[arg-type,misc]

    def read(self, store: str, columns: Sequence[str] = SCHEMA.names) -> pa.Table:
        url, schema = part_url(store, self.name), pa.schema(map(SCHEMA.field, columns))
        if self.name.startswith("xxh-"):
            return read_parquet(url, schema.names, advice=ADVICE)
        # Formats 1 and 2 kept no hash of the features. One of the version tells as many apart.
        table = read_parquet(url, [name for name in SCHEMA.names if name != "content"])
        table = table.append_column("content", [key_words(table["key"])[:, 0]])
        return table.select(schema.names).cast(schema)

    def read_failures(self, store: str) -> pa.Table:
        if self.failures is None:
            return FAILURES.empty_table()
        return read_parquet(part_url(store, self.failures), FAILURES.names, advice=ADVICE)


@dataclass(frozen=True)
class Snapshot:
    source: str
    role: Role
    parts: tuple[Part, ...]
    # Set while most new images fail: how many did not. Until a run passes, they all count as new.
    unaccepted: int | None = None
    forgiven: int = 0  # failures that a store of format 1 or 2 knew of, but not by name
    has_keywords: bool = False  # whether its tags come from photos' keywords
    exported: str | None = None  # the name of its `EXPORTED`

    def read_exported(self, store: str) -> list[Exported]:
        if self.exported is None:
            return []
        table = read_parquet(part_url(store, self.exported), EXPORTED.names, advice=ADVICE)
        return list(zip(*table.to_pydict().values(), strict=True))


def write_exported(store: str, rows: Sequence[Exported]) -> str | None:
    if not rows:
        return None
    columns = list(zip(*rows, strict=True))
    return write_by_checksum(f"{store}/index", pa.table(columns, schema=EXPORTED))


@dataclass(frozen=True)
class Partition:
    """The rows that one task works on. It holds no data, so the client's memory stays flat."""

    store: str
    part: Part
    start: int
    rows: int
    tagged_only: bool
    layout: Layout

    def read_rows(self, columns: Sequence[str] = SCHEMA.names) -> pa.Table:
        """Its rows of the snapshot."""
        if not self.tagged_only:
            return self.part.read(self.store, columns).slice(self.start, self.rows)
        table = self.part.read(self.store)
        return table.filter(is_tagged(table)).slice(self.start, self.rows).select(list(columns))

    def read_blocks(self, table: pa.Table, transform: Transform | None = None) -> list[Block]:
        """The features of some of its rows. Those that need a `transform` may be large."""
        if transform is None:
            return read_blocks(self.store, table, self.layout.forms)
        step = rows_at_once(4 * self.layout.row_bytes)
        pieces = []
        for start in range(0, len(table), step):
            some = table.slice(start, step)
            try:
                pieces.append(transform(read_blocks(self.store, some, self.layout.forms)))
            except BadRowError as error:
                row, problem = error.args
                raise DistldaError(f"The table's row {some['image'][row]} {problem}.") from None
        return [join_blocks(column) for column in zip(*pieces, strict=True)]

    def read(self, transform: Transform | None = None) -> tuple[pa.Table, list[Block]]:
        table = self.read_rows()
        return table, self.read_blocks(table, transform)


@dataclass(frozen=True)
class StoredRows:
    """The rows of one snapshot, or of all that a store stands for, ready to be read."""

    store: str
    parts: tuple[Part, ...]
    layout: Layout

    @property
    def names(self) -> list[str]:
        """The parts' names, which stand for their content."""
        return [part.name for part in self.parts]

    def count(self, tagged_only: bool = False) -> int:
        return sum(part.tagged if tagged_only else part.rows for part in self.parts)

    def partitions(self, most_rows: int, tagged_only: bool = False) -> list[Partition]:
        return [one for part in self.parts for one in self.split(part, most_rows, tagged_only)]

    def split(self, part: Part, most_rows: int, tagged_only: bool = False) -> list[Partition]:
        rows = part.tagged if tagged_only else part.rows
        pieces = -(-rows // most_rows)
        edges = [(rows * piece // pieces, rows * (piece + 1) // pieces) for piece in range(pieces)]
        return [Partition(self.store, part, a, b - a, tagged_only, self.layout) for a, b in edges]
