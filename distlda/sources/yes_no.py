"""Columns that say yes or no: one for each tag, or one that gives a tag's confidence."""

from collections import Counter
from collections.abc import Sequence
from fnmatch import fnmatchcase

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import UnclearTagsError
from distlda.sources.cell_bytes import Column
from distlda.sources.reading import Reading
from distlda.sources.tag_syntax import is_confirmed, to_number
from distlda.sources.tags import TAG_LISTS, split_column


def tally_numbers(column: Column) -> Counter[float | None]:
    """How often each number stands in a column, with None for words. Blanks are left out."""
    tally: Counter[float | None] = Counter()
    spellings, counts = pc.value_counts(column.cast(pa.string())).flatten()
    for text, count in zip(spellings.to_pylist(), counts.to_pylist(), strict=True):
        if text and text.strip().casefold() not in ("", "nan"):
            tally[to_number(text)] += count
    return tally


def _spellings(column: Column) -> tuple[list[str], np.ndarray]:
    """The different cells, with "" for a blank, and which of them each row has."""
    cells = pc.dictionary_encode(column.cast(pa.string()).fill_null("")).combine_chunks()
    spellings = ["" if text.casefold() == "nan" else text for text in cells.dictionary.to_pylist()]
    return spellings, cells.indices.to_numpy()


def confirmed_rows(column: Column, min_confidence: float | None, where: str) -> np.ndarray:
    spellings, which = _spellings(column)
    return np.array([is_confirmed(text, min_confidence, where) for text in spellings], bool)[which]


def named_yes_no(table: pa.Table, reading: Reading, url: str) -> tuple[str, ...]:
    """A pattern takes only columns that can hold a yes or a no. A name is taken at its word."""
    chosen = []
    for pattern in reading.yes_no_columns:
        found = [
            name
            for name, column in zip(table.column_names, table.columns, strict=True)
            if is_scalar(column.type)
            and (
                name.strip().casefold() == pattern.casefold()
                or (
                    fnmatchcase(name.strip().casefold(), pattern.casefold())
                    and is_yes_no(name, column, reading.min_confidence)
                )
            )
        ]
        if not found:
            raise UnclearTagsError(f"{url} has no 0/1 column that matches {pattern!r}.")
        chosen += found
    return each_once(table, tuple(dict.fromkeys(chosen)), url)


def each_once(table: pa.Table, names: tuple[str, ...], url: str) -> tuple[str, ...]:
    for name in names:
        if len(table.schema.get_all_field_indices(name)) > 1:
            raise UnclearTagsError(f"{url} has several columns named {name!r}. Keep one.")
    return names


def is_yes_no(name: str, column: Column, min_confidence: float | None = None) -> bool:
    """Also true of a column with a few other cells, which are then reported when it is read."""
    if not name.strip() or not is_scalar(column.type):
        return False
    if min_confidence is not None:
        return None not in tally_numbers(column)
    # A look at the first rows spares most of the work for a column of names or measurements.
    for cells in (column[:1000], column):
        tally = tally_numbers(cells)
        others = sum(count for value, count in tally.items() if value not in (1, 0, -1))
        # With no 1 beside it, -1 may stand for "unknown", as in a column of years.
        if others and tally[0] + tally[1] + (tally[-1] if tally[1] else 0) <= others:
            return False
    return True


def ticked_tags(
    table: pa.Table, names: Sequence[str], min_confidence: float | None, url: str
) -> pa.ChunkedArray:
    """For each row, the names of those of the columns in which it has a 1."""
    if not names:
        return no_tags(len(table))
    ticked = []
    for name in names:
        spellings, which = _spellings(table[name])
        values = [to_number(text) if text.strip() else -np.inf for text in spellings]
        allowed = (1, 0, -1, -np.inf) if min_confidence is None else set(values) - {None}
        if others := [at for at, value in enumerate(values) if value not in allowed]:
            row = int((which == others[0]).argmax())
            raise UnclearTagsError(
                f"{url}, row {row + 1} below the header: the column {name!r} holds "
                f"{table[name][row].as_py()!r}, and elsewhere 0 and 1. Correct it, or name the "
                "columns that are tags with --yes-no-columns."
            )
        least = 1 if min_confidence is None else min_confidence
        ticked.append(np.flatnonzero((np.array(values, float) >= least)[which]))
    rows = np.concatenate(ticked)
    tags = np.repeat(np.arange(len(ticked)), list(map(len, ticked)))
    starts = np.concatenate([[0], np.bincount(rows, minlength=len(table)).cumsum()])
    in_order = pa.array(names, pa.string()).take(tags[np.argsort(rows, kind="stable")])
    return split_column(pa.ListArray.from_arrays(starts, in_order))


def no_tags(rows: int) -> pa.ChunkedArray:
    return pa.chunked_array([pa.array([[]], TAG_LISTS).take(np.zeros(rows, np.int32))])


def is_scalar(kind: pa.DataType) -> bool:
    return not (kind.num_fields or pa.types.is_binary(kind) or pa.types.is_large_binary(kind))
