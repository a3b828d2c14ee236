"""Whole-file operations on fsspec URLs: retried, atomic, and never expanding a glob.

Tasks carry URLs, not file systems, so credentials come from each process's own environment.
"""

import json
import logging
import os
import posixpath
import re
import tempfile
import uuid
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import cache
from typing import IO, Any, TypeVar

import fsspec
from fsspec import AbstractFileSystem
from fsspec.asyn import sync
from fsspec.implementations.local import LocalFileSystem, make_path_posix

from distlda.errors import DamageError, DistldaError, UsageError
from distlda.storage.retry import RefusedError, is_absent, retried
from distlda.storage.whole_keys import with_whole_keys

T = TypeVar("T")
R = TypeVar("R")
PathLike = str | os.PathLike[str]

PARTIAL = ".distlda-partial"
CONCURRENT_REQUESTS = 16
_LOCAL = LocalFileSystem()
_IN_BUCKET = re.compile(r"(s3a?|gc?s|az|abfs)://[^/@]+(/|$)")
# A cached listing would hide what other processes wrote.
_UNCACHED: dict[str, Any] = {"use_listings_cache": False}
_SECRET = re.compile(
    r"://[^/@]*:[^/@]*@|^https?://[^/@]*@"
    r"|[?&][\w-]*(signature|credential|token|secret|password|sig|key)=",
    re.IGNORECASE,
)


def to_url(path: PathLike) -> str:
    """One spelling for a place: an absolute path, or a URL with no trailing slash."""
    text = os.fspath(path)
    if not text:
        raise UsageError("A path is empty. Name a file or a folder.")
    text = text.removeprefix("file://")
    if is_local(text):
        text = os.path.abspath(make_path_posix(text)).replace(os.sep, "/")
    # Python stands these in for the bytes of a name that are not UTF-8.
    if re.search("[\ud800-\udfff]", text):
        raise UsageError(f"The path {text!a} is not UTF-8. Rename the file or folder.")
    if is_local(text):
        return text
    if _SECRET.search(text):
        raise UsageError(
            "A URL holds a password or a signature, which would be copied to logs and results. "
            "Remove it, and give credentials through the environment."
        )
    return text.rstrip("/")


def resolve(folder: str, path: str) -> str:
    """Where a path in a user's file points, if relative ones start at that file's `folder`."""
    path = path.replace("\\", "/")
    if "://" in path or re.match(r"/|~/|[A-Za-z]:/", path):
        return to_url(path)
    return normalised(posixpath.join(folder, path))


def normalised(url: str) -> str:
    """With no `.` or `..` among its folders."""
    protocol, mark, inside = url.partition("://") if "://" in url else ("", "", url)
    return f"{protocol}{mark}{posixpath.normpath(inside)}"


def is_local(url: str) -> bool:
    return "://" not in url


def is_in_bucket(url: str) -> bool:
    """Whether it is a protocol, a bucket and a key, with no account's name or other options."""
    return bool(_IN_BUCKET.match(url))


def locate(url: str) -> tuple[AbstractFileSystem, str]:
    if is_local(url):
        return _LOCAL, url
    protocol, _, path = url.partition("://")
    if protocol in ("gs", "gcs"):
        _quieten_gcsfs()
    try:
        if not is_in_bucket(url):
            return fsspec.core.url_to_fs(url, **_UNCACHED)
        options = _UNCACHED | (_s3_options() if protocol.startswith("s3") else {})
        if "?" in path or "#" in path:
            return with_whole_keys(protocol)(**options), path
        # Not by the URL, in which fsspec would take `::` for a chain of file systems.
        return fsspec.filesystem(protocol, **options), path
    except (ImportError, ValueError) as error:
        raise DistldaError(f"Cannot open {url}: {error}") from None


def _s3_options() -> dict[str, Any]:
    """botocore's ten connections would hold back a process that encodes on many threads."""
    own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
    return {"config_kwargs": {"max_pool_connections": 4 * CONCURRENT_REQUESTS} | own}


