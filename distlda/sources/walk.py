"""Finding the files under a folder, and their versions, a page at a time."""

import errno
import os
import stat
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from distlda.errors import DistldaError
from distlda.sources.listing import MISSING
from distlda.sources.names import is_hidden
from distlda.storage import files
from distlda.storage.retry import retried

PAGE_KEYS = 1000
_STAMPS = (
    *("ETag", "etag", "generation"),
    *("mtime", "last_modified", "LastModified", "Last-Modified", "created"),
)


class File(NamedTuple):
    url: str
    version: str  # stores' keys are made from this, so its spelling must stay as it is
    size: int
    # When a local file last changed in any way, in nanoseconds. No program can set this back.
    touched: int = 0


def missing(url: str) -> File:
    return File(url, MISSING, 0)


def _described(url: str, info: dict[str, Any] | None) -> File:
    if info is None or info["type"] != "file":
        return missing(url)
    stamp = next((info[name] for name in _STAMPS if info.get(name)), "")
    return File(url, f"{info['size']}:{stamp}", info["size"] or 0)


def _local(path: str, status: os.stat_result) -> File:
    """A pipe or a device counts as missing, since reading it may never end."""
    if not stat.S_ISREG(status.st_mode):
        return missing(path)
    stamp = status.st_mtime or getattr(status, "st_birthtime", status.st_ctime) or ""
    return File(path, f"{status.st_size}:{stamp}", status.st_size, status.st_ctime_ns)


def s3_object(url: str, item: dict[str, Any]) -> File:
    return File(url, f"{item['Size']}:{item['ETag']}", item["Size"])


@retried
def _status(path: str) -> os.stat_result | None:
    try:
        return os.stat(path)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    except OSError as error:
        if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
            return None
        raise


def find_file(url: str) -> File:
    if not files.is_local(url):
        return _described(url, files.stat(url))
    status = _status(url)
    return missing(url) if status is None else _local(url, status)


def walk(
    folder: str, recursive: bool = True, is_excluded: Callable[[str], bool] = lambda url: False
) -> Iterator[File]:
    """The files under a folder. A listing that fails raises, and never just ends early.

    A hidden folder is not entered where that costs time, and stands as one file whose URL ends in
    `/`. A folder that `is_excluded` may be unreadable.
    """
    if files.is_local(folder):
        return _walk_disk(folder, recursive, is_excluded, set())
    if files.is_s3(files.locate(folder)[0]):
        return walk_s3(folder, recursive)
    return _walk_tree(folder, recursive)


def _walk_disk(
    folder: str, recursive: bool, is_excluded: Callable[[str], bool], seen: set[str]
) -> Iterator[File]:
    real = os.path.realpath(folder)
    if real in seen:
        return
    seen.add(real)
    inner = []
    try:
        for name in _names_in(folder):
            path = f"{folder.rstrip('/')}/{name}"
            status = _entry_status(path)
            if status is None:
                yield missing(path)
            elif not stat.S_ISDIR(status.st_mode):
                yield _local(path, status)
            elif recursive and is_hidden(f"{name}/"):
                yield missing(f"{path}/")
            elif recursive:
                inner.append(path)
    except PermissionError:
        if not is_excluded(folder):
            raise DistldaError(
                f"This user may not read the folder {folder}. Allow it, or leave the folder out "
                "with --exclude."
            ) from None
    # Links last, so that a folder reached both ways goes by its real name.
    for path in sorted(inner, key=lambda path: (os.path.islink(path), path)):
        yield from _walk_disk(path, recursive, is_excluded, seen)


def _entry_status(path: str) -> os.stat_result | None:
    """A link to a forbidden place, or another user's hidden mount, is no fault of its folder."""
    try:
        return _status(path)
    except PermissionError:
        if os.path.islink(path) or is_hidden(f"{files.base_name(path)}/"):
            return None
        raise


@retried
def _names_in(folder: str) -> list[str]:
    try:
        return sorted(os.listdir(folder))
    except (FileNotFoundError, NotADirectoryError):
        return []


def _walk_tree(folder: str, recursive: bool) -> Iterator[File]:
    for name, info in sorted(files.entries(folder).items()):
        if info["type"] != "directory":
            yield _described(f"{folder}/{name}", info)
        elif recursive and is_hidden(f"{name}/"):
            yield missing(f"{folder}/{name}/")
        elif recursive and files.is_in_bucket(folder):
            # One listing serves all the folders inside, and also shows the keys with `//`.
            for inner, file in sorted(files.descendants(f"{folder}/{name}").items()):
                if files.base_name(inner):  # Consoles mark a folder by a key that ends in `/`.
                    yield _described(f"{folder}/{name}/{inner}", file)
        elif recursive:
            yield from _walk_tree(f"{folder}/{name}", recursive)


@retried
def s3_page(url: str, **request: Any) -> dict[str, Any]:
    """One answer to ListObjectsV2. `url` names the place in errors."""
    return files.locate(url)[0].call_s3("list_objects_v2", MaxKeys=PAGE_KEYS, **request)


def is_minio(page: dict[str, Any]) -> bool:
    """MinIO may report the end too soon if StartAfter has a `/` past the Prefix.

    After "a/1", it counts the keys under "a-2/", which come earlier, toward the page.
    """
    return page["ResponseMetadata"]["HTTPHeaders"].get("server", "").startswith("MinIO")


def is_in_order(url: str) -> bool:
    """Whether a listing here can start after a given name. S3's directory buckets have no order."""
    return files.is_s3(files.locate(url)[0]) and not url.split("/")[2].endswith("--x-s3")


def s3_request(folder: str) -> dict[str, str]:
    bucket, _, prefix = f"{folder}/".partition("://")[2].partition("/")
    return {"Bucket": bucket, "Prefix": prefix}


def walk_s3(
    folder: str, recursive: bool = True, after: str | None = None, last: str | None = None
) -> Iterator[File]:
    """Optionally only the names in `folder` from `after`, which is left out, to `last`."""
    # `fs.find` would hold the whole bucket's records, and start over after any error.
    request = s3_request(folder) | ({} if recursive else {"Delimiter": "/"})
    start = {} if after is None else {"StartAfter": request["Prefix"] + after}
    while True:
        page = s3_page(folder, **request, **start)
        for item in page.get("Contents", ()):
            name = item["Key"][len(request["Prefix"]) :]
            if last is not None and name > last:
                return
            if not item["Key"].endswith("/"):
                yield s3_object(f"{folder}/{name}", item)
        if not page.get("IsTruncated"):
            return
        start = {"ContinuationToken": page["NextContinuationToken"]}
