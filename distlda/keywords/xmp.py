"""Keywords in XMP: reading a person's, and adding or taking back distlda's own.

Photo managers disagree on where keywords stand, so distlda writes three fields. Beside them it
keeps a record of each value that it wrote, so that none is ever taken for a person's.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from distlda.keywords.hierarchy import SEPARATOR, is_under, levels, most_specific, with_parents
from distlda.keywords.packet import RECORD_NAMESPACE, Packet, Property, writable
from distlda.sources.tags import split_cells, tag_key

SUBJECT = Property("http://purl.org/dc/elements/1.1/", "dc", "subject")
LIGHTROOM = Property("http://ns.adobe.com/lightroom/1.0/", "lr", "hierarchicalSubject")
DIGIKAM = Property("http://www.digikam.org/ns/1.0/", "digiKam", "TagsList", "Seq")
FIELDS = (SUBJECT, LIGHTROOM, DIGIKAM)
PHOTOSHOP = "http://ns.adobe.com/photoshop/1.0/"
_EXTENSION = Property(PHOTOSHOP, "photoshop", "SidecarForExtension", "")

# The tags that distlda added. Up to version 0.3 this was the whole record, of dc:subject alone.
_ADDED = Property(RECORD_NAMESPACE, "distlda", "added")
# The values that stand for those tags, each as "field:value".
_WROTE = Property(RECORD_NAMESPACE, "distlda", "wrote")
# Likewise the person's keywords that distlda copied into a field that it made.
_COPIED = Property(RECORD_NAMESPACE, "distlda", "copied")
_REJECTED = Property(RECORD_NAMESPACE, "distlda", "rejected")
OWNER = Property(RECORD_NAMESPACE, "distlda", "result", "")
# Branches that darktable and digiKam fill by themselves.
_AUTOMATIC = ("darktable", "_Digikam_Internal_Tags_")
Values = dict[Property, list[str]]


class Keywords(NamedTuple):
    tags: list[str]  # a person's and distlda's, as whole paths
    added: list[str]  # those of them that are distlda's
    extension: str  # of the image that a sidecar is for, if it says
    rejected: Sequence[str] = ()  # distlda's tags that a person deleted
    stated: bool = False  # whether a person has a keyword field there, even an empty one


class TakenBack(NamedTuple):
    added: list[str]  # distlda's tags that were still there
    rejected: list[str]  # those that a person had deleted


def read_keywords(data: bytes) -> Keywords:
    """Raises ValueError for what is not XMP."""
    return keywords_of(Packet(data))


def image_tags(embedded: Keywords | None, sidecars: Sequence[Keywords]) -> list[str]:
    """An image's tags that are a person's. A sidecar with keywords is the later word."""
    everywhere = [*sidecars, *([embedded] if embedded else [])]
    # A program may have copied distlda's tags from a sidecar into the image.
    added = {tag_key(tag) for keywords in everywhere for tag in keywords.added}
    sources = sidecars if any(keywords.stated for keywords in sidecars) else everywhere
    return most_specific(
        t for keywords in sources for t in keywords.tags if tag_key(t) not in added
    )


def keywords_of(packet: Packet) -> Keywords:
    """Takes distlda's tags out of `packet`."""
    added, rejected = take_back(packet)
    own = persons_tags(packet)
    known = set(map(tag_key, with_parents(own)))
    added = [tag for tag in _clean(added) if tag_key(tag) not in known]
    rejected = [tag for tag in _clean(rejected) if tag_key(tag) not in known]
    return Keywords(own + added, added, extension_of(packet), rejected, states_keywords(packet))


def extension_of(packet: Packet) -> str:
    return "".join(packet.values(_EXTENSION)).lower()


def states_keywords(packet: Packet) -> bool:
    return any(map(packet.has, FIELDS))


def persons_tags(packet: Packet) -> list[str]:
    """The keywords of a packet that has none of distlda's."""
    return _tags({field: packet.values(field) for field in FIELDS})


def _clean(tags: Iterable[str]) -> list[str]:
    return split_cells([list(tags)])[0]


def _tags(values: Values) -> list[str]:
    """The three fields as one list of paths. dc:subject repeats the levels of the other two."""
    flat, paths = _clean(values[SUBJECT]), _clean(values[LIGHTROOM])
    # A keyword such as AC/DC has no levels, which only the other fields can show.
    spelt = {tag_key(_spellings(tag, DIGIKAM)[0]): tag for tag in (*flat, *paths)}
    paths += [spelt.get(tag_key(v), v.replace("/", SEPARATOR)) for v in _clean(values[DIGIKAM])]
    paths += [tag for tag in flat if SEPARATOR in tag]
    named = {tag_key(level) for path in paths for level in levels(path)}
    tags = [*paths, *(tag for tag in flat if tag_key(tag) not in named)]
    return most_specific(
        SEPARATOR.join(names) for names in map(levels, tags) if names[0] not in _AUTOMATIC
    )


def _spellings(tag: str, field: Property) -> list[str]:
    """The values that stand for a tag in one field."""
    if field is SUBJECT:
        return levels(tag)
    return [("/" if field is DIGIKAM else SEPARATOR).join(levels(tag))]


def _keys(tags: Iterable[str], field: Property) -> set[str]:
    return {tag_key(value) for tag in tags for value in _spellings(tag, field)}


