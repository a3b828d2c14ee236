"""Scanning a folder: its images, the files that may hold their tags, and its tars and tables."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from distlda.sources import names
from distlda.sources.listing import IMAGE_SUFFIXES, MISSING, batches, of_columns
from distlda.sources.pieces import IMAGES, Found, Piece
from distlda.sources.reading import Reading
from distlda.sources.walk import File, walk

CORE_SECONDS_PER_FILE = {True: 1.5e-5, False: 2e-4}  # by whether the folder is on a disk
SIDECARS, DESCRIPTIONS, TABLES = "sidecars", "descriptions", "tables"
SIDECAR_SUFFIXES = frozenset({".xmp", ".txt", ".xml"})
# Files that speak of many images: Hugging Face's metadata, YOLO's names for its classes, and
# the journals of `export`.
METADATA = r"(?:^|/)metadata\.(?:jsonl|csv|parquet)$"
CLASS_LISTS = r"(?:^|/)(?:(?:classes|labels|labelmap)\.txt|[^/]*\.(?:names|labels|ya?ml))$"
JOURNALS = r"(?:^|/)\.distlda-export[^/]*\.json$"
TABLE_FILES = r"(?i)\.(?:tar|parquet|parq|pq)$|(?:^|/)manifest\.json$|(?:^|/)_delta_log/"
_IN_LABELS, _IN_IMAGES = r"^(.*/|)labels/(.*\.txt)$", r"\1images/\2"
_NOT_UTF_8 = re.compile("[\udc80-\udcff]")


def folder_piece(root: str, reading: Reading, expected_files: int) -> Piece:
    seconds = expected_files * CORE_SECONDS_PER_FILE["://" not in root]
    return Piece(root, partial(_read_folder, root, reading), seconds)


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
    for batch in batches(walk(root, is_excluded=lambda url: is_excluded(name_in(root, url)))):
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
