"""The metadata inside an image: its XMP, with what only its IPTC and EXIF records say."""

import io
import os
import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import IO, Any, NamedTuple

from distlda.keywords import xmp
from distlda.keywords.hierarchy import levels
from distlda.keywords.packet import Packet, Property
from distlda.sources.decode import TIFF_STARTS, tiff_fields
from distlda.sources.listing import RAW_SUFFIXES
from distlda.sources.tags import tag_key
from distlda.storage import files
from distlda.storage.retry import is_from_storage, retried

_PACKET_START, _PACKET_END = re.compile(rb"<x:x[am]pmeta\b"), re.compile(rb"</x:x[am]pmeta>")
_XMP_SEGMENT = b"http://ns.adobe.com/xap/1.0/\0"
# What does not fit in one segment of a JPEG: this, a digest, two numbers and a piece of a packet.
_EXTENDED_SEGMENT, _EXTENDED_HEAD_BYTES = b"http://ns.adobe.com/xmp/extension/\0", 75
_RAW_HEAD_BYTES, _MOST_SCANNED_BYTES = 2**20, 2**27
_TIFF_XMP, _TIFF_IPTC, _PHOTOSHOP_IPTC, _EXIF_DETAILS = 700, 33723, 0x0404, 0x8769
_TIFF_UNDEFINED = 7
_XP_KEYWORDS, _XP_FIELDS, _TAKEN_AT = 0x9C9E, range(0x9C9B, 0x9CA0), 0x9003
_IPTC_KEYWORDS, _IPTC_KEYWORD_BYTES, _IPTC_DATE = 25, 64, 55


def _dc(name: str, form: str) -> Property:
    return Property(xmp.SUBJECT.namespace, "dc", name, form)


def _photoshop(name: str, form: str = "") -> Property:
    return Property(xmp.PHOTOSHOP, "photoshop", name, form)


def _iptc(name: str) -> Property:
    return Property("http://iptc.org/std/Iptc4xmpCore/1.0/xmlns/", "Iptc4xmpCore", name, "")


_EXIF = "http://ns.adobe.com/exif/1.0/"
_FROM_IPTC = {
    5: _dc("title", "Alt"),
    10: _photoshop("Urgency"),
    15: _photoshop("Category"),
    20: _photoshop("SupplementalCategories", "Bag"),
    40: _photoshop("Instructions"),
    _IPTC_DATE: _photoshop("DateCreated"),
    80: _dc("creator", "Seq"),
    85: _photoshop("AuthorsPosition"),
    90: _photoshop("City"),
    92: _iptc("Location"),
    95: _photoshop("State"),
    100: _iptc("CountryCode"),
    101: _photoshop("Country"),
    103: _photoshop("TransmissionReference"),
    105: _photoshop("Headline"),
    110: _photoshop("Credit"),
    115: _photoshop("Source"),
    116: _dc("rights", "Alt"),
    120: _dc("description", "Alt"),
    122: _photoshop("CaptionWriter"),
}
# What a person may have set. A camera's own settings are still read from the image.
_FROM_EXIF = {
    0x9C9B: _dc("title", "Alt"),
    0x010E: _dc("description", "Alt"),
    0x9C9C: Property(_EXIF, "exif", "UserComment", "Alt"),
    0x013B: _dc("creator", "Seq"),
    0x9C9D: _dc("creator", "Seq"),
    0x8298: _dc("rights", "Alt"),
    0x4746: Property("http://ns.adobe.com/xap/1.0/", "xmp", "Rating", ""),
    _TAKEN_AT: Property(_EXIF, "exif", "DateTimeOriginal", ""),
}


class _Records(NamedTuple):
    packets: list[bytes] = []
    iptc: dict[int, list[bytes]] = {}
    exif: dict[int, str] = {}
    extended: bytes = b""


def embedded_keywords(url: str) -> xmp.Keywords:
    """Raises ValueError if the image has XMP that cannot be read."""
    records = _read(url)
    if not (records.packets or records.iptc or _XP_KEYWORDS in records.exif):
        return xmp.Keywords([], [], "")
    try:
        packet = _merge(records, list(map(Packet, records.packets)))
    except ValueError as error:
        raise ValueError(f"the XMP inside it is broken: {error}") from None
    return xmp.keywords_of(packet)


