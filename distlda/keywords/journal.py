"""The hidden file in each exported folder that says what distlda added, and how to undo it.

A folder of very many images has its journal cut into pages, so that tasks can share the work. Its
main journal then only says so.
"""

import base64
import hashlib
import re
import unicodedata
import zlib
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from distlda.errors import DistldaError

PREFIX = ".distlda-export"
JOURNAL = f"{PREFIX}.json"
FORMAT, PAGED_FORMAT = 1, 2
PAGES = 256
MAX_SIDECAR_BYTES = 64 * 2**20
_NAME = re.compile(r"\.distlda-export(-[0-9a-f]{2})?\.json")
_EXTENSIONS = re.compile(r"(\.(?=\d*[a-z])[a-z0-9]{1,7})+$")


@dataclass(frozen=True, slots=True)
class Entry:
    """One sidecar. While it is as `written`, undoing it gives back the `original` exactly."""

    owner: str  # names the result whose tags these are
    added: tuple[str, ...]
    original: str | None  # packed; None if distlda made the file
    written: tuple[str | None, ...]  # digests: more than one while the file is being replaced
    image: str = ""
    rejected: tuple[str, ...] = ()  # tags that a person deleted
    unsure: tuple[str, ...] = ()  # tags that a killed export may or may not have written
    # While these two stay the same, the sidecar needs no reading.
    asked: str = ""  # a digest of the result's tags
    stamp: str = ""  # the file's version


@dataclass
class Journal:
    format: int
    sidecars: dict[str, Entry]
    # Where the folder was at each export, the latest last. By this, `undo` knows a renamed one.
    places: list[str] = field(default_factory=list)
    paged: bool = False


@dataclass
class _Format:
    format: int


_ADAPTER = TypeAdapter(Journal)


def is_journal(file_name: str) -> bool:
    return _NAME.fullmatch(file_name) is not None


def read_journal(data: bytes, url: str) -> Journal:
    try:
        journal = _ADAPTER.validate_json(data)
    except ValidationError:
        journal = None
    if (journal.format if journal else _format_of(data)) > PAGED_FORMAT:
        raise DistldaError(f"{url} has a later format than this distlda reads. Upgrade distlda.")
    if journal is None:
        raise DistldaError(
            f"{url} is damaged. Restore it from a backup, or move it away. Without it, the tags "
            "that distlda added to .txt sidecars count as a person's."
        )
    return journal


def _format_of(data: bytes) -> int:
    try:
        return TypeAdapter(_Format).validate_json(data).format
    except ValidationError:
        return FORMAT


def journal_bytes(journal: Journal) -> bytes:
    return _ADAPTER.dump_json(journal, exclude_defaults=True)


def folded(name: str) -> str:
    """The same for names that are one file on Windows or macOS."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def page_of(file_name: str) -> int:
    """An image, its sidecars and the files that may share them are all on one page."""
    stem = _EXTENSIONS.sub("", folded(file_name))
    return zlib.crc32(stem.encode(errors="replace")) % PAGES


def page_name(page: int) -> str:
    return f"{PREFIX}-{page:02x}.json"


def digest(data: bytes | None) -> str | None:
    return None if data is None else hashlib.sha256(data).hexdigest()[:32]


def pack(data: bytes | None) -> str | None:
    return None if data is None else base64.b64encode(zlib.compress(data)).decode()


def unpack(text: str | None) -> bytes | None:
    if text is None:
        return None
    reader = zlib.decompressobj()
    try:
        data = reader.decompress(base64.b64decode(text), 2 * MAX_SIDECAR_BYTES)
    except (zlib.error, ValueError):
        data = b""
    if not reader.eof:
        raise ValueError("its entry in the folder's journal is damaged")
    return data
