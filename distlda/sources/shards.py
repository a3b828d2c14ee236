"""WebDataset tar shards, in which the files of one sample share a name."""

import json
import posixpath
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import DistldaError
from distlda.sources.folders import name_in
from distlda.sources.listing import IMAGE_SUFFIXES, Entry, to_table
from distlda.sources.names import is_hidden, stem_of
from distlda.sources.pieces import IMAGES, Found, Piece
from distlda.sources.reading import Reading
from distlda.sources.tags import split_cells
from distlda.sources.text import decode_text
from distlda.sources.walk import File
from distlda.storage import files
from distlda.storage.files import suffix_of

BYTES_PER_CORE_SECOND = 50e6
MAX_TAG_FILE_BYTES = 16 * 2**20
_TAG_SUFFIXES = (".json", ".tags", ".cls", ".txt")
# WebDataset's names for a sample's fields, as in a.left.jpg. Those of a time or a version differ.
_FIELDS = re.compile(r"(\.[A-Za-z][\w-]*)+$")

Texts = dict[str, bytes]  # by the member's name


def shard_pieces(root: str, tars: Sequence[File], reading: Reading) -> list[Piece]:
    return [
        Piece(
            tar.url,
            partial(_read_shard, name_in(root, tar.url), tar, reading),
            tar.size / BYTES_PER_CORE_SECOND,
            (root, tar.version, reading.tags_column, reading.tag_separator, reading.encoding),
        )
        for tar in tars
    ]


def _read_shard(name: str, tar: File, reading: Reading) -> Iterator[Found]:
    table = scan_shard(tar, reading)
    names = pc.binary_join_element_wise(name, table["member"], "/")
    yield Found({IMAGES: table.set_column(0, "image", names)})


def scan_shard(tar: File, reading: Reading) -> pa.Table:
    """List a shard's images, each named by its member, with the byte range that holds it."""
    images, texts = read_members(tar.url)
    cells = [
        _tag_cell({suffix_of(name): texts[name] for name in own}, reading, f"{tar.url}/{image}")
        for image, own in zip(images, _texts_of_each(list(images), list(texts)), strict=True)
    ]
    tags = split_cells(cells, reading.tag_separator)
    return to_table(
        Entry(name, own, tar.url, tar.version, name, member.offset_data, member.size)
        for (name, member), own in zip(images.items(), tags, strict=True)
    )


def read_members(url: str) -> tuple[dict[str, tarfile.TarInfo], Texts]:
    """Where a tar's images are, and what those of its files hold that may give tags."""
    images: dict[str, tarfile.TarInfo] = {}
    texts: Texts = {}
    try:
        with files.reading(url) as stream, tarfile.open(fileobj=stream, mode="r:") as tar:
            for member in tar:
                name = posixpath.normpath(member.name)
                if not member.isfile() or is_hidden(name.replace("../", "")):
                    continue
                if suffix_of(name) in IMAGE_SUFFIXES:
                    images[name] = member
                elif suffix_of(name) in _TAG_SUFFIXES and member.size <= MAX_TAG_FILE_BYTES:
                    stream.seek(member.offset_data)
                    texts[name] = stream.read(member.size)
            # tarfile takes a cut or a damaged header for the end, which would drop images unseen.
            stream.seek(tar.offset)
            if stream.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
                raise tarfile.ReadError("no end-of-archive block")
    except tarfile.TarError as error:
        raise DistldaError(
            f"{url} is not a whole, uncompressed tar file ({error}). Replace it or remove it."
        ) from None
    return images, texts


def _texts_of_each(images: list[str], texts: list[str]) -> Iterator[list[str]]:
    """For each image, the members that may give its tags. Of two with one suffix, the last counts.

    One that is named after an image is that image's. Failing that, a.json serves a.left.jpg, and
    a.meta.json serves a.jpg.
    """
    stems = {*images, *map(stem_of, images)}
    by_stem, by_sample = defaultdict(list), defaultdict(list)
    for text in texts:
        by_stem[stem_of(text)].append(text)
        if stem_of(text) not in stems:
            by_sample[_FIELDS.sub("", text)].append(text)
    for image in images:
        sample = _FIELDS.sub("", image)
        own = [*by_stem.get(stem_of(image), ()), *by_stem.get(image, ())]
        shared = [*by_sample.get(sample, ()), *by_stem.get(sample, ())]
        yield own if own and stem_of(image) != sample else [*shared, *own]


def _tag_cell(texts: dict[str, bytes], reading: Reading, image: str) -> Any:
    """`texts` are by suffix."""
    try:
        record = json.loads(texts.get(".json", b"{}"))
    except ValueError as error:
        raise DistldaError(f"The tags of {image} cannot be read ({error}).") from None
    record = record if isinstance(record, dict) else {}
    if reading.tags_column in record:
        return record[reading.tags_column]
    # img2dataset puts the caption in the .txt as well, and a caption is not a list of tags.
    for suffix in (".tags", ".cls") if "caption" in record else (".tags", ".txt", ".cls"):
        if suffix in texts:
            return decode_text(texts[suffix], reading.encoding, stem_of(image) + suffix)
    return None
