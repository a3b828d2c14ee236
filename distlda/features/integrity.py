"""Checking the files that a run would carry over unread, so that it can mend them."""

from collections.abc import Sequence
from contextlib import suppress

from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.errors import DamageError
from distlda.sources.listing import batches
from distlda.storage import files
from distlda.storage.snapshots import Part, part_url
from distlda.storage.tables import read_checked

FILES_PER_TASK = 64
File = tuple[str, str | None]  # a URL, and its checksum unless its name is that


def whole_files(engine: Engine, wanted: Sequence[File]) -> set[str]:
    """The URLs of those that are there and unchanged."""
    tasks = (task(_whole, wanted=some) for some in batches(dict.fromkeys(wanted), FILES_PER_TASK))
    return {url for _, found in engine.stream(tasks) for url in found}


def whole_parts(engine: Engine, store: str, parts: Sequence[Part]) -> list[Part]:
    def urls(part: Part) -> set[str]:
        return {part_url(store, name) for name in (part.name, part.failures) if name}

    whole = whole_files(engine, [(url, None) for part in parts for url in urls(part)])
    return [part for part in parts if urls(part) <= whole]


def _whole(wanted: list[File]) -> list[str]:
    def check(file: File) -> str | None:
        with suppress(DamageError):
            read_checked(*file)
            return file[0]
        return None

    return list(filter(None, files.concurrently(check, wanted)))