def write_keywords(packet: Packet, tags: Sequence[str], field: Property) -> list[str]:
    """Add to one field the values for `tags` that it lacks, and return them."""
    if not tags:
        return []
    present = set(map(tag_key, packet.values(field)))
    values = {tag_key(value): value for tag in tags for value in _spellings(tag, field)}
    lacking = [value for key, value in values.items() if key not in present]
    packet.append(field, lacking)
    return lacking


def add_tags(
    packet: Packet, tags: Sequence[str], owner: str, rejected: Sequence[str] = ()
) -> list[str]:
    """Add tags to a packet that has none of distlda's, and return those that it lacked."""
    own = persons_tags(packet)
    known = set(map(tag_key, with_parents(own))) | _keys(own, SUBJECT)
    paths = (SEPARATOR.join(levels(tag)) for tag in _clean(map(writable, tags)))
    added = [
        tag
        for tag in most_specific(paths)
        if tag_key(tag) not in known and not any(is_under(tag, other) for other in rejected)
    ]
    wrote: list[str] = []
    copied: list[str] = []
    for field in FIELDS if added else ():
        # Most programs read only one field. A new one would hide the keywords that it lacks.
        if own and not packet.values(field):
            copied += (f"{field.name}:{value}" for value in write_keywords(packet, own, field))
        wrote += (f"{field.name}:{value}" for value in write_keywords(packet, added, field))
    for key, values in ((_ADDED, added), (_WROTE, wrote), (_COPIED, copied), (_REJECTED, rejected)):
        packet.append(key, values)
    packet.append(OWNER, [owner] if added or rejected else [])
    return added


def has_record(packet: Packet) -> bool:
    return any(map(packet.has, (_ADDED, _WROTE, _REJECTED)))


def restore_record(packet: Packet, as_written: Packet) -> None:
    """Give back the record that some program dropped, from the packet as distlda wrote it."""
    present = {f"{field.name}:{tag_key(v)}" for field in FIELDS for v in packet.values(field)}

    def is_present(item: str) -> bool:
        name, _, value = item.partition(":")
        return f"{name}:{tag_key(value)}" in present

    wrote = as_written.values(_WROTE)
    # With none of them, this is a file from before the export, and not one that was corrected.
    if any(map(is_present, wrote)):
        packet.remove_namespace(RECORD_NAMESPACE)
        packet.append(_ADDED, as_written.values(_ADDED))
        packet.append(_COPIED, filter(is_present, as_written.values(_COPIED)))
        # Only dc:subject shows what was deleted, since early versions wrote no other field.
        packet.append(_WROTE, (i for i in wrote if is_present(i) or i.startswith(SUBJECT.name)))


def says_the_same(one: Packet, other: Packet) -> bool:
    """Whether two packets have the same keywords and record, in whatever order and layout."""
    keys = (*FIELDS, _ADDED, _WROTE, _COPIED, _REJECTED, OWNER)
    return all(set(one.values(key)) == set(other.values(key)) for key in keys)


def take_back(packet: Packet) -> TakenBack:
    """Remove distlda's tags and its record from `packet`."""
    if not has_record(packet):
        return TakenBack([], [])
    values = {field: packet.values(field) for field in FIELDS}
    wrote, copied = _by_field(packet.values(_WROTE)), _by_field(packet.values(_COPIED))
    tags = list(dict.fromkeys(packet.values(_ADDED) + wrote[LIGHTROOM]))
    if packet.has(_WROTE):
        deleted = [tag for tag in tags if _was_deleted(tag, values, wrote)]
    else:
        wrote = {SUBJECT: tags, LIGHTROOM: tags, DIGIKAM: [*tags, *_keys(tags, DIGIKAM)]}
        deleted = [tag for tag in tags if _was_deleted(tag, values, None)]
    rejected = list(dict.fromkeys(packet.values(_REJECTED) + deleted))
    for field, unwanted in _values_to_remove(values, wrote, copied).items():
        packet.remove_values(field, lambda value, keys=unwanted: tag_key(value) in keys)  # type: ignore[misc]
    if any(copied.values()) and not states_keywords(packet):
        packet.list_of(SUBJECT)  # The person deleted all their keywords, and that must show.
    packet.remove_namespace(RECORD_NAMESPACE)
    return TakenBack([tag for tag in tags if tag not in deleted], rejected)


def _by_field(items: list[str]) -> Values:
    pairs = [item.partition(":")[::2] for item in items]
    return {field: [value for name, value in pairs if name == field.name] for field in FIELDS}


def _was_deleted(tag: str, values: Values, wrote: Values | None) -> bool:
    """Many programs edit only some of the fields, so a tag that is gone from one was deleted."""
    if wrote is None:
        return tag_key(tag) not in map(tag_key, values[SUBJECT])
    for field in FIELDS:
        key = tag_key(_spellings(tag, field)[-1])
        # A program may drop a whole field that it does not know, but all know dc:subject.
        is_kept = field is SUBJECT or values[field]
        if is_kept and key in map(tag_key, wrote[field]) and key not in map(tag_key, values[field]):
            return True
    return False


def _values_to_remove(values: Values, wrote: Values, copied: Values) -> dict[Property, set[str]]:
    ours = {field: set(map(tag_key, wrote[field] + copied[field])) for field in FIELDS}
    theirs = {f: [value for value in values[f] if tag_key(value) not in ours[f]] for f in FIELDS}
    own = _tags(theirs)
    for field in FIELDS:
        copies = set(map(tag_key, copied[field]))
        # Once a person has edited a field, it keeps their keywords, whoever put them there.
        if theirs[field] or not copies <= set(map(tag_key, values[field])):
            ours[field] -= _keys(own, field)
    return ours
