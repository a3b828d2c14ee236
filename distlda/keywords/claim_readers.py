"""The tasks that find claims: in sidecars, inside images, in journals and in metadata files."""

import json
import posixpath
from collections.abc import Iterator
from typing import NamedTuple

from distlda.errors import DistldaError, UnclearTagsError, UnreachableError
from distlda.keywords import yolo
from distlda.keywords.claims import (
    ADDED,
    EMBEDDED,
    EXPORTED,
    METADATA,
    REFUSED,
    TXT,
    UNREAD,
    WARNING,
    XMP,
    YOLO,
    Claims,
    only_owner,
    read_claims,
)
from distlda.keywords.journal import read_journal
from distlda.keywords.notes import NoteFile
from distlda.keywords.sidecars import Owners
from distlda.keywords.text_sidecar import keys_in, without_added
from distlda.keywords.voc import add_voc
from distlda.sources.delimited import NoImageColumnError
from distlda.sources.folders import in_images_folder, name_in, to_files
from distlda.sources.listing import MISSING
from distlda.sources.manifest import read_manifest
from distlda.sources.pieces import Found
from distlda.sources.reading import Reading
from distlda.sources.separators import count_separators
from distlda.sources.slices import Range, Slice, read_range, read_slice
from distlda.sources.tag_texts import check_text
from distlda.sources.tags import tag_key
from distlda.sources.walk import File
from distlda.storage import files
from distlda.storage.files import suffix_of

# The sidecars that each value of --tags-from reads.
_SUFFIXES = {"keywords": {".xmp"}, "txt": {".txt"}, "yolo": {".txt"}, "voc": {".xml"}}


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
        """Its counts are of the sidecars by suffix, and its remarks name YOLO's folders."""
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
                if ours := json.loads(added.get(name, "[]")):
                    claims.add(EXPORTED, images, _since_export(note["text"], ours))
                keys = set(map(tag_key, ours))
                self._add_text(claims, file.url, name, without_added(note["text"], keys), images)
        marks = count_separators(claims.texts(TXT))
        return [claims.found(), Found({}, marks=marks)]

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
            check_text(text, self.reading)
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


def _since_export(text: str, added: list[str]) -> dict[str, list[str]]:
    present = keys_in(text)
    kept = [tag for tag in added if tag_key(tag) in present]
    return {"added": kept, "rejected": [tag for tag in added if tag not in kept]}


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
        for name, entry in read_journal(files.read(journal.url), journal.url).sidecars.items():
            if suffix_of(name) == ".txt":
                claims.add(ADDED, [posixpath.join(folder, name)], entry.added)
                if entry.rejected:
                    image = posixpath.join(folder, entry.image)
                    claims.add(EXPORTED, [image], {"added": [], "rejected": entry.rejected})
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
