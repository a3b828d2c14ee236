"""Telling what kind of thing a SOURCE is, and listing it."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from braceexpand import braceexpand

from distlda.errors import DistldaError
from distlda.keywords import sidecars
from distlda.keywords.folder_tags import folder_tags
from distlda.keywords.sidecars import NoteReader
from distlda.sources import manifest
from distlda.sources.annotations import list_coco, read_coco
from distlda.sources.delimited import find_column, no_image_column
from distlda.sources.img2dataset import is_img2dataset, list_img2dataset
from distlda.sources.listing import IMAGE_SUFFIXES, MISSING, RAW_SUFFIXES, Entry, Listing, to_table
from distlda.sources.reading import Reading, TagUse
from distlda.sources.shards import Scanner
from distlda.sources.tags import TAG_LISTS
from distlda.sources.walk import File, find_file, find_files, is_hidden, walk
from distlda.storage import files
from distlda.storage.files import suffix_of

EXCLUDED = "excluded"
_SHARD_PATTERN = re.compile(r"([*?]|\{.+\})[^/]*\.(tar|parquet)$")
_IMG2DATASET_TABLE = re.compile(r"\d+\.parquet")


def check_source(url: str) -> None:
    """A quick look, so that a mistyped path fails before anything is created."""
    place = files.parent(url) if _SHARD_PATTERN.search(url) else url
    if files.stat(place) is None:
        raise DistldaError(f"There is no file or folder at {url}. Check the path.")


class Readers(NamedTuple):
    """Reading that a step may spread over its workers, and remember."""

    scan: Scanner
    notes: NoteReader | None  # None where a folder's tags are of no use


def list_source(url: str, reading: Reading, use: TagUse, readers: Readers) -> Listing:
    listing = _list(url, reading, use, readers)
    if reading.include or reading.exclude:
        kept = list(map(reading.name_filter(), listing.table["image"].to_pylist()))
        listing.passed_over += Counter({EXCLUDED: len(kept) - sum(kept)})
        listing.table = listing.table.filter(pa.array(kept, pa.bool_()))
    if len(listing.table) == 0:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in listing.passed_over.most_common(3))
        others = f" (passed over: {kinds})" if kinds else ""
        raise DistldaError(
            f"No images found in {url}{others}. Nothing was changed. Check the path."
        )
    return listing


def _list(url: str, reading: Reading, use: TagUse, readers: Readers) -> Listing:
    if files.is_folder(url):
        return _list_folder(url, reading, use, readers)
    suffix = suffix_of(url)
    if suffix in manifest.SUFFIXES:
        return manifest.list_manifest(url, reading, use)
    if suffix == ".json":
        return list_coco(url, reading)
    if suffix in IMAGE_SUFFIXES | RAW_SUFFIXES:
        return Listing(to_table([_photo(files.parent(url), find_file(url))]))
    if suffix == ".tar":
        return _list_tars(files.parent(url), _matching(url), readers.scan)
    if suffix == ".parquet":
        tables = _matching(url)
        schema, _ = manifest.read_columns(tables[0].url, [])
        if len(tables) == 1 and find_column(schema.names, reading.image_column, url) is not None:
            return manifest.list_manifest(tables[0].url, reading, use)
        if is_img2dataset(schema):
            return list_img2dataset(files.parent(url), tables, reading, readers.scan)
        raise no_image_column(url, reading)
    raise DistldaError(
        f"{url} is not a source that distlda reads. Give a folder of images, a manifest, "
        "COCO JSON, uncompressed .tar shards, a feature table or a store."
    )


def names_start_at(url: str) -> str:
    """The folder that a source's names for its images are relative to."""
    if files.is_folder(url):
        return url
    return read_coco(url)[0] if suffix_of(url) == ".json" else files.parent(url)


def _photo(root: str, file: File) -> Entry:
    return Entry(file.url[len(root) :].lstrip("/"), [], file.url, file.version, size=file.size)


def _matching(url: str) -> list[File]:
    """The files that a name like `*.tar` or `{000..099}.tar` stands for."""
    folder, pattern = files.parent(url), files.base_name(url)
    if (file := find_file(url)).version != MISSING:
        return [file]
    if "{" in pattern:
        found = list(find_files(f"{folder}/{name}" for name in braceexpand(pattern)).values())
    else:
        names = {files.base_name(file.url): file for file in walk(folder, recursive=False)}
        found = [
            f for name, f in names.items() if fnmatchcase(name, pattern) and not is_hidden(name)
        ]
    absent = next((file.url for file in found if file.version == MISSING), None)
    if absent or not found:
        raise DistldaError(f"There is no file at {absent or url}. Check the path.")
    return found


def _list_tars(root: str, tars: Sequence[File], scan: Scanner) -> Listing:
    tables = []
    for tar, table in zip(tars, scan(tars), strict=True):
        names = pc.binary_join_element_wise(_photo(root, tar).image, table["member"], "/")
        tables.append(table.set_column(0, "image", names))
    return Listing(pa.concat_tables(tables))


def _list_folder(root: str, reading: Reading, use: TagUse, readers: Readers) -> Listing:
    passed_over: Counter[str] = Counter()
    by_suffix: dict[str, list[File]] = {suffix: [] for suffix in (".tar", ".parquet")}
    others: list[File] = []

    def photos() -> Iterator[Entry]:
        for file in walk(root):
            entry, suffix = _photo(root, file), suffix_of(file.url)
            if is_hidden(entry.image):
                if files.base_name(file.url) == sidecars.JOURNAL:
                    others.append(file)
            elif re.search("[\udc80-\udcff]", entry.image):
                passed_over["name that is not UTF-8"] += 1
            elif suffix in IMAGE_SUFFIXES:
                yield entry
            else:
                hint = " (needs the extra 'raw')" if suffix in RAW_SUFFIXES else ""
                passed_over[(suffix or "no extension") + hint] += 1
                if suffix in sidecars.SUFFIXES and readers.notes:
                    others.append(file)
                elif suffix == ".tar" or _IMG2DATASET_TABLE.fullmatch(entry.image):
                    by_suffix[suffix].append(file)

    table, (tars, tables) = to_table(photos()).sort_by("image"), by_suffix.values()
    if tables and is_img2dataset(manifest.read_columns(tables[0].url, [])[0]):
        return list_img2dataset(root, tables, reading, readers.scan)
    if tars and len(table) == 0:
        return _list_tars(root, tars, readers.scan)
    if readers.notes and len(table):
        wanted = reading.name_filter()
        images = list(map(File, *table.select(["url", "version", "size"]).to_pydict().values()))
        # An excluded image's sidecar is still its own, and not that of another with its stem.
        excluded = {i.url for i in images if not wanted(_photo(root, i).image)}
        tags = folder_tags(root, images, excluded, others, reading, use, readers.notes)
        table = table.set_column(
            1, "tags", pa.array((tags.get(i.url, []) for i in images), TAG_LISTS)
        )
    return Listing(table, passed_over)
