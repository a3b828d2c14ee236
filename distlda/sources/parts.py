"""A source's listing, in parts that are stored under the digest of what they hold."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from distlda.errors import DamageError
from distlda.sources.listing import SCHEMA
from distlda.sources.slices import Slice, discard
from distlda.storage import files
from distlda.storage.snapshots import Exported
from distlda.storage.tables import read_parquet, write_parquet

KEY = pa.binary(16)


@dataclass(frozen=True)
class ListingPart:
    """Some thousands of a source's images. No other part of the listing has any of them."""

    url: str
    digest: str  # of the rows, in their order and with their tags
    rows: int
    tagged: int  # how many of the rows have a tag
    first: str  # the lowest `image`
    last: str  # the highest

    def read(self, columns: list[str] | None = None) -> pa.Table:
        """The columns of `listing.SCHEMA`, then `file` and `key`.

        `file` stands for an image's place, and `key` for its place and its version.
        """
        try:
            return read_parquet(self.url, columns)
        except DamageError:
            raise discard(self.url) from None


@dataclass(frozen=True)
class FolderFiles:
    """What was found in a folder of images, for the step that reads their tags."""

    images: list[Slice]  # also those that --include or --exclude leave out
    sidecars: list[Slice]  # where `image` is the name of their image without its suffix
    descriptions: list[Slice]  # the files that speak of many images, such as metadata.jsonl
    has_texts: bool  # whether there is any .txt file


@dataclass(frozen=True)
class Listing:
    parts: list[ListingPart]
    passed_over: Counter[str] = field(default_factory=Counter)  # what is no image, by kind
    tags_from: str = ""  # such as "the column 'labels'"
    folder_files: FolderFiles | None = None
    has_keywords: bool = False  # whether tags come from photos' keywords
    exported: Sequence[Exported] = ()

    @property
    def rows(self) -> int:
        return sum(part.rows for part in self.parts)

    @property
    def tagged(self) -> int:
        return sum(part.tagged for part in self.parts)


def write_part(folder: str, table: pa.Table) -> ListingPart:
    """Store these rows, unless they are there already."""
    digest = _digest(table)
    url = f"{folder}/{digest}.parquet"
    if not files.is_file(url):
        write_parquet(url, table if "key" in table.column_names else _with_keys(table))
    first, last = pc.min_max(table["image"]).as_py().values()
    tagged = np.count_nonzero(pc.list_value_length(table["tags"]).to_numpy())
    return ListingPart(url, digest, len(table), int(tagged), first, last)


def keep_parts(folder: str, parts: Collection[ListingPart]) -> None:
    """Delete whatever else is in `folder`."""
    files.keep_only(folder, (files.base_name(part.url) for part in parts))


def _digest(table: pa.Table) -> str:
    tags = table["tags"]
    texts = [table[name] for name in ("image", "url", "version", "member")]
    texts.append(pc.list_flatten(tags))
    numbers = [table["start"], table["size"], pc.list_value_length(tags)]
    digest = xxhash.xxh3_128()
    for column in (*numbers, *map(pc.binary_length, texts)):
        digest.update(column.to_numpy().astype("<i8").tobytes())
    for chunk in (chunk for column in texts for chunk in column.chunks if len(chunk)):
        _, offsets, data = chunk.buffers()
        start, end = np.frombuffer(offsets, np.int32)[[chunk.offset, chunk.offset + len(chunk)]]
        digest.update(data[start:end])
    return digest.hexdigest()


def _with_keys(table: pa.Table) -> pa.Table:
    """Stores hold these keys, so a change to them would have every image read again."""
    place = pc.binary_join_element_wise(table["url"], table["member"], "\0")
    keys = _hash_each(place), _hash_each(pc.binary_join_element_wise(place, table["version"], "\0"))
    return table.select(SCHEMA.names).append_column("file", keys[0]).append_column("key", keys[1])


def _hash_each(texts: pa.ChunkedArray) -> pa.Array:
    digests = [blake2b(text, digest_size=16).digest() for text in texts.cast("binary").to_pylist()]
    return pa.Array.from_buffers(KEY, len(digests), [None, pa.py_buffer(b"".join(digests))])
