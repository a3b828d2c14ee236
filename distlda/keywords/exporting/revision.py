"""What one sidecar should hold, given what it holds now and what distlda did to it before."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from distlda.keywords import text_sidecar, xmp
from distlda.keywords.journal import Entry, digest, unpack
from distlda.keywords.packet import RECORD_NAMESPACE, Packet
from distlda.sources.tags import tag_key


class Revision(NamedTuple):
    content: bytes | None  # None for no file
    original: bytes | None  # the file without distlda's tags
    added: list[str]
    rejected: list[str]  # distlda's tags that a person has deleted


def revise_text(
    current: bytes | None, entry: Entry | None, tags: Sequence[str], undo: bool
) -> Revision:
    original, rejected = current, list(entry.rejected if entry and not undo else ())
    if entry and current is not None and digest(current) in entry.written:
        original = unpack(entry.original)
    elif entry and entry.added and current is not None:
        text = _decode(current)
        kept = text_sidecar.keys_in(text) | set(map(tag_key, entry.unsure))
        rejected += [tag for tag in entry.added if tag_key(tag) not in kept and not undo]
        text = text_sidecar.without_added(text, set(map(tag_key, entry.added)))
        original = text.encode() if text.strip() or entry.original is not None else None
    if not tags:
        return Revision(original, original, [], rejected)
    text, added = text_sidecar.with_added(_decode(original or b""), tags, rejected)
    if not added:
        return Revision(original, original, [], rejected)
    # The person's order and spacing stay for as long as the tags do.
    is_known = entry and current is not None and not entry.unsure
    if entry and is_known and set(added) == set(entry.added) - set(rejected):
        return Revision(current, original, added, rejected)
    return Revision(text.encode(), original, added, rejected)


def _decode(data: bytes) -> str:
    try:
        if b"\0" not in data:
            return data.decode()
    except UnicodeError:
        pass
    raise ValueError("it is not UTF-8. Save it as UTF-8")


def revise_xmp(
    current: bytes | None,
    entry: Entry | None,
    tags: Sequence[str],
    owner: str,
    undo: bool,
    inherited: Callable[[], Packet],
) -> Revision:
    """`inherited` gives the metadata that the image has without this sidecar."""
    original, rejected = _without_tags(current, entry)
    rejected = [] if undo else list(dict.fromkeys([*(entry.rejected if entry else ()), *rejected]))
    if not tags and not (rejected and current is not None):
        return Revision(original, original, [], rejected)
    packet = inherited() if original is None else Packet(original)
    if original is not None and not xmp.states_keywords(packet):
        # Once a sidecar has keywords, programs look no further.
        source = inherited()
        for field in xmp.FIELDS:
            packet.append(field, source.values(field))
    added = xmp.add_tags(packet, tags, owner, rejected)
    if not added and not rejected:
        return Revision(original, original, [], [])
    if current is not None and xmp.says_the_same(packet, Packet(current)):
        return Revision(current, original, added, rejected)
    return Revision(packet.to_bytes(), original, added, rejected)


def _without_tags(current: bytes | None, entry: Entry | None) -> tuple[bytes | None, list[str]]:
    """The sidecar without distlda's tags, and those of them that a person has deleted."""
    if current is None:
        return None, []
    if entry and digest(current) in entry.written:
        return unpack(entry.original), []
    packet = Packet(current)
    is_restored = not xmp.has_record(packet)
    if entry and is_restored:
        as_written = Packet(unpack(entry.original) or b"")
        xmp.add_tags(as_written, entry.added, entry.owner)
        xmp.restore_record(packet, as_written)
    if not xmp.has_record(packet):
        return current, []
    rejected = xmp.take_back(packet).rejected
    if entry and is_restored:
        rejected = [tag for tag in rejected if tag not in entry.unsure]
    is_ours = packet.is_empty() and (entry is None or entry.original is None)
    return None if is_ours else packet.to_bytes(), rejected


def is_marked_by(data: bytes, owners: Sequence[str]) -> bool:
    """Whether an XMP sidecar says that one of `owners` added to it. Early versions said ""."""
    if RECORD_NAMESPACE.encode() not in data:
        return False
    packet = Packet(data)
    return xmp.has_record(packet) and "".join(packet.values(xmp.OWNER)) in owners
