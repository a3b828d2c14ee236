"""Mulan's ARFF, dense or sparse, with the XML beside it that names the tag columns."""

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from distlda.errors import BadRowError, DistldaError
from distlda.sources.listing import batches
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tables.batch import (
    BATCH_ROWS,
    Batch,
    TablePiece,
    bad_row,
    check_values,
    log_reading,
    numbered_lines,
    to_batch,
    to_counts,
    whole_file,
)
from distlda.sources.tag_syntax import QUOTED
from distlda.sources.tags import split_cells
from distlda.storage import files
from distlda.storage.files import suffix_of
from distlda.storage.specs import CountsSpec

_ATTRIBUTE = re.compile(rf"@attribute\s+({QUOTED}|[^\s{{]+)\s*(.+)", re.IGNORECASE)
_CELL = re.compile(rf"((?:{QUOTED}|[^,])*),")
_UNCOMMENTED = re.compile(rf"(?:{QUOTED}|[^%])*")


class _Attribute(NamedTuple):
    name: str
    kind: str  # "numeric", "nominal", or another that is no feature
    values: list[str]


def _unquote(text: str) -> str:
    text = text.strip()
    return re.sub(r"\\(.)", r"\1", text[1:-1]) if text[:1] in ("'", '"') else text


def _cells(text: str) -> list[str]:
    return _CELL.findall(f"{text},") if "'" in text or '"' in text else text.split(",")


