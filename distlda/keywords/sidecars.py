"""Which sidecar is whose, and what each kind of file says of an image's tags."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from distlda.errors import DistldaError
from distlda.keywords import xmp
from distlda.sources.listing import RAW_SUFFIXES
from distlda.sources.names import stem_of
from distlda.sources.tags import tag_key
from distlda.storage import files
from distlda.storage.files import suffix_of
from distlda.storage.retry import is_from_storage, retried

# In each folder that `export` wrote to: for each sidecar, what distlda added, and how to undo it.
JOURNAL = ".distlda-export.json"
JOURNAL_FORMAT = 1
SUFFIXES = (".xmp", ".txt", ".xml")
MAX_SIDECAR_BYTES = 64 * 2**20


class Owners:
    """The images that a sidecar's name may mean: a.jpg.xmp is a.jpg's, and a.xmp any a.*'s."""

    def __init__(self, images: Iterable[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for url in images:
            self._by_stem[stem_of(url)].append(url)

    def of(self, sidecar: str, extension: str = "") -> list[str]:
        name = stem_of(sidecar)
        alike = self._by_stem.get(stem_of(name), ())
        whole = [u for u in alike if u == name] or [u for u in alike if u.lower() == name.lower()]
        found = whole or self._by_stem.get(name, [])
        return [url for url in found if suffix_of(url) == f".{extension}"] or found


def is_one_picture(urls: Sequence[str]) -> bool:
    """A camera saves one shot as a RAW file and a JPEG of the same name."""
    return len(urls) <= 1 or (
        len(urls) == 2 and sum(suffix_of(u) in RAW_SUFFIXES for u in urls) == 1
    )


def without_added(text: str, added: set[str]) -> str:
    """A text sidecar as it would be had distlda not added to it. `added` holds the tags' keys."""
    if not added:
        return text
    body = text.rstrip()
    pieces = re.split(r"(\s*[,;|\n]\s*)", body)
    pairs = zip(["", *pieces[1::2]], pieces[::2], strict=True)
    kept = "".join(mark + piece for mark, piece in pairs if tag_key(piece.strip()) not in added)
    return kept.lstrip(",;| \r\n") + text[len(body) :]


def read_journal(data: bytes, url: str) -> dict[str, Any]:
    try:
        journal = json.loads(data)
        if journal["format"] > JOURNAL_FORMAT:
            raise DistldaError(
                f"{url} has a later format than this distlda reads. Upgrade distlda."
            )
        return journal["sidecars"]
    except (ValueError, KeyError, TypeError):
        raise DistldaError(f"{url} is damaged. Restore it from a backup, or delete it.") from None


@retried
def embedded_keywords(url: str) -> xmp.Keywords:
    with files.reading(url, block_bytes=2**17) as stream:
        try:
            return xmp.read_keywords(xmp.embedded_packet(stream, suffix_of(url) in RAW_SUFFIXES))
        except Exception as error:  # Pillow's parsers raise many kinds.
            if is_from_storage(error):
                raise
            # A broken image is listed when it is decoded.
            return xmp.Keywords([], [], "")
