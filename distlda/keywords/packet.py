"""One XMP document, whose properties can be read and changed while all else stays as it is."""

import json
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from lxml import etree

RECORD_NAMESPACE = "urn:distlda:xmp:1:"  # of distlda's own properties
_RDF_NAMESPACE = "http://www.w3.org/1999/02/22-rdf-syntax-ns#"
_RDF = f"{{{_RDF_NAMESPACE}}}"
_DESCRIPTION, _ITEM, _NODE_ID = f"{_RDF}Description", f"{_RDF}li", f"{_RDF}nodeID"
_LISTS = (f"{_RDF}Bag", f"{_RDF}Seq", f"{_RDF}Alt")
_LANGUAGE = "{http://www.w3.org/XML/1998/namespace}lang"
_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_EMPTY = f"""<x:xmpmeta xmlns:x="adobe:ns:meta/">
 <rdf:RDF xmlns:rdf="{_RDF_NAMESPACE}">
 </rdf:RDF>
</x:xmpmeta>""".encode()
Element = Any


class Property(NamedTuple):
    namespace: str
    prefix: str  # the usual one
    name: str
    form: str = "Bag"  # Bag or Seq for a list, Alt for translations, or "" for one text

    @property
    def tag(self) -> str:
        return f"{{{self.namespace}}}{self.name}"


def writable(text: str) -> str:
    """`text` without the characters that XML cannot hold."""
    return _NOT_XML.sub("", text)


class Packet:
    """Raises ValueError, with the cause, for what is not XMP. No data gives an empty packet."""

    def __init__(self, data: bytes = b"") -> None:
        self._top = _parse(data if data.strip() else _EMPTY)
        self._rdf = self._top if self._top.tag == f"{_RDF}RDF" else self._top.find(f"{_RDF}RDF")
        if self._rdf is None:
            raise ValueError("it has no rdf:RDF")
        # RDF lets a property point to a value that stands apart from it.
        pointed_to = {element.get(_NODE_ID) for node in self._rdf for element in node} - {None}
        self._apart: Any = {n.get(_NODE_ID): n for n in self._rdf if n.get(_NODE_ID) in pointed_to}
        # Descriptions at other places are about a region or an ingredient, not the picture.
        self._descriptions = [
            node
            for node in self._rdf.iterchildren(_DESCRIPTION)
            if node.get(_NODE_ID) not in pointed_to
        ]

    def has(self, key: Property) -> bool:
        return bool(self._elements(key)) or any(key.tag in d.attrib for d in self._descriptions)

    def is_empty(self) -> bool:
        return not any(len(d) or set(d.attrib) - {f"{_RDF}about"} for d in self._descriptions)

    def values(self, key: Property) -> list[str]:
        found = [description.get(key.tag, "") for description in self._descriptions]
        for element in self._elements(key):
            found += map(_text, self._items(element) or [element])
        return [text for value in found if (text := value.strip())]

    def append(self, key: Property, values: Iterable[str]) -> None:
        """Add to a list. A property that takes one text gets the first value."""
        texts = list(map(writable, values))
        if not texts:
            return
        if not key.form:
            self._add_property(key).text = texts[0]
            return
        items, indent = self.list_of(key), "\n     "
        attributes = {_LANGUAGE: "x-default"} if key.form == "Alt" else None
        added = [etree.SubElement(items, _ITEM, attributes) for _ in texts]
        for item, text in zip(added, texts, strict=True):
            item.text, item.tail = text, indent
        _set_space_before(added[0], indent)
        added[-1].tail = indent[:-1]

    def list_of(self, key: Property) -> Element:
        """The property's list, which is made if need be. A lone value becomes its first item."""
        for element in self._elements(key):
            if (found := self._list_in(element)) is not None:
                return found
        lone = self.values(key)
        self.remove(key)
        items = _add_child(self._add_property(key), f"{_RDF}{key.form}", 4)
        self.append(key, lone)
        return items

    def remove_values(self, key: Property, is_unwanted: Callable[[str], bool]) -> None:
        """Take values out of a list, and remove the property if that empties it."""
        values = self.values(key)
        if values and all(map(is_unwanted, values)):
            self.remove(key)
            return
        for element in self._elements(key):
            for item in self._items(element):
                if is_unwanted(_text(item).strip()):
                    _remove(item)

    def remove(self, key: Property) -> None:
        for element in self._elements(key):
            _remove(element)
        for description in self._descriptions:
            description.attrib.pop(key.tag, None)

    def remove_namespace(self, namespace: str) -> None:
        for name in self._names():
            if name.startswith(f"{{{namespace}}}"):
                self.remove(Property(namespace, "", name.partition("}")[2]))

    def take_from(self, other: "Packet") -> None:
        """Move over each property of `other` that this packet lacks."""
        for name in other._names() & self._names():
            namespace, _, local_name = name[1:].partition("}")
            other.remove(Property(namespace, "", local_name))
        if not other.is_empty():
            self._descriptions += other._descriptions
            self._apart |= other._apart
            self._rdf.extend(other._rdf)

    def to_bytes(self) -> bytes:
        return etree.tostring(self._top.getroottree(), encoding="utf-8") + b"\n"

    def _names(self) -> set[str]:
        names = (n for d in self._descriptions for n in (*d.attrib, *(child.tag for child in d)))
        # A comment's tag is a function.
        return {name for name in names if isinstance(name, str) and not name.startswith(_RDF)}

    def _elements(self, key: Property) -> list[Element]:
        tag = key.tag
        return [element for node in self._descriptions for element in node.iterchildren(tag)]

    def _list_in(self, element: Element) -> Element | None:
        return next(element.iterchildren(*_LISTS), self._apart.get(element.get(_NODE_ID)))

    def _items(self, element: Element) -> list[Element]:
        return list(self._apart.get(element.get(_NODE_ID), element).iter(_ITEM))

    def _add_property(self, key: Property) -> Element:
        if not self._descriptions:
            self._descriptions.append(_add_child(self._rdf, _DESCRIPTION, 2))
            self._descriptions[0].set(f"{_RDF}about", "")
        return _add_child(self._descriptions[0], key.tag, 3, {key.prefix: key.namespace})


