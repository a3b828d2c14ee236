"""Which file an image's tags go to: a.jpg.xmp or a.xmp."""

import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

from distlda.keywords.journal import folded, page_of
from distlda.sources.listing import IMAGE_SUFFIXES, RAW_SUFFIXES

_PICTURES = IMAGE_SUFFIXES | RAW_SUFFIXES
# Photo managers keep XMP sidecars for these too.
_OTHER_MEDIA = frozenset(
    {".mov", ".mp4", ".m4v", ".avi", ".mts", ".m2ts", ".mkv", ".mpg", ".3gp", ".webm", ".wmv"}
    | {".psd", ".psb", ".xcf", ".pdf", ".eps", ".ai", ".svg", ".exr", ".hdr", ".jxl", ".jp2"}
    | {".crw", ".3fr", ".fff", ".iiq", ".x3f", ".mrw", ".erf", ".kdc", ".rwl", ".sr2", ".raw"}
)


class Names(NamedTuple):
    sidecar: str  # the one to write
    other: str  # the image's sidecar under the other form of name, if there is such a file
    is_other_shared: bool = False  # whether that may be another file's sidecar too
    is_same_shot: bool = True  # as a RAW file or a Live Photo's video is


def stem_of(name: str) -> str:
    return name.rpartition(".")[0] or name


def _suffix(name: str) -> str:
    return name[len(stem_of(name)) :].lower()


class Naming:
    """`present` are a folder's files, and `images` those that get tags, here or elsewhere."""

    def __init__(
        self, present: Collection[str], images: Iterable[str], kind: str, form: str | None
    ) -> None:
        self._present, self._kind, self._form = present, kind, form
        self._spelt = {folded(name): name for name in present}
        self._sharers = _PICTURES | _OTHER_MEDIA if kind == "xmp" else _PICTURES
        self._by_stem: dict[str, set[str]] = defaultdict(set)
        for name in (*images, *(name for name in present if _suffix(name) in self._sharers)):
            self._by_stem[folded(stem_of(name))].add(unicodedata.normalize("NFC", name))

    def on_disk(self, name: str) -> str | None:
        """The folder's own spelling of a name, or None if it has no such file."""
        return name if name in self._present else self._spelt.get(folded(name))

    def of(self, image: str) -> Names:
        stem = stem_of(image)
        full, short = self._sidecar(image), self._sidecar(stem)
        # a.jpg.xmp is a.jpg's, even beside a.jpg.png.
        if "." in stem and (self.on_disk(stem) or folded(stem) in self._images_like(stem)):
            return Names(full, "")
        if _suffix(image) not in _PICTURES and page_of(short) != page_of(image):
            return Names(full, "")
        sharers = self._by_stem[folded(stem)] - {unicodedata.normalize("NFC", image)}
        raws = [name for name in sharers if _suffix(name) in RAW_SUFFIXES]
        # By custom, the short name of a RAW and a JPEG of one shot is the RAW's.
        if sharers and (raws or _suffix(image) not in RAW_SUFFIXES):
            rivals = [name for name in sharers if _suffix(name) in _PICTURES]
            is_same_shot = rivals == raws and len(raws) <= 1
            return Names(full, short if short in self._present else "", True, is_same_shot)
        has_full, has_short = full in self._present, short in self._present
        usual = "full" if has_full or (self._kind == "xmp" and not has_short) else "stem"
        if (self._form or usual) == "full":
            return Names(full, short if has_short else "")
        return Names(short, full if has_full else "")

    def _images_like(self, name: str) -> set[str]:
        return set(map(folded, self._by_stem.get(folded(stem_of(name)), ())))

    def _sidecar(self, stem: str) -> str:
        """An existing a.XMP is used, but A.xmp is A.jpg's and not a.jpg's."""
        name = f"{stem}.{self._kind}"
        found = self.on_disk(name)
        return found if found and found[: len(stem)] == stem else name
