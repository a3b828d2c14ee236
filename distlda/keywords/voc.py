"""Matching the annotations of Pascal VOC to their images."""

import json
import re
from collections.abc import Iterator

from distlda.keywords.claims import VOC, VOC_APART, Claims, only_owner, read_claims
from distlda.keywords.notes import Note
from distlda.sources.names import stem_of
from distlda.sources.pieces import Found
from distlda.sources.slices import Range, Slice, read_range
from distlda.storage import files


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
