"""Claims: what one file says of one image's tags. Tasks find them, and sort them by image.

A claim is a row with the columns `image` and `text`. Its kind says what the text is.
"""

import json
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from distlda.errors import DistldaError, UnclearTagsError, UnreachableError
from distlda.keywords import yolo
from distlda.keywords.journal import added_tags
from distlda.keywords.notes import Note, NoteFile
from distlda.keywords.sidecars import Owners, is_one_picture
from distlda.keywords.text_sidecar import without_added
from distlda.sources.delimited import NoImageColumnError
from distlda.sources.folders import in_images_folder, name_in, to_files
from distlda.sources.listing import MISSING
from distlda.sources.manifest import read_manifest
from distlda.sources.names import stem_of
from distlda.sources.pieces import Found
from distlda.sources.reading import Reading
from distlda.sources.slices import Range, Slice, read_range, read_slice
from distlda.sources.tags import count_separators, split_cells, tag_key
from distlda.sources.walk import File
from distlda.storage import files
from distlda.storage.files import suffix_of

TXT = "txt"  # a text sidecar, without what distlda added
YOLO = "yolo"  # JSON: the folder of the label file, and the numbers of its classes
VOC, METADATA = "voc", "metadata"  # JSON: a list of tags
XMP, EMBEDDED = "xmp", "embedded"  # JSON: a note
UNREAD = "unread"  # why one of the image's sidecars cannot be read
REFUSED = "refused"  # why the image itself cannot be read
WARNING = "warning"  # for the log
# In these two, `image` is the name of a sidecar.
ADDED = "added"  # JSON: the tags that distlda added to it
VOC_APART = "voc apart"  # JSON: the note of an annotation that lies beside no image
_SUFFIXES = {"keywords": {".xmp"}, "txt": {".txt"}, "yolo": {".txt"}, "voc": {".xml"}}


class Claims:
    """Gathers the claims of one task."""

    def __init__(self) -> None:
        self._rows: dict[str, list[tuple[str, str]]] = defaultdict(list)
        self.used: Counter[str] = Counter()  # files that turned out to be sidecars, by suffix
        self.remarks: set[str] = set()

    def add(self, kind: str, images: Sequence[str], value: Any) -> None:
        text = value if isinstance(value, str) else json.dumps(value)
        self._rows[kind] += ((image, text) for image in images)

    def texts(self, kind: str) -> pa.Array:
        return pa.array([text for _, text in self._rows.get(kind, ())], pa.string())

    def found(self) -> Found:
        tables = {
            kind: pa.table({"image": [row[0] for row in rows], "text": self.texts(kind)})
            for kind, rows in self._rows.items()
            if rows
        }
        return Found(tables, self.used, sorted(self.remarks))


def read_claims(slices: Sequence[Slice], names: Range) -> Iterator[tuple[str, str]]:
    for table in read_range(slices, names):
        yield from zip(table["image"].to_pylist(), table["text"].to_pylist(), strict=True)


def names_with_stems(sidecars: Slice) -> Range:
    """A range with the name of every file whose stem is in this slice."""
    first, last = sidecars.first, sidecars.last
    # A shorter stem can give a later name: "a" is before "a-1", and "a.jpg" after "a-1.jpg".
    stems = (last[:size] for size in range(len(last) + 1) if last[:size] >= first)
    return Range(first, max(f"{stem}/" for stem in stems))


class SidecarTask(NamedTuple):
    root: str
    reading: Reading
    sidecars: Slice
    notes: NoteFile
    # Both hold at least the rows within `names_with_stems`.
    images: list[Slice]
    added: list[Slice]

    def read(self) -> list[Found]:
        """Counts the sidecars by suffix, and their separators. Remarks name YOLO's folders."""
        names, claims = names_with_stems(self.sidecars), Claims()
        owners = Owners(
            image
            for table in read_range(self.images, names)
            for image in table["image"].to_pylist()
        )
        added = dict(read_claims(self.added, names))
        wanted = self._wanted(owners)
        notes = self.notes.read([file for _, file in wanted])
        for (name, file), note in zip(wanted, notes, strict=True):
            images = owners.of(name, note.get("extension", ""))
            if "error" in note:
                claims.add(UNREAD, images or [name], note["error"])
            elif suffix_of(name) == ".xml":
                add_voc(claims, file.url, name, note, images)
            elif suffix_of(name) == ".xmp":
                claims.add(XMP, only_owner(claims, file.url, images), note)
            else:
                keys = set(map(tag_key, json.loads(added.get(name, "[]"))))
                self._add_text(claims, file.url, name, without_added(note["text"], keys), images)
        marks = count_separators(claims.texts(TXT))
        return [claims.found(), Found({}, marks)]

    def _wanted(self, owners: Owners) -> list[tuple[str, File]]:
        """The sidecars to read, each under the name that says whose it is."""
        table, is_kept = read_slice(self.sidecars), self.reading.name_filter()
        suffixes = _SUFFIXES.get(self.reading.tags_from or "", {".xmp", ".txt", ".xml"})
        wanted = []
        for stem, file in zip(table["image"].to_pylist(), to_files(table), strict=True):
            name = name_in(self.root, file.url)
            name = name if name.startswith(stem) else in_images_folder(name)
            images, suffix = owners.of(name), suffix_of(name)
            # An excluded image's sidecar is still its own, and not that of another with its stem.
            if suffix in suffixes and (any(map(is_kept, images)) if images else suffix == ".xml"):
                wanted.append((name, file))
        return wanted

    def _add_text(self, claims: Claims, url: str, name: str, text: str, images: list[str]) -> None:
        try:
            classes = yolo.classes_in(text)
            if text.lstrip().startswith(("[", "{")):
                split_cells([text], self.reading.tag_separator or "lines")  # It may be broken JSON.
        except (ValueError, UnclearTagsError) as error:
            claims.add(
                UNREAD, images, f"{url} cannot be read ({error}). Repair it or move it away."
            )
            return
        if classes is not None:
            claims.add(YOLO, only_owner(claims, url, images), [files.parent(url), classes])
            claims.remarks.add(files.parent(url))
        elif name == name_in(self.root, url) and self.reading.tags_from != "yolo":
            claims.add(TXT, only_owner(claims, url, images), text)
        else:
            return
        claims.used[".txt"] += 1


