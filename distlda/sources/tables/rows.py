"""What names and tags the rows of a feature table, and a batch from its columns."""

import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import BadRowError, DistldaError
from distlda.sources.delimited import find_column, find_tags_column
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tables.batch import Batch, bad_row
from distlda.sources.tables.columns import Feature, read_feature
from distlda.sources.tag_columns import SPLIT_NAME, TAG_NAME, TagRules, find_tag_rules
from distlda.sources.tag_syntax import plain_name
from distlda.sources.yes_no import is_scalar

NAME_COLUMNS = ("image", "id", "name", "item", "key")
_KEY_NAME = re.compile(r".*(id|key|sku|name|path|file|url|uri|code|number)|indexlevel0")


@dataclass(frozen=True)
class RowRules:
    """Settled once for a table, so that all its pieces are read alike."""

    name_column: str | None  # None where rows are named by their numbers, from 1
    tags: TagRules

    def __str__(self) -> str:
        by = "number" if self.name_column is None else repr(self.name_column)
        return f"its rows are named by {by}"

    @property
    def columns(self) -> list[str]:
        return [*([] if self.name_column is None else [self.name_column]), *self.tags.columns]

    def examples(self, labels: pa.Table, url: str) -> str:
        """The tags of two of a table's first rows, to end a sentence on how they are read."""
        rows = zip(
            self.names(labels, 0).to_pylist(), self.tags.read(labels, url).to_pylist(), strict=True
        )
        shown = [f"{name!r} has {', '.join(map(repr, tags[:4]))}" for name, tags in rows if tags]
        return f": {'; '.join(shown[:2])}" if shown else ""

    def names(self, labels: pa.Table, first_row: int) -> pa.Array:
        """A row whose cell is empty is also named by its number."""
        if self.name_column is not None:
            own = labels[self.name_column].cast(pa.string()).combine_chunks()
            if not own.null_count:
                return own
        numbers = pa.array(np.arange(len(labels)) + first_row + 1).cast(pa.string())
        return numbers if self.name_column is None else pc.coalesce(own, numbers)


def named_column(names: Sequence[str], reading: Reading, url: str) -> str | None:
    """The column that an option or its own name marks as naming the rows."""
    wanted = NAME_COLUMNS if reading.image_column == "image" else [reading.image_column]
    places = (find_column(names, name, url) for name in wanted)
    found = next((names[at] for at in places if at is not None), None)
    if found is None and reading.image_column not in ("image", "none"):
        raise DistldaError(f"{url} has no column named {reading.image_column!r}.")
    return found


def find_row_rules(labels: pa.Table, url: str, reading: Reading, use: TagUse) -> RowRules:
    """From the columns that are no features, or a sample of their rows."""
    column = named_column(labels.column_names, reading, url)
    if column is None and reading.image_column == "image":
        column = _guess_name_column(labels, url, reading)
    if column is not None and (
        labels.column_names.count(column) > 1 or not is_scalar(labels[column].type)
    ):
        raise DistldaError(
            f"The column {column!r} of {url} cannot name its rows. Name another with "
            "--image-column, or number the rows with --image-column none."
        )
    names = RowRules(column, TagRules()).names(labels, 0)
    others = labels if column is None else labels.drop_columns(column)
    return RowRules(column, find_tag_rules(others, names, url, reading, use))


def _guess_name_column(labels: pa.Table, url: str, reading: Reading) -> str | None:
    """The one column in which rows differ, if that is clearly a key."""
    tags_at = find_tags_column(labels.column_names, reading, url)
    varied = {
        name: column.cast(pa.string())
        for at, (name, column) in enumerate(zip(labels.column_names, labels.columns, strict=True))
        if at != tags_at and _may_name_rows(name, column)
    }
    keys = [name for name in varied if _KEY_NAME.fullmatch(plain_name(name))]
    if len(keys) == 1:
        return keys[0]
    if len(varied) == 1:
        ((name, cells),) = varied.items()
        # A caption has spaces, and a count or a price has nothing but digits.
        if not pc.any(pc.match_substring_regex(cells, r"\S\s+\S|^[-\d]+$")).as_py():
            return name
    if varied:
        choices = " or ".join(map(repr, (keys or list(varied))[:4]))
        raise DistldaError(
            f"The rows of {url} may be named by the column {choices}. Say which with "
            "--image-column, or number them from 1 with --image-column none."
        )
    return None


def _may_name_rows(name: str, column: pa.ChunkedArray) -> bool:
    if any(pattern.fullmatch(plain_name(name)) for pattern in (SPLIT_NAME, TAG_NAME)):
        return False
    is_text = column.type in (pa.string(), pa.large_string(), pa.string_view())
    # pandas and Dask write a frame's own row numbers into a column that has no real name.
    is_whole = pa.types.is_integer(column.type) and not re.match(r"__|Unnamed: \d|\s*$", name)
    if not (is_text or is_whole):
        return False
    distinct = pc.unique(column.cast(pa.string())).drop_null()
    if len(distinct) <= 3 and set(distinct.to_pylist()) <= {"0", "1", "-1", "", "True", "False"}:
        return False
    # A key with a few rows twice is still the key, and those rows are then reported.
    is_lenient = is_text or _KEY_NAME.fullmatch(plain_name(name))
    return len(distinct) >= (0.9 if is_lenient else 1) * len(column)


def to_batches(
    url: str,
    features: Sequence[Feature],
    rules: RowRules,
    labelled: Iterable[tuple[pa.Array, pa.Array]],
    columns: Iterable[pa.RecordBatch],
    first_row: int = 0,
) -> Iterator[Batch]:
    """`labelled` gives names and tags, and `columns` the features, each in runs of any length.

    `first_row` counts the rows of the file before these, for a message.
    """
    runs, names, tags = iter(labelled), pa.array([]), pa.array([])
    for rows in columns:
        while len(rows):
            if not len(names):
                names, tags = next(runs)
            count = min(len(rows), len(names))
            try:
                read = [read_feature(feature, rows[:count]) for feature in features]
            except BadRowError as error:
                row, problem = error.args
                called = "" if rules.name_column is None else f"called {names[row].as_py()!r}, "
                raise bad_row(url, first_row + row + 1, None, called + problem) from None
            yield Batch(names[:count], tags[:count], *map(list, zip(*read, strict=True)))
            rows, names, tags = rows[count:], names[count:], tags[count:]
            first_row += count
