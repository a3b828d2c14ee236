"""Telling what kind of thing a SOURCE is, and listing it."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from fnmatch import fnmatchcase

import pyarrow as pa
import pyarrow.compute as pc
from braceexpand import braceexpand

from distlda.errors import DistldaError
from distlda.sources.img2dataset import is_img2dataset, list_img2dataset
from distlda.sources.listing import IMAGE_SUFFIXES, MISSING, Entry, Listing, to_table
from distlda.sources.manifest import IMAGE_COLUMN, find_column, list_csv, list_parquet, read_columns
from distlda.sources.shards import Scanner
from distlda.sources.walk import File, find_file, find_files, is_hidden, walk
from distlda.storage import files

_SHARD_PATTERN = re.compile(r"([*?]|\{.+\})[^/]*\.(tar|parquet)$")
_IMG2DATASET_TABLE = re.compile(r"\d+\.parquet")


def check_source(url: str) -> None:
    """A quick look, so that a mistyped path fails before anything is created."""
    place = files.parent(url) if _SHARD_PATTERN.search(url) else url
    if files.stat(place) is None:
        raise DistldaError(f"There is no file or folder at {url}. Check the path.")


def list_source(url: str, tags_column: str, scan: Scanner) -> Listing:
    listing = _list(url, tags_column, scan)
    if len(listing.table) == 0:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in listing.passed_over.most_common(3))
        others = f" (passed over: {kinds})" if kinds else ""
        raise DistldaError(
            f"No images found in {url}{others}. Nothing was changed. Check the path."
        )
    return listing


def _list(url: str, tags_column: str, scan: Scanner) -> Listing:
    if files.is_folder(url):
        return _list_folder(url, tags_column, scan)
    suffix = _suffix(url)
    if suffix in (".csv", ".tsv", ".txt"):
        return list_csv(url, tags_column)
    if suffix in IMAGE_SUFFIXES:
        return Listing(to_table([_photo(files.parent(url), find_file(url))]))
    if suffix == ".tar":
        return _list_tars(files.parent(url), _matching(url), scan)
    if suffix == ".parquet":
        tables = _matching(url)
        schema, _ = read_columns(tables[0].url, [])
        if len(tables) == 1 and find_column(schema.names, IMAGE_COLUMN, url) is not None:
            return list_parquet(tables[0].url, tags_column)
        if is_img2dataset(schema):
            return list_img2dataset(files.parent(url), tables, tags_column, scan)
        raise DistldaError(
            f"{url} is neither one manifest with a column 'image' nor img2dataset's output."
        )
    raise DistldaError(
        f"{url} is not a source that distlda reads. Give a folder of images, a .csv or .parquet "
        "manifest, uncompressed .tar shards, or a store."
    )


def _suffix(url: str) -> str:
    return posixpath.splitext(url)[1].lower()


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


def _list_folder(root: str, tags_column: str, scan: Scanner) -> Listing:
    passed_over: Counter[str] = Counter()
    tars: list[File] = []
    tables: list[File] = []

    def photos() -> Iterator[Entry]:
        for file in walk(root):
            entry, suffix = _photo(root, file), _suffix(file.url)
            if is_hidden(entry.image):
                continue
            if re.search("[\udc80-\udcff]", entry.image):
                passed_over["name that is not UTF-8"] += 1
            elif suffix in IMAGE_SUFFIXES:
                yield entry
            else:
                passed_over[suffix or "no extension"] += 1
                if suffix == ".tar":
                    tars.append(file)
                elif _IMG2DATASET_TABLE.fullmatch(entry.image):
                    tables.append(file)

    table = to_table(photos())
    if tables and is_img2dataset(read_columns(tables[0].url, [])[0]):
        return list_img2dataset(root, tables, tags_column, scan)
    if tars and len(table) == 0:
        return _list_tars(root, tars, scan)
    return Listing(table.sort_by("image"), passed_over)
