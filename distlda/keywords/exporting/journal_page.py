"""A folder's files and its journal, as an export finds them and leaves them."""

import os
import re
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import Any

from distlda.errors import DistldaError
from distlda.keywords.exporting import guarded
from distlda.keywords.exporting.lock import locked
from distlda.keywords.journal import (
    FORMAT,
    JOURNAL,
    MAX_SIDECAR_BYTES,
    PAGED_FORMAT,
    PAGES,
    PREFIX,
    Entry,
    Journal,
    journal_bytes,
    page_name,
    page_of,
    read_journal,
)
from distlda.storage import files

# A folder's files. Each has its stamp if the listing gives that for nothing, as remote ones do.
Listing = Mapping[str, str]
_LEFTOVER = re.compile(r"(\.distlda-export(-[0-9a-f]{2})?\.json)\.(lock|.*\.distlda-partial)")
# Up to version 0.3, an export named its unfinished files as every other command does.
_OLD_LEFTOVER, _OLD_LEFTOVER_SECONDS = re.compile(r"\.[0-9a-f]{16}\.distlda-partial"), 60


def list_folder(url: str) -> Listing:
    if not files.is_local(url):
        return {name: _listed_stamp(info) for name, info in files.entries(url).items()}
    try:
        return dict.fromkeys(os.listdir(url), "")
    except (FileNotFoundError, NotADirectoryError):
        return {}


def _listed_stamp(info: Mapping[str, Any]) -> str:
    is_too_large = (info.get("size") or 0) > MAX_SIDECAR_BYTES
    return guarded.TOO_LARGE if is_too_large else guarded.remote_stamp(info)


@dataclass(frozen=True)
class Page:
    """One file of a folder's journal. Most folders have only the main one."""

    folder: str
    name: str = JOURNAL

    @property
    def url(self) -> str:
        return f"{self.folder}/{self.name}"

    def read(self) -> Journal:
        try:
            data = guarded.read(self.url).data
        except ValueError as error:
            raise DistldaError(f"{self.url} cannot be read: {error}. Move it away.") from None
        return Journal(FORMAT, {}) if data is None else read_journal(data, self.url)

    def write(self, journal: Journal) -> None:
        if not journal.sidecars and not journal.paged:
            files.remove_file(self.url)
            return
        # Its entries tell what these files hold.
        like = [f"{self.folder}/{name}" for name in _with_content(journal.sidecars)]
        guarded.write_own(self.url, journal_bytes(journal), self.free_name(), like)

    def free_name(self) -> str:
        """For an unfinished file. Its name tells whose lock covers it."""
        return f"{self.url}.{files.new_name()}{files.PARTIAL}"

    @contextmanager
    def claim(self, lease_timeout: float) -> Iterator[Journal]:
        """Become the only export to write this page and its sidecars."""
        with locked(self.url, lease_timeout):
            journal = self.read()
            if journal.paged if self.name == JOURNAL else not Page(self.folder).read().paged:
                raise DistldaError("another export was at work there. Run this one again.")
            yield journal


def _with_content(entries: dict[str, Entry]) -> list[str]:
    """The sidecars whose original is in the journal, or else any one."""
    return [name for name, entry in entries.items() if entry.original] or list(entries)[:1]


def pages_in(folder: str, listing: Listing) -> list[Page]:
    return [Page(folder, name) for name in map(page_name, range(PAGES)) if name in listing]


def cut_into_pages(folder: str, lease_timeout: float) -> None:
    """The pages count only once the main journal says so, which makes this safe to kill."""
    main = Page(folder)
    with locked(main.url, lease_timeout):
        journal = main.read()
        if journal.paged:
            return
        pages: list[dict[str, Entry]] = [{} for _ in range(PAGES)]
        for name, entry in journal.sidecars.items():
            pages[page_of(name)][name] = entry

        def write(number: int) -> None:
            page = Page(folder, page_name(number))
            with locked(page.url, lease_timeout):
                page.write(replace(journal, sidecars=pages[number]))

        if journal.sidecars:
            files.concurrently(write, range(PAGES))
        main.write(Journal(PAGED_FORMAT, {}, paged=True))


def remove_if_no_pages(folder: str, lease_timeout: float) -> None:
    """Remove a main journal that only points to pages, once the last of them has gone."""
    main = Page(folder)

    def is_in_use() -> bool:
        return any(name.startswith(f"{PREFIX}-") for name in list_folder(folder))

    with locked(main.url, lease_timeout):
        journal = main.read()
        if journal.paged and not is_in_use():
            files.remove_file(main.url)
            if is_in_use():  # Another export claimed a page just then.
                main.write(journal)


def sweep(folder: str, names: Sequence[str], lease_timeout: float) -> None:
    """Remove what killed exports left among these files. One that is running holds its lock."""
    if not files.is_local(folder):
        return
    for name in names:
        with suppress(OSError):
            if found := _LEFTOVER.fullmatch(name):
                with locked(f"{folder}/{found[1]}", lease_timeout):
                    if name.endswith(files.PARTIAL):
                        os.unlink(f"{folder}/{name}")
            elif _OLD_LEFTOVER.fullmatch(name) and _is_abandoned(f"{folder}/{name}"):
                os.unlink(f"{folder}/{name}")


def _is_abandoned(path: str) -> bool:
    return os.lstat(path).st_mtime < time.time() - _OLD_LEFTOVER_SECONDS


def hidden_names(listing: Listing) -> list[str]:
    return [name for name in listing if name.startswith(".")]
