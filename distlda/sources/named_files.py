"""Listing the images that a manifest or COCO's JSON names by their paths."""

import unicodedata
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import accumulate, groupby
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from distlda.sources.annotations import read_json_source
from distlda.sources.corrected import sources_beside
from distlda.sources.kinds import names_start_at, source_exists
from distlda.sources.listing import MISSING, of_columns
from distlda.sources.lookup import find_files
from distlda.sources.manifest import find_rules, how_read, is_from_result, read_manifest
from distlda.sources.parquet_files import Footer, read_footers
from distlda.sources.pieces import IMAGES, Found, Piece
from distlda.sources.reading import Reading, TagUse
from distlda.sources.walk import File
from distlda.storage import files

BYTES_PER_ROW = 40
# With the lookup that follows, so that a large manifest is not read in the client's memory.
CORE_SECONDS_PER_ROW = 4e-5
ROWS_PER_PIECE = 250_000
_ROWS_AT_ONCE = 32_768
# Paths that `files.resolve` would leave as they are, which nearly all are.
_LEVELS = r"[^/\\.~:@?&][^/\\:@?&]*(?:/[^/\\.:@?&][^/\\:@?&]*)*$"
_PLAIN_RELATIVE, _PLAIN_ABSOLUTE = f"^{_LEVELS}", f"^(?:/|(?:s3|gs|az|https?)://){_LEVELS}"


def manifest_piece(manifest: File, reading: Reading, use: TagUse) -> Piece:
    """For any manifest but Parquet. It is read whole."""
    rows = manifest.size / BYTES_PER_ROW
    read = partial(_read_whole, manifest.url, reading, use)
    return Piece(manifest.url, read, rows * CORE_SECONDS_PER_ROW)


def parquet_pieces(
    urls: Sequence[str], folder: str, reading: Reading, use: TagUse
) -> Iterator[Piece]:
    """For the parts of one manifest, whose relative paths start at `folder`."""
    runs = [(footer, run) for footer in read_footers(urls) for run in runs_of_row_groups(footer)]
    rules = find_rules(urls, reading, use) if len(runs) > 1 else None
    for footer, run in runs:
        read = partial(read_manifest, footer.url, reading, use, run, rules)
        seconds = sum(footer.rows[group] for group in run) * CORE_SECONDS_PER_ROW
        yield Piece(footer.url, partial(_read_piece, folder, read), seconds)


def runs_of_row_groups(footer: Footer) -> Iterator[list[int]]:
    ends = list(accumulate(footer.rows))
    groups = (group for group, rows in enumerate(footer.rows) if rows)
    return (list(run) for _, run in groupby(groups, lambda g: (ends[g] - 1) // ROWS_PER_PIECE))


def _read_whole(url: str, reading: Reading, use: TagUse) -> Iterator[Found]:
    if files.suffix_of(url) == ".json":
        return _with_urls(*read_json_source(url, reading, use))
    table, folders = read_manifest(url, reading, use), [files.parent(url)]
    if is_from_result(table) and len(table):
        # A result names its images as its source does, wherever the result itself lies.
        starts = (names_start_at(one) for one in sources_beside(url) if source_exists(one))
        first = table["image"][0].as_py()
        folders[:0] = [start for start in starts if files.is_file(files.resolve(start, first))]
    return _with_urls(folders[0], table)


def _read_piece(folder: str, read: Callable[[], pa.Table]) -> Iterator[Found]:
    return _with_urls(folder, read())


def _with_urls(folder: str, table: pa.Table) -> Iterator[Found]:
    yield Found({}, remarks=[how_read(table)])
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
