"""From the claims about the images of one part to their tags."""

import json
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

import pyarrow as pa

from distlda.errors import UnclearTagsError
from distlda.keywords import claims, xmp
from distlda.keywords.folder_names import folders_of
from distlda.keywords.hierarchy import with_parents
from distlda.sources.parts import Exported, ListingPart, write_part
from distlda.sources.slices import Range, Slice
from distlda.sources.tags import TAG_LISTS, split_cells, tag_key

PROBLEMS_SHOWN = 5
# The kinds of claim that give tags, in the order that an image's tags have.
TAG_KINDS = (claims.METADATA, claims.VOC, claims.YOLO, claims.TXT, claims.XMP, claims.EMBEDDED)
Tags = dict[str, list[str]]  # by image
Claim = tuple[str, str]  # an image, and the text


class Rules(NamedTuple):
    """What holds for the whole folder."""

    separator: str  # in text sidecars
    min_confidence: float | None
    class_names: Mapping[str, Mapping[int, str]]  # YOLO's, by the folder of the labels


class Tagged(NamedTuple):
    part: ListingPart
    kinds: Counter[str]  # how many images have tags from each kind of claim
    unread: int  # images that have no tags because a file could not be read
    problems: list[str]  # why, for the first few
    exported: Sequence[Exported] = ()


def names_of(part: ListingPart) -> Range:
    return Range(part.first[:-1], part.last)


def tag_part(part: ListingPart, slices: dict[str, list[Slice]], rules: Rules, to: str) -> Tagged:
    table = part.read()
    images = table["image"].to_pylist()
    wanted = set(images)
    found = {
        kind: [
            c for c in claims.read_claims(slices.get(kind, []), names_of(part)) if c[0] in wanted
        ]
        for kind in (*TAG_KINDS, claims.UNREAD, claims.REFUSED, claims.EXPORTED)
    }
    tags, kinds = _join(found, rules)
    # Some of an image's tags would teach that it lacks the others.
    unread = {image: why for image, why in found[claims.REFUSED] if not tags.get(image)}
    unread.update(found[claims.UNREAD])
    column = [[] if image in unread else tags.get(image, []) for image in images]
    problems = list(dict.fromkeys(unread.values()))[:PROBLEMS_SHOWN]
    exported = list(_exported(found, tags))
    return Tagged(_with_tags(part, table, column, to), kinds, len(unread), problems, exported)


def _exported(found: dict[str, list[Claim]], tags: Tags) -> Iterator[Exported]:
    for image, text in (*found[claims.XMP], *found[claims.EMBEDDED], *found[claims.EXPORTED]):
        note, own = json.loads(text), tags.get(image, ())
        if note["added"] or note.get("rejected"):
            known = set(map(tag_key, with_parents(own)))
            yield from ((image, tag, False) for tag in note["added"] if own)
            yield from (
                (image, t, True) for t in note.get("rejected", ()) if tag_key(t) not in known
            )


def tag_by_folders(part: ListingPart, to: str) -> ListingPart:
    table = part.read()
    tags = split_cells(list(map(folders_of, table["image"].to_pylist())))
    return _with_tags(part, table, [list(dict.fromkeys(own)) for own in tags], to)


def folders_in(part: ListingPart) -> set[str] | None:
    """The folders that hold a part's images, or None unless all those lie one level deep."""
    places = {image.rpartition("/")[0] for image in part.read(["image"])["image"].to_pylist()}
    return None if any(not place or "/" in place for place in places) else places


def _with_tags(part: ListingPart, table: pa.Table, tags: list[list[str]], to: str) -> ListingPart:
    if not any(tags):
        return part
    return write_part(to, table.set_column(1, "tags", pa.array(tags, TAG_LISTS)))


def _join(found: dict[str, list[Claim]], rules: Rules) -> tuple[Tags, Counter[str]]:
    lists = {
        claims.METADATA: [json.loads(text) for _, text in found[claims.METADATA]],
        claims.VOC: [json.loads(text) for _, text in found[claims.VOC]],
        claims.YOLO: split_cells([_name_classes(*claim, rules) for claim in found[claims.YOLO]]),
        claims.TXT: split_cells(
            [text for _, text in found[claims.TXT]], rules.separator, rules.min_confidence
        ),
    }
    given = [
        (kind, image, own)
        for kind, each in lists.items()
        for (image, _), own in zip(found[kind], each, strict=True)
    ]
    tags: Tags = {}
    kinds: Counter[str] = Counter()
    for kind, image, own in (*given, *_keywords(found[claims.XMP], found[claims.EMBEDDED])):
        if own:
            tags[image] = list(dict.fromkeys([*tags.get(image, ()), *own]))
            kinds[kind] += 1
    return tags, kinds


def _keywords(beside: list[Claim], inside: list[Claim]) -> Iterator[tuple[str, str, list[str]]]:
    embedded = {image: xmp.Keywords(**json.loads(text)) for image, text in inside}
    sidecars: dict[str, list[xmp.Keywords]] = {image: [] for image in embedded}
    for image, text in beside:
        sidecars.setdefault(image, []).append(xmp.Keywords(**json.loads(text)))
    for image, own in sidecars.items():
        kind = claims.XMP if any(keywords.stated for keywords in own) else claims.EMBEDDED
        yield kind, image, xmp.image_tags(embedded.get(image), own)


def _name_classes(image: str, claim: str, rules: Rules) -> list[str]:
    folder, classes = json.loads(claim)
    names = rules.class_names[folder]
    if unnamed := [number for number in classes if not names.get(number)]:
        raise UnclearTagsError(
            f"The YOLO labels of {image} have the class {unnamed[0]}, and the list of classes has "
            f"no name for it among its {len(names)}. Classes count from 0. Correct one of the two."
        )
    return [names[number] for number in classes]