def new_sidecar(image_url: str) -> Packet:
    """The image's metadata as a sidecar, since programs read a sidecar in place of the image."""
    records = _read(image_url)
    readable = []
    for data in records.packets:
        try:
            readable.append(Packet(data))
        except ValueError:
            continue  # No program reads it, so the sidecar hides nothing.
    packet = _merge(records, readable)
    xmp.take_back(packet)
    packet.remove_namespace("http://ns.adobe.com/xmp/note/")  # It points to extended segments.
    if files.suffix_of(image_url) not in RAW_SUFFIXES:
        # The pixels already have these edits, and from a sidecar they would be applied again.
        packet.remove_namespace("http://darktable.sf.net/")
    _add_lacking(packet, records)
    return packet


def _merge(records: _Records, packets: list[Packet]) -> Packet:
    """One packet with all the keywords. Where two have the same property, the first one wins."""
    keywords = [(field, packet.values(field)) for packet in packets[1:] for field in xmp.FIELDS]
    whole = Packet()
    for packet in packets:
        whole.take_from(packet)
    # An extension mostly holds a depth map or a second picture, which no sidecar needs.
    if xmp.SUBJECT.namespace.encode() in records.extended:
        extended = Packet(records.extended)
        keywords += [(field, extended.values(field)) for field in xmp.FIELDS]
    for field, values in keywords:
        present = whole.values(field)
        whole.append(field, (value for value in values if value not in present))
    older = _older_keywords(records, whole)
    for field in xmp.FIELDS:
        if field is xmp.SUBJECT or whole.values(field):
            xmp.write_keywords(whole, older, field)
    return whole


def _older_keywords(records: _Records, packet: Packet) -> list[str]:
    """The IPTC keywords and Windows' XPKeywords that `packet` lacks."""
    if _IPTC_KEYWORDS not in records.iptc and _XP_KEYWORDS not in records.exif:
        return []
    values = [value for field in xmp.FIELDS for value in packet.values(field)]
    paths = xmp.persons_tags(packet)
    known = {tag_key(text) for text in (*values, *(n for path in paths for n in levels(path)))}
    # IPTC cuts a long keyword short.
    cut = {value.encode()[:_IPTC_KEYWORD_BYTES] for value in values}
    found = [_text(data) for data in records.iptc.get(_IPTC_KEYWORDS, ()) if data not in cut]
    found += map(str.strip, records.exif.get(_XP_KEYWORDS, "").split(";"))
    return [keyword for keyword in found if keyword and tag_key(keyword) not in known]


def _add_lacking(packet: Packet, records: _Records) -> None:
    found = [
        (key, [_text(data) for data in records.iptc[number]])
        for number, key in _FROM_IPTC.items()
        if number in records.iptc
    ]
    found += [(key, [records.exif[n]]) for n, key in _FROM_EXIF.items() if n in records.exif]
    for key, values in found:
        if key is _FROM_IPTC[_IPTC_DATE] or key is _FROM_EXIF[_TAKEN_AT]:
            values = _as_xmp_date(values[0])
        if not packet.has(key):
            packet.append(key, filter(None, values[:1] if key.form == "Alt" else values))


def _as_xmp_date(text: str) -> list[str]:
    """From IPTC's 20190131 or EXIF's 2019:01:31 12:00:00."""
    found = re.fullmatch(r"([12]\d{3}):?(\d\d):?(\d\d)( \d\d:\d\d:\d\d)?", text)
    return ["{}-{}-{}{}".format(*found.groups("")).replace(" ", "T")] if found else []


def _text(data: bytes) -> str:
    """IPTC and EXIF text is often UTF-8 without saying so, and otherwise in Windows' Latin."""
    try:
        text = data.decode()
    except UnicodeError:
        text = data.decode("cp1252", "replace")
    return text.strip("\0 ")


@retried
def _read(url: str) -> _Records:
    if files.is_local(url) and os.path.exists(url) and not os.path.isfile(url):
        return _Records()  # Opening a pipe would wait for ever.
    with files.reading(url, block_bytes=2**17) as stream:
        try:
            records = _records(stream, files.suffix_of(url) in RAW_SUFFIXES)
        except Exception as error:  # Pillow's parsers raise many kinds.
            if is_from_storage(error):
                raise
            return _Records()  # A broken image is listed when it is decoded.
    # Cameras reserve room for a packet, and an editor may leave an older one's end after its own.
    packets = [_packet_in(data) or data for data in records.packets if data.strip(b" \n\0")]
    return records._replace(packets=packets)


