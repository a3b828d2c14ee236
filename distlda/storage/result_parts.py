"""The parts of a result: the images that were scored, and the tags that they were given."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.storage.result_files import SCHEMA, read_result_file
from distlda.storage.tables import read_parquet

# Beside each part. An image's `given` rows follow those of the image before it.
IMAGES = pa.schema(
    [
        ("image", pa.string()),
        ("key", pa.binary(16)),  # as in the snapshot; null where a failed image kept earlier tags
        ("content", pa.uint64()),
        ("given", pa.int32()),
    ]
)
CHANGES = pa.schema(
    [("image", pa.string()), ("tag", pa.string()), ("change", pa.string()), ("score", pa.float32())]
)
ADVICE = "Run `distlda annotate` again, which rebuilds it."


def part_name(number: int) -> str:
    return f"part-{number:06d}.parquet"


@dataclass(frozen=True)
class ResultPart:
    url: str
    digest: str  # changes when the part's content does
    rows: int  # how many images it lists; an estimate for a result of format 1
    source: str  # the SOURCE that its names belong to
    images: tuple[str, ...] = ()  # the URLs of its `IMAGES`, which format 1 lacks
    checksum: str | None = None
    is_users_file: bool = False

    def read(self) -> pa.Table:
        """A row for each tag that was given."""
        if self.is_users_file:
            return read_result_file(self.url)
        return read_parquet(self.url, SCHEMA.names, self.checksum, ADVICE)

    def read_with_kept(self) -> pa.Table:
        """The same, with the columns that were kept from the source."""
        return read_parquet(self.url, None, self.checksum, ADVICE)

    def read_images(self) -> pa.Table:
        tables = [read_parquet(url, IMAGES.names, advice=ADVICE) for url in self.images]
        return pa.concat_tables(tables) if tables else IMAGES.empty_table()

    def read_grouped(self) -> tuple[pa.Table, pa.Table]:
        """Its `IMAGES`, and the rows in their order."""
        rows, images = self.read(), self.read_images()
        if self.images and not self.is_users_file:
            return images, rows
        names = pc.unique(
            pa.chunked_array([*images["image"].chunks, *rows["image"].chunks], "utf8")
        )
        owner = pc.index_in(rows["image"], names).to_numpy()
        unknown = [pa.nulls(len(names), IMAGES.field(name).type) for name in ("key", "content")]
        given = np.bincount(owner, minlength=len(names)).astype(np.int32)
        grouped = pa.table([names, *unknown, given], schema=IMAGES)
        return grouped, rows.take(np.argsort(owner, kind="stable"))

    def read_tags(self) -> pa.Table:
        """`image` and `tags`, for every image that was scored, even if it was given no tag."""
        images, rows = self.read_grouped()
        # Through buffers, because pyarrow loads pandas to convert to or from NumPy, which is slow.
        given = np.from_dlpack(images["given"].combine_chunks())
        edges = pa.py_buffer(np.concatenate([[0], given.cumsum()]).astype(np.int32))
        starts = pa.Array.from_buffers(pa.int32(), len(given) + 1, [None, edges])
        tags = pa.ListArray.from_arrays(starts, rows["tag"].combine_chunks())
        return pa.Table.from_arrays([images["image"], tags], ["image", "tags"])