@cache
def _quieten_gcsfs() -> None:
    """It reports which library calls it, and prints a traceback for each error that it raises."""
    os.environ.setdefault("GCSFS_NO_TELEMETRY", "1")
    logging.getLogger("gcsfs").addHandler(logging.NullHandler())


def is_s3(fs: AbstractFileSystem) -> bool:
    return "s3" in fs.protocol


def parent(url: str) -> str:
    return url.rpartition("/")[0] or "/"


def base_name(url: str) -> str:
    return url.rpartition("/")[2]


def suffix_of(url: str) -> str:
    return posixpath.splitext(url)[1].lower()


def new_name() -> str:
    return uuid.uuid4().hex[:16]


def concurrently(operation: Callable[[T], R], items: Iterable[T]) -> list[R]:
    """Overlap requests, so that many small files cost one round trip."""
    with ThreadPoolExecutor(CONCURRENT_REQUESTS) as pool:
        return list(pool.map(operation, items))


@retried
def read(url: str, start: int | None = None, end: int | None = None) -> bytes:
    fs, path = locate(url)
    # Otherwise s3fs asks for the size first, which doubles the requests.
    options = {"max_concurrency": 1} if is_s3(fs) else {}
    return fs.cat_file(path, start=start, end=end, **options)


def read_own(url: str, advice: str | None = None) -> bytes:
    """Read a file that a commit says is there."""
    try:
        return read(url)
    except FileNotFoundError:
        raise DamageError(url, "missing", advice) from None


def read_json(url: str) -> Any:
    try:
        return json.loads(read_own(url))
    except ValueError:
        raise DamageError(url, "damaged") from None


@contextmanager
def reading(url: str, block_bytes: int | None = None) -> Iterator[IO[bytes]]:
    """Stream a file. The caller retries, since only it can start over."""
    fs, path = locate(url)
    with fs.open(path, "rb", block_size=block_bytes) as stream:
        yield stream


@contextmanager
def on_disk(url: str) -> Iterator[str]:
    """The path of the file, or of a copy that lasts until the block ends."""
    if is_local(url):
        yield os.path.realpath(url, strict=True)
        return
    with tempfile.TemporaryDirectory() as folder:
        _download(url, f"{folder}/copy")
        yield f"{folder}/copy"


@retried
def _download(url: str, local_path: str) -> None:
    fs, path = locate(url)
    fs.get_file(path, local_path)


@retried
def stat(url: str) -> dict[str, Any] | None:
    fs, path = locate(url)
    try:
        return fs.info(path)
    except OSError as error:
        if is_absent(error):
            return None
        raise


def is_file(url: str) -> bool:
    found = stat(url)
    return found is not None and found["type"] == "file"


def is_on_web(url: str) -> bool:
    return url.startswith(("http://", "https://"))


def is_folder(url: str) -> bool:
    if url.startswith("s3://") and url.count("/") > 2:
        # One request, where `stat` takes two. A policy may allow reading and not listing.
        with suppress(RefusedError):
            return _has_keys_under(url)
    # A web server has no folders, and some answer 403 for whatever is not a file.
    found = None if is_on_web(url) else stat(url)
    return found is not None and found["type"] == "directory"


@retried
def _has_keys_under(url: str) -> bool:
    fs, path = locate(url)
    bucket, key, _ = fs.split_path(path)
    try:
        page = fs.call_s3(
            "list_objects_v2", Bucket=bucket, Prefix=f"{key}/", Delimiter="/", MaxKeys=1
        )
    except FileNotFoundError:
        return False
    return bool(page.get("Contents") or page.get("CommonPrefixes") or page.get("IsTruncated"))