def _content(lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    for number, line in lines:
        if "%" in line:
            line = _UNCOMMENTED.findall(line)[0].strip()
        if line:
            yield number, line


def _read_header(lines: Iterator[tuple[int, str]], url: str) -> list[_Attribute]:
    attributes: list[_Attribute] = []
    for number, line in lines:
        if line.lower() == "@data":
            return attributes
        if found := _ATTRIBUTE.fullmatch(line):
            kind, values = found[2].lower(), []
            if kind.startswith("{"):
                kind, values = "nominal", list(map(_unquote, _cells(found[2].strip("{}"))))
            kind = "numeric" if kind.split()[0] in ("numeric", "real", "integer") else kind
            attributes.append(_Attribute(_unquote(found[1]), kind, values))
        elif not line.lower().startswith("@relation"):
            raise DistldaError(f"{url}, line {number}, is not part of an ARFF header.")
    raise DistldaError(f"{url} has no line @data, so it is not a whole ARFF file.")


def _shared_start(one: str, other: str) -> int:
    return next((i for i, (a, b) in enumerate(zip(one, other, strict=False)) if a != b), len(one))


def _xml_beside(url: str) -> list[str]:
    """The names of the XML files in the table's folder, those most like its own first."""
    folder, own = files.parent(url), files.base_name(url).lower()
    found = [name for name in files.entries(folder) if suffix_of(name) == ".xml" and name[0] != "."]
    found.sort(key=lambda name: (-_shared_start(name.lower(), own), len(name)))
    return found[:20]


def _label_names(url: str, attributes: set[str]) -> set[str]:
    """From the first XML beside the table that names its columns."""
    folder, found = files.parent(url), _xml_beside(url)
    problem = "there is none"
    for name in found:
        try:
            root = ElementTree.fromstring(files.read(f"{folder}/{name}").lstrip())
        except ElementTree.ParseError as error:
            cause = f"{name} is not well-formed: {error}"
        else:
            labels = {label.get("name", "") for label in root.iterfind(".//{*}label")}
            if labels and labels <= attributes:
                return labels
            cause = (
                f"{name} names {min(labels - attributes, default='no label')!r}, which is no column"
            )
        problem = cause if name == found[0] else problem
    raise DistldaError(
        f"{url} needs Mulan's XML file beside it, to name the columns that are tags, and {problem}."
    )


class _Columns:
    """Each attribute as a number. A nominal one is the place of its value, unless it is 0/1."""

    def __init__(self, attributes: list[_Attribute], labels: set[str]) -> None:
        self.attributes = attributes
        self.name_at = next((i for i, a in enumerate(attributes) if a.kind == "string"), None)
        self.codes: dict[int, dict[str, float]] = {}
        self.words: list[str] = []
        self.first = np.full(len(attributes), -1)
        self.is_label = np.array([a.name in labels for a in attributes])
        self.one_hot = np.zeros(len(attributes), bool)
        for at, (name, kind, values) in enumerate(attributes):
            truths = [_truth(value) for value in values]
            self.one_hot[at] = None in truths and not self.is_label[at]
            if kind == "nominal" and values != ["0", "1"]:
                codes = range(len(values)) if None in truths else truths
                self.codes[at] = dict(zip(values, codes, strict=True))  # type: ignore[arg-type]
            if kind in ("numeric", "nominal") and not self.is_label[at]:
                self.first[at] = len(self.words)
                self.words += [f"{name}={v}" for v in values] if self.one_hot[at] else [name]
        self.unused = np.flatnonzero((self.first < 0) & ~self.is_label).tolist()
        # In a sparse row, a nominal attribute that is left out has its first value.
        self.defaults = {
            at: attributes[at].values[0]
            for at in self.codes
            if self.one_hot[at] or self.codes[at][attributes[at].values[0]]
        }

    def parse(self, line: str) -> tuple[str | None, np.ndarray, np.ndarray]:
        """A row's name, and its attributes' places and numbers. Raises ValueError."""
        width = len(self.attributes)
        if not line.startswith("{"):
            cells = dict(enumerate(_cells(line)))
            if len(cells) != width:
                raise ValueError(f"has {len(cells)} values, and the header has {width}")
        else:
            pairs = [cell.split(None, 1) for cell in _cells(line[1:-1]) if cell.strip()]
            valid = all(len(p) == 2 and p[0].isdecimal() and int(p[0]) < width for p in pairs)
            if not valid or not line.endswith("}"):
                raise ValueError(f"is not {{column value, ...}} with columns below {width}")
            cells = self.defaults | {int(at): value for at, value in pairs}
        name = None if self.name_at is None else _unquote(cells.get(self.name_at, ""))
        for at in self.unused:
            cells.pop(at, None)
        places = np.fromiter(cells, np.int64, len(cells))
        try:
            numbers = [self._number(*cell) for cell in cells.items()]
        except (ValueError, KeyError) as error:
            raise ValueError(f"has a value that its column does not allow ({error})") from None
        values = np.array(numbers, np.float64)
        check_values(values, counts=False)
        if not np.isin(values[self.is_label[places]], (0, 1)).all():
            raise ValueError("has a tag that is neither 0 nor 1")
        return name, places, values

    def _number(self, at: int, cell: str) -> float:
        if "?" in cell and cell.strip() == "?":
            return 0.0 if self.is_label[at] else np.nan
        if at in self.codes:
            return self.codes[at][_unquote(cell)]
        return float(cell.strip("'\" "))


def _truth(value: str) -> int | None:
    return {"0": 0, "false": 0, "no": 0, "1": 1, "true": 1, "yes": 1}.get(value.lower())


def find_arff(url: str, reading: Reading, use: TagUse) -> list[TablePiece]:
    log_reading(url, "its attributes", "the attributes that the XML beside it names", use)
    beside = [f"{files.parent(url)}/{name}" for name in _xml_beside(url)]
    return [whole_file(url, beside, reading, partial(read_arff, url, reading))]


def read_arff(url: str, reading: Reading) -> Iterator[Batch]:
    """A row is named by its first string attribute, or else by its number, from 1."""
    lines = _content(numbered_lines(url, reading))
    attributes = _read_header(lines, url)
    names = np.array([attribute.name for attribute in attributes], object)
    columns = _Columns(attributes, _label_names(url, set(names)))
    if len(set(names)) < len(names) or not columns.words:
        raise DistldaError(f"{url} must name each attribute once, and have some that are no tags.")
    spec = CountsSpec("arff", tuple(columns.words), closed=True)
    for rows in batches(enumerate(lines, 1), BATCH_ROWS):
        items, tags, words, counts = [], [], [], []
        for row, (number, line) in rows:
            try:
                name, places, values = columns.parse(line)
            except (ValueError, BadRowError) as error:
                raise bad_row(url, row, number, error.args[-1]) from None
            items.append(name or str(row))
            tags.append(names[places[columns.is_label[places] & (values > 0)]].tolist())
            is_feature = columns.first[places] >= 0
            places, values = places[is_feature], values[is_feature]
            words.append(columns.first[places] + np.where(columns.one_hot[places], values, 0))
            counts.append(np.where(columns.one_hot[places], 1, values))
        block = to_counts(words, counts, len(columns.words))
        yield to_batch(items, split_cells(tags), spec, block)
