"""Which sidecar belongs to which image."""

from collections import defaultdict
from collections.abc import Iterable, Sequence

from distlda.sources.listing import RAW_SUFFIXES
from distlda.sources.names import stem_of
from distlda.storage.files import suffix_of

# Beside a photo of the same name, these hold an edit, a 3D pair or a conversion of it.
_COPIES = (".psd", ".mpo", ".jxl", ".jp2")


class Owners:
    """The images that a sidecar's name may mean: a.jpg.xmp is a.jpg's, and a.xmp any a.*'s."""

    def __init__(self, images: Iterable[str]) -> None:
        self._by_stem: dict[str, list[str]] = defaultdict(list)
        for image in images:
            self._by_stem[stem_of(image)].append(image)

    def of(self, sidecar: str, extension: str = "") -> list[str]:
        name = stem_of(sidecar)
        alike = self._by_stem.get(stem_of(name), ())
        whole = [u for u in alike if u == name] or [u for u in alike if u.lower() == name.lower()]
        found = whole or self._by_stem.get(name, [])
        return [image for image in found if suffix_of(image) == f".{extension}"] or found


def is_one_picture(names: Sequence[str]) -> bool:
    """A camera saves one shot as a RAW file and a JPEG of the same name."""
    others = [name for name in names if suffix_of(name) not in _COPIES]
    raws = sum(suffix_of(name) in RAW_SUFFIXES for name in others)
    return raws <= 1 and len(others) - raws <= 1
