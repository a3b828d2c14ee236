"""Keywords in XMP: reading a person's, and adding or taking back distlda's own."""

import io
import re
from collections.abc import Iterator, Sequence
from typing import IO, Any, NamedTuple
from xml.dom import minidom
from xml.parsers.expat import ExpatError

from distlda.sources.decode import TIFF_STARTS, tiff_fields
from distlda.sources.tags import split_cells, tag_key

RDF = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
SUBJECT = ("http://purl.org/dc/elements/1.1/", "dc", "subject")
# Lists the keywords that distlda added, so that they are never taken for a person's.
ADDED = ("urn:distlda:xmp:1:", "distlda", "added")
_PHOTOSHOP = "http://ns.adobe.com/photoshop/1.0/"
_HIERARCHIES = {
    ("http://ns.adobe.com/lightroom/1.0/", "lr", "hierarchicalSubject"): "|",
    ("http://www.digikam.org/ns/1.0/", "digiKam", "TagsList"): "/",
}
# Branches that these programs fill by themselves.
_AUTOMATIC = ("darktable", "_Digikam_Internal_Tags_")
_PACKET = re.compile(rb"<x:x[am]pmeta\b.{0,4000000}?</x:x[am]pmeta>", re.DOTALL)
_TIFF_FIELD, _RAW_HEAD_BYTES, _MOST_SCANNED_BYTES = 700, 2**20, 2**27
_NOT_XML = re.compile("[\x00-\x1f\ufffe\uffff]")
# No XML holds these three control characters, so they can stand in for a while.
_HIDDEN = str.maketrans("\t\n\r", "\x01\x02\x03")
_ESCAPED = str.maketrans({"\x01": "&#9;", "\x02": "&#10;", "\x03": "&#13;", "\r": "&#13;"})
_EMPTY = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{RDF}">
 </rdf:RDF>
</x:xmpmeta>""".encode()
Property = tuple[str, str, str]  # namespace, usual prefix, name


class Keywords(NamedTuple):
    tags: list[str]
    added: list[str]  # by distlda
    extension: str  # of the image that a sidecar is for, if it says


def _parse(data: bytes) -> minidom.Document:
    """Raises ValueError for what is not XMP."""
    data = data if data.strip() else _EMPTY
    if b"<!DOCTYPE" in data:
        raise ValueError("XMP has no DOCTYPE")
    try:
        document = minidom.parseString(data.strip(b" \t\r\n\0") if data[:1] < b"\xfe" else data)
    except (ExpatError, LookupError) as error:
        raise ValueError(f"it is not well-formed XML: {error}") from None
    _root(document)
    return document


def _root(document: minidom.Document) -> Any:
    """rdf:RDF is the outermost element, or a child of it."""
    found = _children(document, RDF, "RDF") or _children(document.documentElement, RDF, "RDF")
    if not found:
        raise ValueError("it has no rdf:RDF")
    return found[0]


def _children(node: Any, namespace: str, name: str) -> list[Any]:
    return [c for c in node.childNodes if (c.namespaceURI, c.localName) == (namespace, name)]


def _descriptions(document: minidom.Document) -> list[Any]:
    """Not the nested ones, which describe a region or an ingredient."""
    return _children(_root(document), RDF, "Description")


def _elements(document: minidom.Document, key: Property) -> list[Any]:
    return [e for d in _descriptions(document) for e in _children(d, key[0], key[2])]


def _text(node: Any) -> str:
    return "".join(
        c.data for c in node.childNodes if c.nodeType in (c.TEXT_NODE, c.CDATA_SECTION_NODE)
    )


def _values(document: minidom.Document, key: Property) -> Iterator[str]:
    for description in _descriptions(document):
        yield description.getAttributeNS(key[0], key[2])
    for element in _elements(document, key):
        yield from map(_text, element.getElementsByTagNameNS(RDF, "li") or [element])


def read_keywords(data: bytes) -> Keywords:
    """A hierarchical keyword gives its last level."""
    return _keywords(_parse(data)) if data.strip() else Keywords([], [], "")


def _keywords(document: minidom.Document) -> Keywords:
    tags, automatic = list(_values(document, SUBJECT)), set()
    whole = set(tags)
    for key, separator in _HIERARCHIES.items():
        for path in _values(document, key):
            # A keyword such as AC/DC has no levels.
            levels = [path] if path in whole and separator == "/" else path.split(separator)
            if levels[0] in _AUTOMATIC:
                automatic.update(levels)
            else:
                tags.append(levels[-1])
    added = list(_values(document, ADDED))
    leaves = (tag if tag in added else tag.rpartition("|")[2] for tag in tags)
    tags, added = split_cells([[tag for tag in leaves if tag not in automatic], added])
    extension = "".join(_values(document, (_PHOTOSHOP, "", "SidecarForExtension")))
    return Keywords(list(dict.fromkeys(tags)), added, extension.strip().lower())


def embedded_packet(stream: IO[bytes], is_raw: bool) -> bytes:
    """The XMP inside an image, or nothing. Of a JPEG, a TIFF or a RAW file, little is read."""
    from PIL.JpegImagePlugin import JpegImageFile
    from PIL.PngImagePlugin import PngImageFile

    start = stream.read(4)
    stream.seek(0)
    if start.startswith(b"\xff\xd8"):
        return JpegImageFile(stream).info.get("xmp", b"")
    if start in TIFF_STARTS:
        packet = tiff_fields(stream).get(_TIFF_FIELD, b"")
        packet = packet[0] if isinstance(packet, tuple) else packet
        return packet.encode("latin-1") if isinstance(packet, str) else packet
    data = stream.read(_RAW_HEAD_BYTES if is_raw else _MOST_SCANNED_BYTES)
    if found := _PACKET.search(data):
        return found[0]
    # A PNG may compress it.
    return PngImageFile(io.BytesIO(data)).info.get("xmp", b"") if start == b"\x89PNG" else b""


def set_added(
    data: bytes | None, tags: Sequence[str], inherited: Sequence[str] = ()
) -> tuple[bytes, list[str]]:
    """The sidecar with `tags` in place of what distlda added before, and all else as it was.

    Also returns those of `tags` that it lacked. `inherited` are a person's keywords, for a new
    sidecar that would hide the image's own.
    """
    document = _parse(data or b"")
    earlier = {tag_key(tag.strip()) for tag in _values(document, ADDED)} - {""}
    for key in (SUBJECT, *_HIERARCHIES):
        for element in _elements(document, key):
            for item in element.getElementsByTagNameNS(RDF, "li"):
                if tag_key(_text(item).strip()) in earlier:
                    _remove(item)
    for element in _elements(document, ADDED):
        _remove(element)
    _append(document, SUBJECT, inherited)
    present = set(map(tag_key, _keywords(document).tags if data or inherited else ()))
    added = [_NOT_XML.sub("", tag) for tag in tags if tag_key(tag) not in present]
    for key in (SUBJECT, ADDED):
        _append(document, key, added)
    return _to_bytes(document), added


def _to_bytes(document: minidom.Document) -> bytes:
    """Before Python 3.13, minidom writes an attribute's line ends so that they read as spaces."""
    for element in document.getElementsByTagName("*"):
        for attribute in element.attributes.values():
            attribute.value = attribute.value.translate(_HIDDEN)
    nodes = (node.toxml() for node in document.childNodes)
    return "\n".join([*nodes, ""]).translate(_ESCAPED).encode()


