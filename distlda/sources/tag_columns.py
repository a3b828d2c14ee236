"""Which columns of a table hold its tags, and how they are read."""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import UnclearTagsError
from distlda.sources.cell_bytes import Column
from distlda.sources.corrected import own_result
from distlda.sources.delimited import find_tags_column, is_result
from distlda.sources.reading import Reading, TagUse
from distlda.sources.separators import check_spaces, count_separators, find_separator
from distlda.sources.tag_syntax import plain_name, to_number
from distlda.sources.tags import split_column
from distlda.sources.yes_no import (
    confirmed_rows,
    each_once,
    is_scalar,
    is_yes_no,
    named_yes_no,
    no_tags,
    tally_numbers,
    ticked_tags,
)

# These are all matched against a column's `plain_name`.
SPLIT_NAME = re.compile(
    r"(is|in|use|for)?(train(ing)?|test(ing)?|val(id(ation)?)?|holdout)(set)?|"
    r"(data)?(split|set)|subset|k?fold|partition|usage"
)
TAG_NAME = re.compile(r".*(tags?|labels?|keywords?|class(es)?|categor(y|ies)|choices?)(name|id)?s?")
_PLAINLY_TAGS = ("label", "labels", "keywords")
_CONFIDENCE = re.compile(r"(tag|label|class)?(conf(idence)?|prob(ability)?|verdict)(score)?")
# These may also describe an image, so they judge a tag only where each tag has a row.
_JUDGES_A_ROW = re.compile(r"score|value|label|(is)?(present|positive|correct|relevant|verified)")
# So many cells in one part of a table that are split in another way are no accident.
_MANY_CELLS = 20


@dataclass(frozen=True)
class TagRules:
    """Settled once for a table, so that all its parts are read alike."""

    column: str | None = None  # a cell of which holds tags
    separator: str | None = None
    separator_is_guessed: bool = False
    confidence: str | None = None  # the column that says whether a row's tags count
    yes_no: tuple[str, ...] = ()  # the columns whose names are the tags
    min_confidence: float | None = None
    optional: bool = False  # whether tags that cannot be read are just left out

    @property
    def columns(self) -> list[str]:
        return [name for name in (self.column, self.confidence, *self.yes_no) if name is not None]

    def __str__(self) -> str:
        """Completes "Tags come from"."""
        if self.column is None:
            more = f" and {len(self.yes_no) - 4:,} more" if len(self.yes_no) > 4 else ""
            listed = ", ".join(map(repr, self.yes_no[:4]))
            return f"the 0/1 columns {listed}{more}" if self.yes_no else "no column"
        ways = {None: "", "lines": "", "none": "", "space": ", split at spaces"}
        how = ways.get(self.separator, f", split at {self.separator!r}")
        least = "1" if self.min_confidence is None else f"at least {self.min_confidence:g}"
        which = f", where {self.confidence!r} is {least}" if self.confidence else ""
        return f"the column {self.column!r}{how}{which}"

    def read(self, table: pa.Table, url: str, is_part: bool = False) -> pa.ChunkedArray:
        """Each row's tags. `is_part` says that the rules were settled on other rows."""
        try:
            if self.column is None:
                return ticked_tags(table, self.yes_no, self.min_confidence, url)
            cells = table[self.column]
            if is_part and self.separator_is_guessed:
                self._check_separator(cells.cast(pa.string()), url)
            if self.confidence is not None:
                where = f"The column {self.confidence!r} of {url}"
                counts = confirmed_rows(table[self.confidence], self.min_confidence, where)
                cells = cells.take(pa.array(np.arange(len(cells)), mask=~counts))
            return _split(cells, self, url)
        except UnclearTagsError:
            if self.optional:
                return no_tags(len(table))
            raise

    def _check_separator(self, texts: Column, url: str) -> None:
        counts = count_separators(texts)
        marks = [";", "|", ",", "lines"]
        for mark, count in counts.items():
            is_stronger = marks.index(mark) < marks.index(str(self.separator))
            if is_stronger or count > max(_MANY_CELLS, counts[str(self.separator)]):
                raise UnclearTagsError(
                    f"{url} has {mark!r} among its tags, and other rows of the table do not. "
                    "Say what separates tags with --tag-separator."
                )


def _split(cells: Column, rules: TagRules, url: str) -> pa.ChunkedArray:
    try:
        return split_column(cells, rules.separator, rules.min_confidence)
    except (UnclearTagsError, pa.ArrowNotImplementedError, pa.ArrowInvalid) as error:
        raise UnclearTagsError(f"{url}, column {rules.column!r}: {error}") from None


def columns_to_look_at(schema: pa.Schema, reading: Reading, url: str) -> list[str]:
    """Those that `find_tag_rules` needs, for a format that can leave the others unread."""
    at = None if reading.yes_no_columns else find_tags_column(schema.names, reading, url)
    if at is None:
        return [
            f.name for f in schema if is_scalar(f.type) or TAG_NAME.fullmatch(plain_name(f.name))
        ]
    judges = re.compile(f"rank|{_CONFIDENCE.pattern}|{_JUDGES_A_ROW.pattern}")
    return [n for n in schema.names if n == schema.names[at] or judges.fullmatch(plain_name(n))]


def find_tag_rules(
    table: pa.Table, images: Column, url: str, reading: Reading, use: TagUse
) -> TagRules:
    """From a table without its column of `images`, or from a sample of its rows."""
    if use == "needed" and is_result(table.column_names) and reading.tags_column == "tags":
        own_result(url)
        reading = reading.model_copy(update={"tags_column": "tag", "tag_separator": "none"})
    try:
        return _find_rules(table, images, url, reading, optional=use == "unused")
    except UnclearTagsError:
        if use == "unused":
            return TagRules()
        raise


