"""The versions of many files that are known by name, in as few requests as their place allows."""

from bisect import bisect_right
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby, takewhile
from typing import Any

from distlda.errors import UnreachableError
from distlda.sources.walk import (
    File,
    find_file,
    is_in_order,
    is_minio,
    missing,
    s3_object,
    s3_page,
    walk,
)
from distlda.storage import files
from distlda.storage.retry import RefusedError


def find_files(urls: Iterable[str]) -> dict[str, File]:
    """Each URL's file, in the order given. One that is not there has the version MISSING."""
    found = {url: find_file(url) if files.is_local(url) else missing(url) for url in urls}
    buckets: dict[str, list[str]] = defaultdict(list)
    for url in found:
        if not files.is_local(url):
            buckets["/".join(url.split("/", 3)[:3])].append(url)
    web = []
    for bucket, inside in buckets.items():
        if files.is_on_web(bucket):
            web += inside
        elif is_in_order(bucket):
            found.update((file.url, file) for file in _find_on_s3(bucket, inside))
        else:
            found.update((file.url, file) for file in _find_by_folder(inside))
    found.update((file.url, file) for file in _find_on_web(web))
    return found


def _find_on_web(urls: list[str]) -> list[File]:
    """A file that cannot be asked about is listed all the same, and reading it gives the cause."""
    unanswered: Counter[str] = Counter()

    def find(url: str) -> File:
        host = url.split("/")[2]
        try:
            found = find_file(url)
            unanswered[host] = 0
            return found
        except UnreachableError:
            unanswered[host] += 1
            # So many in a row are an outage, and waiting out each one's retries would take days.
            if unanswered[host] >= files.CONCURRENT_REQUESTS:
                raise
        except RefusedError:
            pass
        # A version that never recurs, since nothing shows that the file is as it was.
        return File(url, f"unknown:{files.new_name()}", 0)

    return files.concurrently(find, urls)


def _find_by_folder(urls: list[str]) -> list[File]:
    wanted = set(urls)

    def find(folder: str) -> list[File]:
        if files.is_in_bucket(folder) and folder.endswith("/"):  # Listing would drop the slash.
            return [find_file(url) for url in wanted if files.parent(url) == folder]
        return [file for file in walk(folder, recursive=False) if file.url in wanted]

    return [f for some in files.concurrently(find, set(map(files.parent, urls))) for f in some]


def _find_on_s3(bucket: str, urls: list[str]) -> list[File]:
    keys = sorted(filter(None, (url[len(bucket) + 1 :] for url in urls)))
    try:
        return [s3_object(f"{bucket}/{item['Key']}", item) for item in _skip_scan(bucket, keys)]
    except FileNotFoundError:
        return []  # There is no such bucket.
    except RefusedError:
        # A policy may allow listing these files' own folders, and not the one above them.
        return _find_by_folder(urls)


def _skip_scan(bucket: str, keys: list[str]) -> Iterator[dict[str, Any]]:
    """Each page starts at the first key that is still wanted, so it settles at least that one."""
    wanted, at, passed = set(keys), 0, ""
    resume: dict[str, str] = {}
    while at < len(keys):
        prefix, after = _shared_start(keys[at], keys[-1]), max(passed, _just_before(keys[at]))
        request = {"Prefix": prefix, **resume} | ({"StartAfter": after} if after >= prefix else {})
        page = s3_page(f"{bucket}/{keys[at]}", Bucket=bucket.partition("://")[2], **request)
        items = page.get("Contents", [])
        yield from (item for item in items if item["Key"] in wanted)
        passed = items[-1]["Key"] if items else passed
        at = bisect_right(keys, passed)
        if not page.get("IsTruncated"):
            if is_minio(page) and "/" in after[len(prefix) :]:
                for some in _by_next_folder(keys[at:], len(prefix)):
                    yield from _skip_scan(bucket, some)
            return
        # S3 answers with an empty page where it meets nothing but delete markers.
        resume = {} if items else {"ContinuationToken": page["NextContinuationToken"]}


def _by_next_folder(keys: list[str], start: int) -> Iterator[list[str]]:
    """Runs of keys that are alike up to their first `/` after `start`, or that have none there."""
    return (list(run) for _, run in groupby(keys, lambda key: key[: key.find("/", start) + 1]))


def _shared_start(one: str, other: str) -> str:
    pairs = takewhile(lambda pair: pair[0] == pair[1], zip(one, other, strict=False))
    return "".join(letter for letter, _ in pairs)


def _just_before(key: str) -> str:
    """A listing can only start after a name, and not at it."""
    return key[:-1] + (f"{chr(ord(key[-1]) - 1)}~" if "0" < key[-1] <= "z" else "")
