"""Finding files and their versions from listings, a page at a time."""

import os
import posixpath
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from distlda.sources.listing import MISSING
from distlda.storage import files
from distlda.storage.retry import retried

PAGE_KEYS = 1000
# Past this many folders, one recursive listing takes fewer requests than one listing each.
MANY_FOLDERS = 256
_STAMPS = ("ETag", "etag", "generation", "mtime", "last_modified", "LastModified", "created")


class File(NamedTuple):
    url: str
    version: str
    size: int


def _file(url: str, info: dict[str, Any] | None) -> File:
    if info is None or info["type"] != "file":
        return File(url, MISSING, 0)
    stamp = next((info[name] for name in _STAMPS if info.get(name)), "")
    return File(url, f"{info['size']}:{stamp}", info["size"] or 0)


def find_file(url: str) -> File:
    return _file(url, files.stat(url))


def is_hidden(relative_path: str) -> bool:
    """Dot files, and the folders where macOS and Synology keep copies and thumbnails."""
    return any(
        part.startswith(".") or part in ("__MACOSX", "@eaDir") for part in relative_path.split("/")
    )


def walk(folder: str, recursive: bool = True) -> Iterator[File]:
    """The files under a folder. A listing that fails raises, and never just ends early."""
    if files.is_s3(files.locate(folder)[0]):
        return _walk_s3(folder, recursive)
    return _walk_tree(folder, recursive, set())


def _walk_tree(folder: str, recursive: bool, seen: set[str]) -> Iterator[File]:
    if files.is_local(folder):
        real = os.path.realpath(folder)
        if real in seen:
            return
        seen.add(real)
    found = files.entries(folder)
    # Links last, so that a folder reached both ways goes by its real name.
    for name in sorted(found, key=lambda name: (bool(found[name].get("islink")), name)):
        url = f"{folder}/{name}"
        # fsspec describes the link in a listing, and its target in `info`.
        info = _follow(url) if found[name].get("islink") else found[name]
        if info is None or info["type"] != "directory":
            yield _file(url, info)
        elif recursive and not is_hidden(name):
            yield from _walk_tree(url, recursive, seen)


def _follow(url: str) -> dict[str, Any] | None:
    return files.stat(url) if os.path.exists(url) else None


@retried
def _s3_page(folder: str, **request: Any) -> dict[str, Any]:
    return files.locate(folder)[0].call_s3("list_objects_v2", MaxKeys=PAGE_KEYS, **request)


def _walk_s3(folder: str, recursive: bool) -> Iterator[File]:
    # `fs.find` would hold the whole bucket's records, and start over after any error.
    bucket, _, prefix = f"{files.locate(folder)[1]}/".partition("/")
    request = {"Bucket": bucket, "Prefix": prefix} | ({} if recursive else {"Delimiter": "/"})
    while True:
        page = _s3_page(folder, **request)
        for item in page.get("Contents", ()):
            if not item["Key"].endswith("/"):
                url = f"{folder}/{item['Key'][len(prefix) :]}"
                yield _file(url, {"type": "file", "size": item["Size"], "ETag": item["ETag"]})
        if not page.get("IsTruncated"):
            return
        request["ContinuationToken"] = page["NextContinuationToken"]


def find_files(urls: Iterable[str]) -> dict[str, File]:
    """The version of each URL, from listings wherever a request per file would be slow."""
    found: dict[str, File] = {}
    web = []
    folders: dict[str, set[str]] = defaultdict(set)
    for url in urls:
        found[url] = find_file(url) if files.is_local(url) else File(url, MISSING, 0)
        if url.startswith(("http://", "https://")):
            web.append(url)
        elif not files.is_local(url):
            folders["/".join(url.split("/", 3)[:3])].add(files.parent(url))

    def note(folder: str, recursive: bool = False) -> None:
        found.update((file.url, file) for file in walk(folder, recursive) if file.url in found)

    for bucket, inside in folders.items():
        if len(inside) > MANY_FOLDERS:
            common = posixpath.commonpath([folder[len(bucket) :] or "/" for folder in inside])
            note(f"{bucket}{common}".rstrip("/"), recursive=True)
        else:
            files.concurrently(note, inside)
    found.update((file.url, file) for file in files.concurrently(find_file, web))
    return found
