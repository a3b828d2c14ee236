"""The syntax that programs wrap around tags: printed lists, JSON objects and prompt weights."""

import ast
import json
import re
from collections.abc import Iterator
from typing import Any

from distlda.errors import UnclearTagsError

QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
# How a cell starts if a program printed it. Python and Arrow must both understand this pattern.
PRINTED = (
    r"""(?s)^\s*(?:[\[{][\s\[{(]*(?:u?['"]|np\.|array\(|(?:null|None|true|false|True|False)\b)"""
    r"""|c?\(\s*['"].*['"][\s,]*\)\s*$|[\[{(][-+\d\s.,e\[\]]*[\]})]\s*$|set\(\)\s*$)"""
)
_CONFIDENCE_FIELDS = ("confidence", "conf", "probability", "prob", "verdict", "score")
# The field of a tag object that names the tag, best first.
_NAME_FIELDS = (
    *("name", "names", "displayname", "tagname", "labelname", "classname", "categoryname"),
    *("tag", "tags", "label", "labels", "choices", "keyword", "keywords", "class", "classes"),
    *("category", "categories", "description", "title", "value", "text", "result"),
)
_TICKS = dict.fromkeys(("true", "yes", "y", "x"), 1.0) | dict.fromkeys(("false", "no", "n"), 0.0)
_FLAT_LIST = re.compile(rf"c?[\[({{](?:[\s,]|{QUOTED})*[\])}}]")
_NUMPY_SCALAR = re.compile(rf"np\.\w+\(({QUOTED}|[^()]*)\)")
_WEIGHT = re.compile(r":\s*(-?\d*\.?\d+)\s*(?=[)\]}]+$)")
_CLOSING = {"(": ")", "[": "]", "{": "}"}


