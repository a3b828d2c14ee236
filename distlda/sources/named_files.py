"""Listing the images that a manifest or COCO's JSON names by their paths."""

import unicodedata
from collections.abc import Iterator
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distlda.sources.annotations import read_coco
from distlda.sources.listing import MISSING, of_columns
from distlda.sources.lookup import find_files
from distlda.sources.manifest import read_manifest
from distlda.sources.pieces import IMAGES, Found, Piece
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tags import TAG_LISTS
from distlda.sources.walk import File
from distlda.storage import files

BYTES_PER_CORE_SECOND = 10e6
_ROWS_AT_ONCE = 32_768
# Paths that `files.resolve` would leave as they are, which nearly all are.
_LEVELS = r"[^/\\.~:@?&][^/\\:@?&]*(?:/[^/\\.:@?&][^/\\:@?&]*)*$"
_PLAIN_RELATIVE, _PLAIN_ABSOLUTE = f"^{_LEVELS}", f"^(?:/|(?:s3|gs|az|https?)://){_LEVELS}"


def manifest_piece(manifest: File, folder: str, reading: Reading, use: TagUse) -> Piece:
    """Its relative paths start at `folder`."""
    read = partial(_read_manifest, manifest.url, folder, reading, use)
    return Piece(manifest.url, read, manifest.size / BYTES_PER_CORE_SECOND)


def _read_manifest(url: str, folder: str, reading: Reading, use: TagUse) -> Iterator[Found]:
    if files.suffix_of(url) == ".json":
        folder, rows = read_coco(url, reading.encoding)
        images, tags = [row[0] for row in rows], [row[1] for row in rows]
        table = pa.table({"image": pa.array(images, "string"), "tags": pa.array(tags, TAG_LISTS)})
    else:
        table = read_manifest(url, reading, use)
    for start in range(0, len(table), _ROWS_AT_ONCE):
        some = table.slice(start, _ROWS_AT_ONCE)
        urls = resolve_all(folder, some["image"].combine_chunks())
        yield Found({IMAGES: of_columns(image=some["image"], tags=some["tags"], url=urls)})


def resolve_all(folder: str, paths: pa.Array) -> pa.Array:
    """`files.resolve` of each path."""
    is_relative = pc.match_substring_regex(paths, _PLAIN_RELATIVE)
    start = files.resolve(folder, "x").removesuffix("x")
    urls = pc.if_else(is_relative, pc.binary_join_element_wise(start, paths, ""), paths)
    is_odd = pc.invert(pc.or_(is_relative, pc.match_substring_regex(paths, _PLAIN_ABSOLUTE)))
    odd = [files.resolve(folder, path) for path in paths.filter(is_odd).to_pylist()]
    return pc.replace_with_mask(urls, is_odd, pa.array(odd, pa.string()))


def look_up(table: pa.Table) -> pa.Table:
    """Fill in the version and the size of each row's file."""
    urls, images = table["url"].to_pylist(), table["image"]
    found = find_files(urls)
    # macOS may spell a name's accents one way on disk and the other way in a spreadsheet.
    other = {
        _respell(url, images[row].as_py(), form): url
        for row, url in enumerate(urls)
        if not url.isascii() and found[url].version == MISSING
        for form in ("NFC", "NFD")
    }
    found |= {other[u]: file for u, file in find_files(other).items() if file.version != MISSING}
    places, versions, sizes, _ = zip(*found.values(), strict=True)
    return of_columns(image=images, tags=table["tags"], url=places, version=versions, size=sizes)


def _respell(url: str, image: str, form: Any) -> str:
    """Only the levels that the manifest spells. Those before them came from the disk."""
    start, *levels = url.rsplit("/", image.replace("\\", "/").count("/") + 1)
    return "/".join([start, *(unicodedata.normalize(form, level) for level in levels)])
