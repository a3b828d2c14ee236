"""WebDataset tar shards, in which the files of one sample share a name."""

import json
import posixpath
import re
import tarfile
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

from distlda.errors import DistldaError
from distlda.sources.folders import name_in
from distlda.sources.listing import IMAGE_SUFFIXES, Entry
from distlda.sources.names import is_hidden, stem_of
from distlda.sources.pieces import Found, Piece
from distlda.sources.reading import Reading
from distlda.sources.tag_texts import options_of_scan, with_cells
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
            (root, tar.version, *options_of_scan(reading)),
        )
        for tar in tars
    ]


def _read_shard(name: str, tar: File, reading: Reading) -> Iterator[Found]:
    images, texts = read_members(tar.url)
    entries = [
        Entry(f"{name}/{member}", [], tar.url, tar.version, member, info.offset_data, info.size)
        for member, info in images.items()
    ]
    each = _texts_of_each(list(images), list(texts))
    yield with_cells(entries, [_tag_cell(own, texts, reading) for own in each], reading)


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


def _tag_cell(members: list[str], texts: Texts, reading: Reading) -> Any:
    """What a sample's members give as its tags, or the error of reading them."""
    own = {suffix_of(member): member for member in members}
    try:
        record = json.loads(texts[own[".json"]]) if ".json" in own else {}
        record = record if isinstance(record, dict) else {}
        if reading.tags_column in record:
            return record[reading.tags_column]
        # img2dataset puts the caption in the .txt as well, and a caption is not a list of tags.
        suffixes = (".tags", ".cls") if "caption" in record else (".tags", ".txt", ".cls")
        member = next((own[suffix] for suffix in suffixes if suffix in own), None)
        return member and decode_text(texts[member], reading.encoding, member)
    except (ValueError, RecursionError, DistldaError) as error:
        return error