def _remove(node: Any) -> None:
    before = node.previousSibling
    if before is not None and before.nodeType == before.TEXT_NODE and before.data.isspace():
        node.parentNode.removeChild(before)
    node.parentNode.removeChild(node)


def _append(document: minidom.Document, key: Property, tags: Sequence[str]) -> None:
    if not tags:
        return
    root = _root(document)

    def add(parent: Any, namespace: str, name: str, depth: int, text: str = "") -> Any:
        element = document.createElementNS(namespace, name)
        element.appendChild(document.createTextNode(text or "\n" + " " * depth))
        last = parent.lastChild
        closing = last if last is not None and last.nodeType == last.TEXT_NODE else None
        for node in (document.createTextNode("\n" + " " * depth), element):
            parent.insertBefore(node, closing)
        return element

    rdf = f"{root.prefix}:" if root.prefix else ""
    if not _descriptions(document):
        add(root, RDF, f"{rdf}Description", 2).setAttributeNS(RDF, f"{rdf}about", "")
    if not _elements(document, key):
        element = add(_descriptions(document)[0], key[0], f"{key[1]}:{key[2]}", 3)
        element.setAttribute(f"xmlns:{key[1]}", key[0])
    element = _elements(document, key)[0]
    lists = [c for c in element.childNodes if c.namespaceURI == RDF]
    if not lists:
        # A lone keyword, as text or as an attribute, becomes the bag's first item.
        tags = [*filter(None, map(str.strip, _values(document, key))), *tags]
        for description in _descriptions(document):
            if description.hasAttributeNS(key[0], key[2]):
                description.removeAttributeNS(key[0], key[2])
        element.childNodes[:] = [document.createTextNode("\n   ")]
        element.firstChild.parentNode = element
        lists = [add(element, RDF, f"{rdf}Bag", 4)]
    for tag in tags:
        add(lists[0], RDF, f"{rdf}li", 5, tag)