def _records(stream: IO[bytes], is_raw: bool) -> _Records:
    """Of a JPEG, a TIFF or a RAW file, little is read."""
    start = stream.read(4)
    stream.seek(0)
    if start.startswith(b"\xff\xd8"):
        return _of_jpeg(stream)
    if start in TIFF_STARTS:
        fields = tiff_fields(stream)
        packet, iptc = _field_bytes(fields, _TIFF_XMP), _field_bytes(fields, _TIFF_IPTC)
        return _Records([packet], _iptc_values(iptc), _exif_texts(fields))
    data = stream.read(_RAW_HEAD_BYTES if is_raw else _MOST_SCANNED_BYTES)
    packets = [packet] if (packet := _packet_in(data)) else []
    if start != b"\x89PNG":
        return _Records(packets)
    from PIL.PngImagePlugin import PngImageFile

    # A PNG may compress its XMP.
    info = PngImageFile(io.BytesIO(data)).info if not packets or b"eXIf" in data else {}
    return _Records(packets or [info.get("xmp", b"")], {}, _exif_of(info.get("exif")))


def _packet_in(data: bytes) -> bytes:
    first = _PACKET_START.search(data)
    last = first and _PACKET_END.search(data, first.end())
    return data[first.start() : last.end()] if first and last else b""


def _of_jpeg(stream: IO[bytes]) -> _Records:
    from PIL.JpegImagePlugin import JpegImageFile

    image = JpegImageFile(stream)
    segments = [data for name, data in image.applist if name == "APP1"]
    packets = [s[len(_XMP_SEGMENT) :] for s in segments if s.startswith(_XMP_SEGMENT)]
    # Their heads differ only in the last number, which says where the piece goes.
    pieces = sorted(s for s in segments if s.startswith(_EXTENDED_SEGMENT))
    return _Records(
        packets,
        _iptc_values(image.info.get("photoshop", {}).get(_PHOTOSHOP_IPTC, b"")),
        _exif_of(image.info.get("exif")),
        b"".join(piece[_EXTENDED_HEAD_BYTES:] for piece in pieces),
    )


def _field_bytes(fields: Any, number: int) -> bytes:
    """Writers declare these fields as bytes, as text or as 4-byte numbers."""
    if number not in fields:
        return b""
    # Pillow converts a field by its type when it is first read, and leaves this type as it is.
    fields.tagtype[number] = _TIFF_UNDEFINED
    value = fields[number]
    return value[0] if isinstance(value, tuple) else value


def _iptc_values(data: bytes) -> dict[int, list[bytes]]:
    values = defaultdict(list)
    for record, number, value in _iptc_data_sets(data):
        if record == 2:  # The others are about sending the file.
            values[number].append(value)
    return dict(values)


def _iptc_data_sets(data: bytes) -> Iterator[tuple[int, int, bytes]]:
    at = 0
    while at + 5 <= len(data) and data[at] == 0x1C:
        record, number, size = struct.unpack_from(">BBH", data, at + 1)
        at += 5
        if size & 0x8000:  # A long value: this is the size of its size.
            at, size = at + size - 0x8000, int.from_bytes(data[at : at + size - 0x8000])
        yield record, number, data[at : at + size]
        at += size


def _exif_of(data: bytes | None) -> dict[int, str]:
    from PIL.Image import Exif

    if not data:
        return {}
    exif = Exif()
    try:
        exif.load(data)
        return _exif_texts(exif) | _exif_texts(exif.get_ifd(_EXIF_DETAILS))
    except Exception:  # A broken EXIF record must not cost the image its XMP and IPTC.
        return {}


def _exif_texts(fields: Mapping[int, Any]) -> dict[int, str]:
    texts = {}
    for number in (*_FROM_EXIF, _XP_KEYWORDS):
        value = fields.get(number)
        if number in _XP_FIELDS and isinstance(value, bytes):
            texts[number] = value.decode("utf-16-le", "ignore").strip("\0 ")
        elif isinstance(value, str | int):
            texts[number] = _text(str(value).encode("latin-1"))  # as Pillow decoded it
    return texts
