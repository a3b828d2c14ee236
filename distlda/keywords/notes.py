"""Notes: what one sidecar or image says of tags. A file is read again only once it has changed."""

import json
from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import pyarrow as pa
import xxhash

from distlda.errors import DamageError, DistldaError, UnreachableError
from distlda.keywords import xmp
from distlda.keywords.embedded import embedded_keywords
from distlda.keywords.journal import MAX_SIDECAR_BYTES
from distlda.sources.annotations import read_voc
from distlda.sources.folders import SIDECAR_SUFFIXES
from distlda.sources.scans import fingerprint, read_record
from distlda.sources.slices import Slice
from distlda.sources.text import decode_text
from distlda.sources.walk import File
from distlda.storage import files
from distlda.storage.files import suffix_of
from distlda.storage.tables import read_parquet, write_parquet

# Raise it when `read_note` comes to give something else, so that no old note is used.
NOTE_FORMAT = 2
CORE_SECONDS_PER_NOTE = 5e-4
# A note under "error" says why the file cannot be read. It is not kept, since that may pass.
Note = dict[str, Any]


def read_note(file: File, encoding: str) -> Note:
    """A text sidecar's text, the objects of VOC's XML, or else `xmp.Keywords` as a dict."""
    url, suffix = file.url, suffix_of(file.url)
    try:
        if suffix not in SIDECAR_SUFFIXES:
            return _embedded(url)
        if file.size > MAX_SIDECAR_BYTES:
            raise ValueError(f"it is past the limit of {MAX_SIDECAR_BYTES:,} bytes")
        data = files.read(url)
        if suffix == ".txt":
            return {"text": decode_text(data, encoding, url)}
        return read_voc(data) if suffix == ".xml" else xmp.read_keywords(data)._asdict()
    except UnreachableError:
        raise
    except DistldaError as error:
        return {"error": str(error)}
    except (ValueError, SyntaxError, OSError) as error:
        return {"error": f"{url} cannot be read ({error}). Repair it or move it away."}


def _embedded(url: str) -> Note:
    try:
        keywords = embedded_keywords(url)
    except ValueError as error:
        return {"broken": f"The keywords of {url} cannot be read: {error}."}
    return keywords._asdict() if keywords.tags else {}


class NoteFile(NamedTuple):
    """Where one task keeps its notes, and where earlier runs may have left some of them."""

    url: str
    earlier: list[str]
    encoding: str

    def read(self, found: Sequence[File]) -> list[Note]:
        keys = [
            xxhash.xxh3_128_digest(f"{f.url}\0{f.version}\0{f.touched}\0{self.encoding}".encode())
            for f in found
        ]
        known = _load(self.url)
        if not all(key in known for key in keys):
            for url in self.earlier:
                known |= _load(url)
            todo = {key: file for key, file in zip(keys, found, strict=True) if key not in known}
            known.update(zip(todo, self._read_files(list(todo.values())), strict=True))
            kept = {key: known[key] for key in keys if not known[key].startswith('{"error"')}
            columns = {"key": pa.array(kept, "binary"), "note": pa.array(kept.values(), "string")}
            write_parquet(self.url, pa.table(columns))
        return [{} if known[key] == "{}" else json.loads(known[key]) for key in keys]

    def _read_files(self, found: list[File]) -> list[str]:
        def read(file: File) -> str:
            return json.dumps(read_note(file, self.encoding))

        is_remote = found and not files.is_local(found[0].url)
        return files.concurrently(read, found) if is_remote else list(map(read, found))


def _load(url: str) -> dict[bytes, str]:
    with suppress(DamageError):  # Notes that are lost are made again.
        return dict(zip(*read_parquet(url).to_pydict().values(), strict=True))
    return {}


class Notebook:
    """The notes on the files of some slices, with one `NoteFile` for each slice."""

    def __init__(self, folder: str, slices: Sequence[Slice], encoding: str) -> None:
        self._folder, self._slices, self._encoding = folder, slices, encoding
        self._index = f"index-{NOTE_FORMAT}.json"
        # For each file of the last run: its name, and its slice's first and last name.
        self._earlier = read_record(f"{folder}/{self._index}") or []

    def note_file(self, one: Slice) -> NoteFile:
        earlier = [n for n, first, last in self._earlier if first <= one.last and last >= one.first]
        urls = [f"{self._folder}/{name}" for name in (self._name(one), *earlier)]
        return NoteFile(urls[0], [url for url in urls if url != urls[0]], self._encoding)

    def core_seconds(self, one: Slice) -> float:
        """Roughly, to read the notes of this slice's files."""
        return one.rows * CORE_SECONDS_PER_NOTE * (0.02 if self._earlier else 1)

    def save(self) -> None:
        """Call this once every slice's notes are read. It deletes those of the run before."""
        index = [[self._name(one), one.first, one.last] for one in self._slices]
        files.write_json(f"{self._folder}/{self._index}", index)
        files.keep_only(self._folder, [self._index, *(name for name, *_ in index)])

    def _name(self, one: Slice) -> str:
        return f"{fingerprint(NOTE_FORMAT, one.checksum)}.parquet"