def plain_name(name: object) -> str:
    """A column's or a field's name, however it is spaced and capitalised."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def to_number(text: str) -> float | None:
    """A number however it is spelt, with 1 for yes and 0 for no. None for any other text."""
    text = text.strip().casefold().replace("\u2212", "-")
    try:
        if text.endswith("%"):
            return float(text[:-1].replace(",", ".")) / 100
        return _TICKS[text] if text in _TICKS else float(text.replace(",", "."))
    except ValueError:
        return None


def is_confirmed(confidence: object, min_confidence: float | None, where: str) -> bool:
    """Whether a tag with this confidence counts. A blank one is no objection."""
    if confidence is None or not str(confidence).strip():
        return True
    number = to_number(str(confidence))
    if number is None:
        raise UnclearTagsError(
            f"{where} holds {confidence!r}, not a number, yes or no. Correct it."
        )
    if min_confidence is not None:
        return number >= min_confidence
    if number not in (1, 0, -1):
        raise UnclearTagsError(
            f"{where} holds {confidence}, which is neither 1 nor 0. Say which tags count with "
            "--min-confidence, such as 0.5, or 0 for all."
        )
    return number == 1


def parse_printed(text: str) -> Any:
    """The list or object that JSON, Python, NumPy or R printed as this text."""
    text = text.strip()
    if "np." in text:
        text = _NUMPY_SCALAR.sub(r"\1", text)
    if re.fullmatch(r"[-+\d\s.,e\[\]{}()]*|set\(\)", text):
        return [number.removesuffix(".") for number in re.findall(r"[-+.]?\d[-+\d.e]*", text)]
    try:
        try:
            return json.loads(text)
        except ValueError:
            if not _FLAT_LIST.fullmatch(text):
                return ast.literal_eval(text)
            # NumPy prints no commas, and Python would join such neighbours into one string.
            return [ast.literal_eval(q) if "\\" in q else q[1:-1] for q in re.findall(QUOTED, text)]
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise UnclearTagsError(
            f"The tags {text[:60]!r} start as a list or an object, and are not a whole one. "
            "Correct them, or add --tag-separator none if each cell is one tag."
        ) from None


def tags_in(value: Any, min_confidence: float | None = None, depth: int = 0) -> Iterator[str]:
    """The tags in a list, a tag object such as {"name": "cat"}, or any nesting of those."""
    if isinstance(value, dict):
        value = _named_by(value, min_confidence)
    elif not isinstance(value, list | tuple | set):
        yield from () if value is None else (str(value),)
        return
    elif depth and len(value) == 2 and not isinstance(value, set) and _is_scored(*value):
        value = _confirmed([value], min_confidence)
    if depth > 20:
        raise UnclearTagsError("The tags are nested more than 20 deep. Give each image a list.")
    for item in sorted(value, key=str) if isinstance(value, set) else value:
        yield from (item,) if isinstance(item, str) else tags_in(item, min_confidence, depth + 1)


def _is_scored(tag: object, score: object) -> bool:
    return isinstance(tag, str) and isinstance(score, int | float)


def _confirmed(pairs: Any, min_confidence: float | None) -> list[Any]:
    where = "The confidence of the tag {!r:.60}"
    return [tag for tag, score in pairs if is_confirmed(score, min_confidence, where.format(tag))]


def _named_by(record: dict[Any, Any], min_confidence: float | None) -> list[Any]:
    fields = {plain_name(key): value for key, value in record.items() if value is not None}
    # Label Studio names a field after the kind of region: rectanglelabels, polygonlabels.
    known = (*_NAME_FIELDS, *(name for name in fields if name.endswith("labels")))
    if field := next((name for name in known if name in fields), None):
        scores = (fields.get(name + ending) for name in _CONFIDENCE_FIELDS for ending in ("", "s"))
        tags, score = fields[field], next((s for s in scores if s is not None), None)
        if isinstance(tags, list) and isinstance(score, list) and len(tags) == len(score):
            return _confirmed(zip(tags, score, strict=True), min_confidence)
        return _confirmed([(tags, score)], min_confidence)
    if fields.keys() <= {"id", *_CONFIDENCE_FIELDS} and {*_NAME_FIELDS} & set(
        map(plain_name, record)
    ):
        return []  # Its name is null.
    if fields.keys().isdisjoint(("id", *_CONFIDENCE_FIELDS)) and all(
        isinstance(value, int | float) for value in fields.values()
    ):
        return _confirmed((p for p in record.items() if p[1] is not None), min_confidence)
    if len(fields) == 1 and fields.keys().isdisjoint(_CONFIDENCE_FIELDS):
        return list(fields.values())
    raise UnclearTagsError(
        f"A tag is an object with the fields {', '.join(map(repr, record)):.80}, and any "
        "may name it. Call that field 'name', or choose another column with --tags-column."
    )


def without_emphasis(tag: str) -> str:
    r"""A prompt's (cat:1.2), ((cat)) and [cat] are cat, and its \( is a bracket.

    A tag whose weight is 0 or less comes out empty.
    """
    if not re.search(r"[()\[\]{}]", tag):
        return tag
    # A face such as ;) or :-D) is no bracket, and needs a word to be told from one.
    if re.search(r"\w\w|[^\x00-\x7f]|^[(\[{]+\w", tag):
        if weight := _WEIGHT.search(tag):
            if float(weight[1]) <= 0:
                return ""
            tag = tag[: weight.start()] + tag[weight.end() :]
        tag = _unwrap(tag)
    return re.sub(r"\\([()\[\]{}])", r"\1", tag)


def _unwrap(tag: str) -> str:
    """Also of a bracket whose partner went to a neighbour, when (cat, dog) was split."""
    start, stop = 0, len(tag)
    partner: dict[int, int | None] = {}
    opened: list[int] = []
    for found in re.finditer(r"\\.|[:;=]-?[()]|([()\[\]{}])", tag):
        if found[1] in _CLOSING:
            opened.append(found.start())
            partner[found.start()] = None
        elif found[1] and opened and _CLOSING[tag[opened[-1]]] == found[1]:
            partner[opened.pop()] = found.start()
        elif found[1]:
            partner[found.start()] = None
    while start < stop:
        if partner.get(start, -1) == stop - 1:
            start, stop = start + 1, stop - 1
        elif partner.get(start, -1) is None and tag[start] in _CLOSING:
            start += 1
        elif partner.get(stop - 1, -1) is None and tag[stop - 1] not in _CLOSING:
            stop -= 1
        else:
            break
    return tag[start:stop].strip()
