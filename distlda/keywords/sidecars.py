"""Which sidecar belongs to which image."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from distlda.sources.listing import RAW_SUFFIXES
from distlda.sources.names import stem_of
from distlda.storage.files import suffix_of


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