@retried
def entries(url: str) -> dict[str, dict[str, Any]]:
    """A folder's children by name. A folder that is not there has none."""
    fs, path = locate(url)
    try:
        # s3fs answers `ls` of a folder that is not there by listing the whole of its parent.
        found = sync(fs.loop, fs._lsdir, path) if is_s3(fs) else fs.ls(path, detail=True)
    except (FileNotFoundError, NotADirectoryError):
        return {}
    inside = (entry for entry in found if entry["name"].strip("/") != path.strip("/"))
    return {base_name(entry["name"].rstrip("/")): entry for entry in inside}


@retried
def descendants(url: str) -> dict[str, dict[str, Any]]:
    """The files at any depth in a bucket's folder, by their paths from there."""
    fs, path = locate(url)
    found = fs.find(path, detail=True).items()
    return {name[len(path) + 1 :]: entry for name, entry in found if name.startswith(f"{path}/")}


@retried
def write(url: str, data: bytes, mode: int | None = None) -> None:
    """Readers see the old file or the new one, never a part. `mode` is for a local file."""
    if is_local(url):
        with replacing(url) as stream:
            if mode is not None:
                os.chmod(stream.name, mode)
            stream.write(data)
    else:
        fs, path = locate(url)
        fs.pipe_file(path, data)


def write_json(url: str, value: Any) -> None:
    write(url, json.dumps(value, indent=1, ensure_ascii=False).encode() + b"\n")


@contextmanager
def replacing(url: str, staging: str | None = None) -> Iterator[IO[bytes]]:
    """A local file that takes the place of `url` if the block ends without an error.

    `staging` is the folder that holds it meanwhile, on the same disk as a local `url`.
    """
    local = is_local(url)
    folder = (staging or parent(url)) if local else tempfile.gettempdir()
    partial = f"{folder}/.{new_name()}{PARTIAL}"
    os.makedirs(folder, exist_ok=True)
    try:
        with open(partial, "w+b") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        if local:
            os.replace(partial, url)
        else:
            _upload(url, partial)
    except OSError as error:
        error.filename = error.filename or url
        raise
    finally:
        with suppress(FileNotFoundError):
            os.unlink(partial)


@retried
def _upload(url: str, local_path: str) -> None:
    fs, path = locate(url)
    fs.put_file(local_path, path)


@retried
def duplicate(url: str, twin: str) -> None:
    """Give a file that never changes a second name on the same storage."""
    if is_local(url):
        os.makedirs(parent(twin), exist_ok=True)
        try:
            os.link(url, twin)
        except OSError:  # Memory cards and some network drives have no hard links.
            write(twin, read(url))
    else:
        fs, path = locate(url)
        fs.cp_file(path, locate(twin)[1])


@retried
def remove_file(url: str) -> None:
    _remove_path(*locate(url))


def _remove_path(fs: AbstractFileSystem, path: str) -> None:
    with suppress(FileNotFoundError):
        fs.rm_file(path)


@retried
def remove_tree(url: str) -> None:
    """Delete a folder. `fs.rm` would read brackets in its name as a pattern."""
    fs, path = locate(url)
    with suppress(FileNotFoundError):
        if is_local(url):
            fs.rm(path, recursive=True)
        else:
            for paths in _in_order_of_removal(fs, path):
                concurrently(lambda one: _remove_path(fs, one), paths)


def _in_order_of_removal(fs: AbstractFileSystem, folder: str) -> list[list[str]]:
    """ADLS Gen2 keeps a directory after its files have gone, and deletes only empty ones."""
    if "abfs" not in fs.protocol:
        return [fs.find(folder)]
    depths = {path: path.count("/") for path in (folder, *fs.find(folder, withdirs=True))}
    deepest_first = sorted(set(depths.values()), reverse=True)
    return [[path for path in depths if depths[path] == depth] for depth in deepest_first]


def keep_only(url: str, names: Iterable[str]) -> None:
    """Delete every other child of one of distlda's own folders."""
    kept = set(names)

    def remove(name: str) -> None:
        (remove_tree if found[name]["type"] == "directory" else remove_file)(f"{url}/{name}")

    found = entries(url)
    concurrently(remove, found.keys() - kept)
