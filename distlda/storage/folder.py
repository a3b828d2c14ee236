"""A folder that distlda owns: a store, a model or a result.

Its head, `distlda.json`, says what it is and which immutable files are current. Replacing the head
is the commit, and only the holder of the folder's lease may do it.
"""

import json
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, ClassVar, Self

import pyarrow as pa

from distlda.errors import DamageError, DistldaError
from distlda.storage import files
from distlda.storage.lease import Lease
from distlda.storage.tables import checksum_of, write_csv

HEAD = "distlda.json"
# What a commit supersedes is kept this long, for runs and notebooks that opened it before.
GRACE_SECONDS = 7 * 24 * 3600


def read_head(url: str) -> dict[str, Any] | None:
    try:
        head = json.loads(files.read(f"{url}/{HEAD}"))
    except (FileNotFoundError, NotADirectoryError):
        return None
    except ValueError:
        head = None
    if not isinstance(head, dict) or not isinstance(head.get("format"), int):
        raise DamageError(f"{url}/{HEAD}", "damaged")
    return head


def kind_at(url: str) -> str | None:
    """Which of distlda's folders this is, if any."""
    return (read_head(url) or {}).get("kind") if files.is_folder(url) else None


def _checksum(head: dict[str, Any]) -> str:
    return checksum_of(json.dumps({**head, "checksum": None}, sort_keys=True).encode())


class OwnedFolder:
    kind: ClassVar[str]
    format: ClassVar[int]

    def __init__(self, url: str) -> None:
        self.url = url
        self.head: dict[str, Any] = {}
        self._lease: Lease | None = None

    def open(self) -> Self:
        """Read the head of a folder that must be there."""
        if not self._load():
            raise DistldaError(f"There is no distlda {self.kind} at {self.url}. Check the path.")
        return self

    def check_replaceable(self) -> None:
        """Refuse a place that holds anything but this kind of folder."""
        if self._load():
            return
        found = files.stat(self.url)
        if found and (
            found["type"] != "directory"
            or any(not name.endswith(files.PARTIAL) for name in files.entries(self.url))
        ):
            raise DistldaError(
                f"{self.url} exists and is not a distlda {self.kind}, so it will not be "
                "overwritten. Choose another path."
            )

    @contextmanager
    def claim(self, lease_timeout: float) -> Iterator[Self]:
        """Become the folder's only writer, and create it if need be."""
        self.check_replaceable()
        created = not self.head
        if created:
            self._write_head({})
        lease = Lease(f"{self.url}/lease", self.url, lease_timeout)
        lease.acquire()
        self._lease, failed = lease, True
        try:
            yield self.open()
            failed = False
        finally:
            lease.release()
            self._lease = None
            if created and failed:
                with suppress(DistldaError, OSError):
                    self._remove_if_bare()

    def _remove_if_bare(self) -> None:
        """A run that failed before it did any work leaves no folder behind."""
        names = files.entries(self.url).keys()
        if names <= {HEAD, "lease", "listings", "notes", "summary.json"} and not files.entries(
            f"{self.url}/lease"
        ):
            files.remove_tree(self.url)

    def check_lease(self) -> None:
        if self._lease is None:
            raise RuntimeError(f"{self.url} is written without being claimed")
        self._lease.check()

    def commit(self, **changes: Any) -> None:
        self.check_lease()
        self._write_head({**self.head, **changes})

    def commit_and_retire(self, subfolder: str, live: Collection[str], **changes: Any) -> None:
        """Commit, then delete the children of `subfolder` that have long been out of use."""
        now, since = int(time.time()), self.head.get("retired_at", {})
        present = files.entries(f"{self.url}/{subfolder}")
        since = {name: since.get(name, now) for name in present.keys() - set(live)}
        waiting = {name: at for name, at in since.items() if now - at < GRACE_SECONDS}
        self.commit(retired_at=waiting, **changes)
        if len(waiting) < len(since):
            files.keep_only(f"{self.url}/{subfolder}", {*live, *waiting})

    def workspace(self, name: str, fingerprint: str) -> str:
        """A folder for work that a later run with the same `fingerprint` may resume.

        The head names it, so a folder that a killed run had half deleted is never resumed.
        """
        if (self.head.get(name) or {}).get("fingerprint") != fingerprint:
            self.commit(**{name: {"fingerprint": fingerprint, "folder": files.new_name()}})
        files.keep_only(f"{self.url}/{name}", [self.head[name]["folder"]])
        return f"{self.url}/{name}/{self.head[name]['folder']}"

    def remove_workspace(self, name: str) -> None:
        if self.head.get(name):
            self.commit(**{name: None})
        files.remove_tree(f"{self.url}/{name}")

    def write_failures(self, failures: Iterable[pa.Table]) -> str:
        url = f"{self.url}/failures.csv"
        with files.replacing(url) as stream:
            write_csv(stream, ["image", "cause"], failures)
        return url

    def write_summary(self, summary: dict[str, Any]) -> None:
        self.check_lease()
        files.write_json(f"{self.url}/summary.json", {"format": self.format, **summary})

    def _write_head(self, head: dict[str, Any]) -> None:
        head = {"kind": self.kind} | head | {"format": self.format}
        head = json.loads(json.dumps(head))  # as a reader will find it
        head["checksum"] = _checksum(head)
        files.write_json(f"{self.url}/{HEAD}", head)
        self.head = head

    def _load(self) -> bool:
        head = read_head(self.url)
        if head is None:
            return False
        if head.get("kind") != self.kind:
            raise DistldaError(
                f"{self.url} is a distlda {head.get('kind', 'folder')}, not a {self.kind}. "
                "Check the order of the paths."
            )
        if head["format"] > self.format:
            raise DistldaError(
                f"{self.url} has format {head['format']}, and this distlda reads up to "
                f"{self.format}. Upgrade distlda."
            )
        if "checksum" in head and head["checksum"] != _checksum(head):
            raise DamageError(f"{self.url}/{HEAD}", "damaged")
        self.head = head
        return True