def _find_rules(
    table: pa.Table, images: Column, url: str, reading: Reading, optional: bool
) -> TagRules:
    names = table.column_names
    if reading.yes_no_columns:
        chosen = named_yes_no(table, reading, url)
        return TagRules(yes_no=chosen, min_confidence=reading.min_confidence, optional=optional)
    if (at := find_tags_column(names, reading, url)) is not None:
        column = names[at]
    elif reading.tags_column != "tags":
        raise UnclearTagsError(f"{url} has no column named {reading.tags_column!r}.")
    elif is_result(names):
        return TagRules()
    else:
        yes_no, alike = _guess_columns(table, url)
        if yes_no or len(alike) != 1 or plain_name(alike[0]) not in _PLAINLY_TAGS:
            return TagRules(yes_no=yes_no, optional=optional)
        column = alike[0]
    separator: str | None = reading.tag_separator
    if is_guessed := separator is None and is_scalar(table[column].type):
        texts = table[column].cast(pa.string())
        separator = find_separator(texts, url) or "lines"
        _check_spaces(texts, separator, images, url)
    confidence = _confidence_column(table, column, images, url, reading)
    rules = TagRules(
        column, separator, is_guessed, confidence, (), reading.min_confidence, optional
    )
    _check_not_vectors(_split(table[column][:1000], rules, url), column, url)
    return rules


def _check_spaces(texts: Column, separator: str, images: Column, url: str) -> None:
    try:
        check_spaces(texts, url, separator)
    except UnclearTagsError:
        # Images that have a row for each of their tags settle it.
        pairs = pa.table({"image": images, "tag": texts}).group_by(["image", "tag"]).aggregate([])
        if len(pairs) < 1.02 * pc.count_distinct(images).as_py():
            raise


def _confidence_column(
    table: pa.Table, tags: str, images: Column, url: str, reading: Reading
) -> str | None:
    if is_result(table.column_names) and reading.min_confidence is None:
        return None
    others = [f.name for f in table.schema if f.name != tags and is_scalar(f.type)]
    judges = (
        n for n in others if any(p.fullmatch(plain_name(n)) for p in (_CONFIDENCE, _JUDGES_A_ROW))
    )
    others = list(each_once(table, tuple(judges), url))
    if found := [name for name in others if _CONFIDENCE.fullmatch(plain_name(name))]:
        return found[0]
    for name in others:
        if None not in tally_numbers(table[name]):
            is_asked = reading.min_confidence is not None
            if is_asked or pc.count_distinct(images).as_py() < len(images):
                return name
    return None


def _check_not_vectors(lists: pa.ChunkedArray, column: str, url: str) -> None:
    """[0, 1, 0] marks tags by their places, and would otherwise give the tags 0 and 1."""
    rows = lists.filter(pc.greater(pc.list_value_length(lists), 0))[:200].to_pylist()
    if len(rows) > 1 and len(rows[0]) > 1 and all(len(row) == len(rows[0]) for row in rows):
        numbers = {to_number(tag) if tag not in "xyn" else None for row in rows for tag in row}
        if None not in numbers and (numbers <= {0, 1, -1} or any(n and n % 1 for n in numbers)):
            raise UnclearTagsError(
                f"The column {column!r} of {url} holds a number for every tag, such as "
                f"{', '.join(rows[0][:6])}, and not their names. Give each tag a 0/1 column of its "
                "own, or choose another column with --tags-column."
            )


def _guess_columns(table: pa.Table, url: str) -> tuple[tuple[str, ...], list[str]]:
    """The 0/1 columns, and the other columns that are named as if they held tags."""
    yes_no, others = [], []
    for name, column in zip(table.column_names, table.columns, strict=True):
        if _names_a_split(name, table.column_names) or re.match(r"__|Unnamed: \d|\s*$", name):
            continue
        if _CONFIDENCE.fullmatch(plain_name(name)):
            continue
        if is_yes_no(name, column):
            yes_no.append(name)
        elif column.type.num_fields or is_scalar(column.type):
            others.append((name, column))
    alike = [name for name, _ in others if TAG_NAME.fullmatch(plain_name(name))]
    ticked = [name for name in yes_no if _has_ticks(table, name)]
    if len(ticked) == 1 or all(re.match(r"is[\W_A-Z]|Is[\W_A-Z]", name) for name in ticked):
        # One flag, or only flags named like is_blurred, beside words: the words may be the tags.
        rivals = alike or [name for name, column in others if _holds_words(column)]
    else:
        rivals = alike
    if ticked and rivals:
        raise UnclearTagsError(
            f"The tags of {url} may be in the column {rivals[0]!r}, or be the names of 0/1 columns "
            f"such as {ticked[0]!r}. Add --tags-column {rivals[0]!r} or --yes-no-columns '*'."
        )
    return each_once(table, tuple(yes_no if ticked else ()), url), alike


def _names_a_split(name: str, names: list[str]) -> bool:
    """A train is also a thing to tag, if its column is named like its neighbours."""
    if plain_name(name) not in ("train", "istrain"):
        return bool(SPLIT_NAME.fullmatch(plain_name(name)))
    others = [plain_name(other) for other in names if other != name]
    if any(re.match(r"(is)?(test|val$|valid)", other) for other in others):
        return True
    return plain_name(name) == "istrain" and not any(other.startswith("is") for other in others)


def _has_ticks(table: pa.Table, name: str) -> bool:
    column = table[table.column_names.index(name)]
    return 1 in tally_numbers(column[:1000]) or 1 in tally_numbers(column)


def _holds_words(column: Column) -> bool:
    return is_scalar(column.type) and None in tally_numbers(column[:1000])