def only_owner(claims: Claims, sidecar: str, images: list[str]) -> list[str]:
    """`images` if they are one picture, and otherwise none."""
    if is_one_picture(images):
        return images
    names = " or ".join(map(files.base_name, images))
    problem = f"{sidecar} is not used: it may belong to {names}. Name it after one in full."
    claims.add(WARNING, images[:1], problem)
    return []


def add_voc(claims: Claims, url: str, name: str, note: Note, images: list[str]) -> None:
    if note and images:
        exact = [image for image in images if files.base_name(image) == _named_in(note)]
        claims.add(VOC, only_owner(claims, url, exact or images), note["tags"])
        claims.used[".xml"] += 1
    elif note:
        claims.add(VOC_APART, [name], note)


def _named_in(voc_note: Note) -> str:
    return files.base_name(voc_note["image"].replace("\\", "/"))


def match_voc(root: str, apart: list[Slice], images: list[Slice]) -> Iterator[Found]:
    """Give each annotation in a folder such as Annotations/ to the image of its name."""
    notes = dict(read_claims(apart, Range(None, None)))
    by_stem: dict[str, list[str]] = {}
    for name, text in notes.items():
        for stem in (stem_of(files.base_name(name)), stem_of(_named_in(json.loads(text)))):
            by_stem[stem] = []
    for table in read_range(images, Range(None, None)):
        for image in table["image"].to_pylist():
            # VOC's masks have the photos' names.
            if not re.search("(^|/)Segmentation", image):
                by_stem.get(stem_of(files.base_name(image)), []).append(image)
    claims = Claims()
    for name, text in notes.items():
        note = json.loads(text)
        # A renamed pair keeps its old <filename>, so the file's own name goes first.
        alike = by_stem[stem_of(files.base_name(name))] or by_stem[stem_of(_named_in(note))]
        shared = [len(set(image.split("/")[:-1]) & set(name.split("/"))) for image in alike]
        nearest = [
            image for image, count in zip(alike, shared, strict=True) if count == max(shared)
        ]
        if nearest:
            add_voc(claims, f"{root}/{name}", name, note, nearest)
    yield claims.found()


def read_embedded(images: Slice, notes: NoteFile, reading: Reading, step: int = 1) -> list[Found]:
    """The keywords inside every `step`-th image of a slice."""
    table, is_kept, claims = read_slice(images), reading.name_filter(), Claims()
    pairs = zip(table["image"].to_pylist(), to_files(table), strict=True)
    wanted = [(n, file) for n, file in pairs if file.version != MISSING and is_kept(n)][::step]
    for (name, _), note in zip(wanted, notes.read([file for _, file in wanted]), strict=True):
        if "error" in note:
            claims.add(REFUSED, [name], note["error"])
        elif "broken" in note:
            claims.add(WARNING, [name], note["broken"])
        elif note:
            claims.add(EMBEDDED, [name], note)
    return [claims.found()]


def read_journals(root: str, journals: list[File]) -> Iterator[Found]:
    for journal in journals:
        claims, folder = Claims(), posixpath.dirname(name_in(root, journal.url))
        for name, tags in added_tags(files.read(journal.url), journal.url).items():
            if suffix_of(name) == ".txt":
                claims.add(ADDED, [posixpath.join(folder, name)], tags)
        yield claims.found()


def read_metadata(root: str, url: str, reading: Reading) -> list[Found]:
    """Hugging Face's metadata.jsonl or metadata.csv. A remark says why one is of no use."""
    claims, folder = Claims(), files.parent(url)
    try:
        table = read_manifest(url, reading, "stored")
    except UnreachableError:
        raise
    except DistldaError as error:
        if isinstance(error, NoImageColumnError) and reading.tags_from is None:
            return []  # It is about something else.
        return [Found({}, remarks=[str(error)])]
    for image, tags in zip(table["image"].to_pylist(), table["tags"].to_pylist(), strict=True):
        if tags and (place := files.resolve(folder, image)).startswith(f"{root}/"):
            claims.add(METADATA, [name_in(root, place)], tags)
            claims.used[suffix_of(url)] = 1
    return [claims.found()]
