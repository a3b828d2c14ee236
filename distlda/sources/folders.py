"""Scanning a folder: its images, the files that may hold their tags, and its tars and tables."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial
from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from distlda.sources import names
from distlda.sources.listing import IMAGE_SUFFIXES, MISSING, batches, of_columns
from distlda.sources.pieces import IMAGES, Found, Piece
from distlda.sources.reading import Reading
from distlda.sources.walk import File, is_in_order, is_minio, s3_page, s3_request, walk, walk_s3
from distlda.storage import files

CORE_SECONDS_PER_FILE = {True: 1.5e-5, False: 2e-4}  # by whether the folder is on a disk
SIDECARS, DESCRIPTIONS, TABLES = "sidecars", "descriptions", "tables"
SIDECAR_SUFFIXES = frozenset({".xmp", ".txt", ".xml"})
# Files that speak of many images: Hugging Face's metadata, YOLO's names for its classes, and
# the journals of `export`.
METADATA = r"(?:^|/)(?i:metadata\.(?:jsonl|csv|parquet))$"
CLASS_LISTS = r"(?:^|/)(?:(?:classes|labels|labelmap)\.txt|[^/]*\.(?:names|labels|ya?ml))$"
JOURNALS = r"(?:^|/)\.distlda-export(?:-[0-9a-f]{2})?\.json$"
TABLE_FILES = r"(?i)\.(?:tar|parquet|parq|pq)$|(?:^|/)manifest\.json$|(?:^|/)_delta_log/"
_IN_LABELS, _IN_IMAGES = r"^(.*/|)labels/(.*\.txt)$", r"\1images/\2"
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")


def folder_pieces(root: str, reading: Reading, count: int, fences: list[str]) -> list[Piece]:
    """The last listing found `count` files, and the names `fences` cut those into equal ranges.

    On S3, each range is a piece. Any other folder is one piece, so that a link to a folder that
    is already listed can be known.
    """
    seconds = count * CORE_SECONDS_PER_FILE[files.is_local(root)]
    if not fences or files.is_local(root) or not is_in_order(root):
        return [Piece(root, partial(_read_folder, root, reading), seconds)]
    if is_minio(s3_page(root, **s3_request(root))):
        fences = sorted({fence.partition("/")[0] for fence in fences} - {""})
    return [
        Piece(root, partial(_read_range, root, after, last), seconds / (len(fences) + 1))
        for after, last in pairwise([None, *fences, None])
    ]


def name_in(root: str, url: str) -> str:
    return url[len(root) :].lstrip("/")


def in_images_folder(label_file: str) -> str:
    """The name that one of YOLO's label files would have beside its image."""
    return re.sub(_IN_LABELS, _IN_IMAGES, label_file)


def file_table(root: str, found: Sequence[File]) -> pa.Table:
    """A listing's columns, and `touched`."""
    urls, versions, sizes, touched = zip(*found, strict=True)
    table = of_columns(
        image=[name_in(root, url) for url in urls], url=urls, version=versions, size=sizes
    )
    return table.append_column("touched", pa.array(touched, pa.int64()))


def to_files(table: pa.Table) -> list[File]:
    return list(map(File, *table.select(File._fields).to_pydict().values()))


def _read_folder(root: str, reading: Reading) -> Iterator[Found]:
    is_excluded = reading.exclusion()
    return _read_files(root, walk(root, is_excluded=lambda url: is_excluded(name_in(root, url))))


def _read_range(root: str, after: str | None, last: str | None) -> Iterator[Found]:
    return _read_files(root, walk_s3(root, after=after, last=last))


def _read_files(root: str, found: Iterator[File]) -> Iterator[Found]:
    for batch in batches(found):
        odd = {file for file in batch if not file.url.isascii() and _NOT_UTF_8.search(file.url)}
        yield Found({}, +Counter({"name that is not UTF-8": len(odd)}))
        if readable := [file for file in batch if file not in odd] if odd else batch:
            yield _sort_out(file_table(root, readable))


def _sort_out(table: pa.Table) -> Found:
    is_hidden = names.are_hidden(table["image"])
    hidden, table = table.filter(is_hidden), table.filter(pc.invert(is_hidden))
    is_image = names.are_images(table["image"])
    others = table.filter(pc.invert(is_image))
    tables = {
        IMAGES: table.filter(is_image),
        SIDECARS: _by_stem(_matching(others, names.with_suffix(SIDECAR_SUFFIXES))),
        DESCRIPTIONS: pa.concat_tables(
            [_matching(others, f"{METADATA}|{CLASS_LISTS}"), _matching(hidden, JOURNALS)]
        ),
        TABLES: _matching(others, TABLE_FILES),
    }
    return Found(tables, names.count_kinds(others["image"]), names.system_folders(hidden["image"]))


def _matching(table: pa.Table, pattern: str) -> pa.Table:
    table = table.filter(pc.match_substring_regex(table["image"], pattern))
    return table.filter(pc.not_equal(table["version"], MISSING))


def _by_stem(sidecars: pa.Table) -> pa.Table:
    """Name each sidecar as its image is named, without the suffix: both a.xmp and a.jpg.xmp as a.

    YOLO keeps the labels of images/a.jpg in labels/a.txt, so such a file also stands a second time.
    """

    def replaced(table: pa.Table, pattern: str, by: str) -> pa.Table:
        return table.set_column(0, "image", pc.replace_substring_regex(table["image"], pattern, by))

    both = [sidecars, replaced(_matching(sidecars, _IN_LABELS), _IN_LABELS, _IN_IMAGES)]
    stems = replaced(pa.concat_tables(both), r"\.[^./]*$", "")
    return replaced(stems, names.with_suffix(IMAGE_SUFFIXES), "")
