"""Telling what a SOURCE is and where its images are, without listing it. Quick to import."""

import re
from collections.abc import Sequence
from fnmatch import fnmatchcase

from braceexpand import braceexpand

from distlda.errors import DistldaError
from distlda.sources import folders, inventory, manifest
from distlda.sources.annotations import read_json_source
from distlda.sources.folders import name_in
from distlda.sources.img2dataset import is_img2dataset
from distlda.sources.listing import IMAGE_SUFFIXES, MISSING
from distlda.sources.lookup import find_files
from distlda.sources.names import is_hidden
from distlda.sources.parquet_files import PARQUET_SUFFIXES
from distlda.sources.reading import Reading
from distlda.sources.walk import File, find_file, walk
from distlda.storage import files
from distlda.storage.files import suffix_of

_SHARD_PATTERN = re.compile(r"([*?]|\{.+\})[^/]*\.(tar|parquet|parq|pq)$")


def source_exists(url: str) -> bool:
    """A quick look. It raises if storage refuses or does not answer."""
    if not _SHARD_PATTERN.search(url):
        return files.stat(url) is not None
    # A web server need not answer for a folder.
    first = next(iter(braceexpand(files.base_name(url))))
    return any(map(files.stat, (f"{files.parent(url)}/{first}", files.parent(url))))


def check_source(url: str) -> None:
    """Raise for a mistyped path, before anything is created."""
    if not source_exists(url):
        raise DistldaError(f"There is no file or folder at {url}. Check the path.")


def names_start_at(url: str) -> str:
    """The folder that a source's names for its images are relative to."""
    if files.is_folder(url):
        return _start_of_folder(url)
    if suffix_of(url) != ".json":
        return files.parent(url)
    if inventory.is_inventory(url):
        return inventory.read_inventory(url).bucket
    # An array of records lies beside its images, and only its own options could read it.
    is_array = files.read(url, 0, 4096).lstrip(b"\xef\xbb\xbf \t\r\n").startswith(b"[")
    return files.parent(url) if is_array else read_json_source(url, Reading(), "unused")[0]


def _start_of_folder(root: str) -> str:
    tables = []
    for file in walk(root, is_excluded=lambda folder: True):
        if is_hidden(name := name_in(root, file.url)):
            continue
        if suffix_of(name) in IMAGE_SUFFIXES:
            return root
        if re.search(folders.TABLE_FILES, name):
            tables.append(file)
    if report := latest_report(root, tables):
        return names_start_at(report)
    return files.parent(root) if manifest_parts(root, tables) else root


def matching(url: str) -> list[File]:
    """The files that a name like `*.tar` or `{000..099}.tar` stands for."""
    folder, pattern = files.parent(url), files.base_name(url)
    is_one = not (files.is_on_web(url) and "{" in pattern)
    if is_one and (file := find_file(url)).version != MISSING:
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


def latest_report(root: str, tables: Sequence[File]) -> str | None:
    """The manifest of an inventory's folder, or of the folder of one of its reports."""
    reports = [f.url for f in tables if inventory.REPORT.fullmatch(name_in(root, f.url))]
    return max(reports) if reports and inventory.is_inventory(max(reports)) else None


def manifest_parts(root: str, tables: Sequence[File]) -> list[File]:
    """The Parquet files of a table that Spark or Dask wrote. A name with `_` first is no data."""
    names = {name_in(root, file.url): file for file in tables}
    if any(name.startswith("_delta_log/") for name in names):
        raise DistldaError(
            f"{root} is a Delta table, whose files also hold deleted rows. Save it as plain "
            "Parquet."
        )
    if any(suffix_of(name) == ".tar" for name in names):
        return []
    parts = [
        file
        for name, file in names.items()
        if suffix_of(name) in PARQUET_SUFFIXES and not re.search(r"(^|/)_[^/=]*(/|$)", name)
    ]
    return [] if parts and is_img2dataset(manifest.read_columns(parts[0].url, [])[0]) else parts
