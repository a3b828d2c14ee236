"""A folder's tags, read on the workers and kept in the store."""

import json
from collections.abc import Sequence

import pyarrow as pa

from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.keywords.sidecars import SUFFIXES, Note, read_note
from distlda.pipeline.run import Run
from distlda.sources.listing import batches
from distlda.sources.walk import File
from distlda.storage import files
from distlda.storage.files import suffix_of
from distlda.storage.segments import KEY, make_keys, short_name
from distlda.storage.store import FeatureStore
from distlda.storage.tables import read_parquet, write_parquet

NOTES_PER_TASK = 512
CORE_SECONDS_PER_NOTE = 5e-4


class Notes:
    """Sidecars and embedded keywords, each read once for a version of its file."""

    def __init__(self, run: Run, store: FeatureStore, may_read: bool) -> None:
        self._run, self._may_read = run, may_read
        self._url = f"{store.url}/notes/{short_name(run.request.source)}.parquet"
        self._known: dict[bytes, str] | None = None
        self._used: dict[bytes, str] = {}
        self._changed = False

    def is_of_use(self) -> bool:
        """A step that reads no tags must still not drop those that the store has."""
        return self._may_read or files.stat(self._url) is not None

    def __call__(self, found: Sequence[File]) -> list[Note]:
        if self._known is None:
            columns = read_parquet(self._url).to_pydict().values() if files.stat(self._url) else ()
            self._known = dict(zip(*columns, strict=True))
        encoding = self._run.request.encoding
        keys = make_keys(f"{file.url}\0{file.version}\0{encoding}" for file in found).to_pylist()
        todo = {k: file for k, file in zip(keys, found, strict=True) if k not in self._known}
        if todo and self._may_read:
            self._known |= self._read(todo)
        notes = [self._known.get(key, "{}") for key in keys]
        # A file that could not be read is tried again.
        self._used |= {
            k: n for k, n in zip(keys, notes, strict=True) if not n.startswith('{"error"')
        }
        return [{} if note == "{}" else json.loads(note) for note in notes]

    def _read(self, todo: dict[bytes, File]) -> dict[bytes, str]:
        engine, some = self._run.engine, list(batches(todo, NOTES_PER_TASK))
        notes: dict[bytes, str] = {}
        engine.expect(len(todo) * CORE_SECONDS_PER_NOTE)
        engine.check_visible(*[next(iter(todo.values())).url] * 2)
        encoding, self._changed = self._run.request.encoding, True
        tasks = (
            task(_read_notes, found=[todo[k] for k in keys], encoding=encoding) for keys in some
        )
        with progress("Reading tags", len(todo), "files") as advance:
            for position, read in engine.stream(tasks):
                notes.update(zip(some[position], read, strict=True))
                advance(len(read))
        return notes

    def save(self) -> None:
        if self._changed:
            columns = {
                "key": pa.array(self._used, KEY),
                "note": pa.array(self._used.values(), "string"),
            }
            write_parquet(self._url, pa.table(columns))


def _read_notes(found: list[File], encoding: str) -> list[str]:
    def read(file: File) -> str:
        note = read_note(file, encoding)
        is_blank = suffix_of(file.url) not in SUFFIXES and not any(note.values())
        return "{}" if is_blank else json.dumps(note)

    return (
        list(map(read, found)) if files.is_local(found[0].url) else files.concurrently(read, found)
    )
