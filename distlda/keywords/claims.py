"""Claims: what one file says of one image's tags. Tasks find them, and sort them by image.

A claim is a row with the columns `image` and `text`. Its kind says what the text is.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import pyarrow as pa

from distlda.keywords.sidecars import is_one_picture
from distlda.sources.pieces import Found
from distlda.sources.slices import Range, Slice, read_range
from distlda.storage import files

TXT = "txt"  # a text sidecar, without what distlda added
YOLO = "yolo"  # JSON: the folder of the label file, and the numbers of its classes
VOC, METADATA = "voc", "metadata"  # JSON: a list of tags
XMP, EMBEDDED = "xmp", "embedded"  # JSON: a note
EXPORTED = "exported"  # JSON: distlda's tags in a text sidecar, and those that were deleted
UNREAD = "unread"  # why one of the image's sidecars cannot be read
REFUSED = "refused"  # why the image itself cannot be read
WARNING = "warning"  # for the log
# In these two, `image` is the name of a sidecar.
ADDED = "added"  # JSON: the tags that distlda added to it
VOC_APART = "voc apart"  # JSON: the note of an annotation that lies beside no image


class Claims:
    """Gathers the claims of one task."""

    def __init__(self) -> None:
        self._rows: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self.used: Counter[str] = Counter()  # files that turned out to be sidecars, by suffix
        self.remarks: set[str] = set()

    def add(self, kind: str, images: Sequence[str], value: Any) -> None:
        text = value if isinstance(value, str) else json.dumps(value)
        self._rows[kind] += ((image, text) for image in images)

    def texts(self, kind: str) -> pa.Array:
        return pa.array([text for _, text in self._rows.get(kind, ())], pa.string())

    def found(self) -> Found:
        tables = {
            kind: pa.table({"image": [row[0] for row in rows], "text": self.texts(kind)})
            for kind, rows in self._rows.items()
            if rows
        }
        return Found(tables, self.used, sorted(self.remarks))


def read_claims(slices: Sequence[Slice], names: Range) -> Iterator[tuple[str, str]]:
    for table in read_range(slices, names):
        yield from zip(table["image"].to_pylist(), table["text"].to_pylist(), strict=True)


def only_owner(claims: Claims, sidecar: str, images: list[str]) -> list[str]:
    """`images` if they are one picture, and otherwise none."""
    if is_one_picture(images):
        return images
    names = " or ".join(map(files.base_name, images))
    problem = f"{sidecar} is not used: it may belong to {names}. Name it after one in full."
    claims.add(WARNING, images[:1], problem)
    return []