def _parse(data: bytes) -> Element:
    # XMP, like JSON, may be in any of Unicode's encodings, and the first bytes show which.
    encoding = json.detect_encoding(data)
    if not encoding.startswith("utf-8"):
        data = re.sub(r"^<\?xml\s.*?\?>", "", data.decode(encoding)).encode()
    if b"<!DOCTYPE" in data:
        raise ValueError("XMP has no DOCTYPE")
    # Exiv2, which darktable and digiKam save with, adds a slash to a namespace that lacks one.
    data = data.replace(f"{RECORD_NAMESPACE}/".encode(), RECORD_NAMESPACE.encode())
    # darktable's masks can be longer than the parser allows without `huge_tree`.
    parser = etree.XMLParser(resolve_entities=False, huge_tree=True, strip_cdata=False)
    try:
        top = etree.fromstring(data.strip(b" \t\r\n\0"), parser)
    except etree.XMLSyntaxError as error:
        if "depth" in error.msg:
            raise ValueError("its elements are nested too deeply") from None
        raise ValueError(f"it is not well-formed XML: {error.msg}") from None
    if top.getroottree().docinfo.doctype:
        raise ValueError("XMP has no DOCTYPE")
    return top


def _text(element: Element) -> str:
    if not len(element):
        return element.text or ""
    # A value that has qualifiers stands in an rdf:value.
    value = element.findtext(f".//{_RDF}value") if element.tag == _ITEM else None
    return value or "".join([element.text or "", *(child.tail or "" for child in element)])


def _add_child(parent: Element, tag: str, depth: int, names: Any = None) -> Element:
    """A new last child, on a line of its own that is indented by `depth`."""
    child = etree.SubElement(parent, tag, nsmap=names)
    indent = "\n" + " " * depth
    _set_space_before(child, indent)
    child.tail = indent[:-1]
    return child


def _remove(element: Element) -> None:
    _set_space_before(element, element.tail)
    element.getparent().remove(element)


def _set_space_before(element: Element, space: str | None) -> None:
    before = element.getprevious()
    holder, place = (element.getparent(), "text") if before is None else (before, "tail")
    if not (getattr(holder, place) or "").strip():
        setattr(holder, place, space)
