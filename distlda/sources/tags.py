"""Tags as people type them."""

import ast
import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from difflib import get_close_matches
from functools import lru_cache
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import DistldaError, UnclearTagsError, UsageError

log = logging.getLogger(__name__)

Column = Any  # an Arrow array, whole or in chunks
MAX_TAGS = 20_000
TAG_LISTS = pa.list_(pa.string())
QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""


def tag_key(tag: str) -> str:
    """Spellings with the same key are one tag."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", tag).casefold())


@lru_cache(maxsize=65_536)
def _clean(tag: str) -> str:
    return unicodedata.normalize("NFC", " ".join(re.sub("[\0\u200b\ufeff]", "", tag).split()))


def split_cells(cells: Sequence[Any], separator: str | None = None) -> list[list[str]]:
    """The tags in each cell of one column. A cell is text, a list, a number or None."""

    def listed(cell: Any) -> list[str]:
        items = cell if isinstance(cell, list | tuple | set) else [cell]
        return [tag for item in items if item is not None and (tag := _clean(str(item)))]

    texts = [cell for cell in cells if isinstance(cell, str)]
    split = iter(split_column(pa.array(texts), separator).to_pylist() if texts else ())
    return [next(split) if isinstance(cell, str) else listed(cell) for cell in cells]


def find_separator(texts: Column) -> str | None:
    """One holds for a whole column, so with `;` in use "Paris, France" is one tag."""
    for separator in ";|,":
        # A look at the first rows nearly always settles it.
        if any(pc.any(pc.match_substring(t, separator)).as_py() for t in (texts[:1000], texts)):
            return separator
    return None


def split_column(column: Column, separator: str | None = None) -> pa.ChunkedArray:
    """A column of text, numbers or lists, as lists of clean tags."""
    if isinstance(column, pa.Array):
        column = pa.chunked_array([column])
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if is_list(column.type):
        return _each_chunk(_clean_lists, column.cast(TAG_LISTS))
    texts = column.cast(pa.string())
    if separator is None and (printed := _printed_lists(texts)) is not None:
        return _each_chunk(_clean_lists, pa.chunked_array([printed]))
    separator = separator or find_separator(texts)

    def split(chunk: pa.Array) -> pa.Array:
        chunk = pc.if_else(pc.equal(chunk, ""), None, chunk)
        if separator == "space":
            return _clean_lists(pc.utf8_split_whitespace(chunk))
        # No cell holds a NUL, so splitting there leaves each one whole.
        return _clean_lists(
            pc.split_pattern(chunk, "\0" if separator in (None, "none") else separator)
        )

    return _each_chunk(split, texts)


def _each_chunk(
    function: Callable[[pa.Array], pa.Array], column: pa.ChunkedArray
) -> pa.ChunkedArray:
    """Arrow lets go of the GIL, so a large column keeps every core busy."""
    if column.num_chunks <= 1:
        return pa.chunked_array(map(function, column.chunks), TAG_LISTS)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return pa.chunked_array(pool.map(function, column.chunks), TAG_LISTS)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def list_starts(lists: pa.Array) -> np.ndarray:
    """Where each list starts among the flattened values, and where the last one ends."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return np.concatenate([[0], lengths.cumsum(dtype=np.int64)])


def _printed_lists(texts: Column) -> pa.Array | None:
    """pandas saves a list in a CSV as its text: ['sky', 'sea'], or ['sky' 'sea'] for an array."""
    pattern = r"""^\s*(\[\s*(['"].*['"])?\s*\])?\s*$"""
    if not all(
        pc.all(pc.match_substring_regex(t, pattern), min_count=0).as_py()
        for t in (texts[:100], texts)
    ):
        return None
    try:
        quoted = (
            map(ast.literal_eval, re.findall(QUOTED, text or "")) for text in texts.to_pylist()
        )
        return pa.array(map(list, quoted), TAG_LISTS)
    except (ValueError, SyntaxError):
        return None


def _clean_lists(lists: pa.Array) -> pa.Array:
    """Each different spelling is cleaned once, however often it stands. A line break splits."""
    flat = pc.list_flatten(lists)
    spellings = pc.unique(flat)
    raw = spellings.to_pylist()
    cleaned = [[*filter(None, map(_clean, (text or "").splitlines()))] for text in raw]
    edges = list_starts(lists)
    if all([text] == tags for text, tags in zip(raw, cleaned, strict=True)):
        return pa.ListArray.from_arrays(edges, flat)
    each = pa.array(cleaned, TAG_LISTS).take(pc.index_in(flat, spellings))
    return pa.ListArray.from_arrays(each.offsets.take(edges), each.values)


def check_spaces(texts: Column, where: str) -> None:
    """Stop if cells that nothing else splits may be tags with spaces between them."""
    if find_separator(texts) or _printed_lists(texts) is not None:
        return
    cells = {
        tag_key(_clean(line))
        for t in pc.unique(texts).to_pylist()
        for line in (t or "").splitlines()
    }
    words = [set(cell.split()) for cell in sorted(cells - {""})]
    uses = add_counts(*words)
    several = [own for own in words if len(own) > 1]
    shared = any(uses[word] > 1 for own in several for word in own)
    if shared or 2 * len(several) > len(words):
        example = min(cell for cell in cells if " " in cell)[:60]
        raise UnclearTagsError(
            f"In {where}, {example!r} may be one tag or several. Add --tag-separator space if "
            "spaces separate tags, or --tag-separator none if each cell is one tag."
        )


def choose_vocabulary(counts: Mapping[str, int]) -> list[str]:
    """Each tag once, in its most common spelling, sorted."""
    spellings: dict[str, str] = {}
    for tag, _ in sorted(counts.items(), key=lambda item: (-item[1], item[0])):
        spellings.setdefault(tag_key(tag), tag)
    if len(spellings) > MAX_TAGS:
        raise DistldaError(
            f"There are {len(spellings):,} different tags, and the limit is {MAX_TAGS:,}. "
            "Check that the column holds tags and not captions, or drop the rarest."
        )
    return [spellings[key] for key in sorted(spellings)]


def find_tags(
    asked: Sequence[str], vocabulary: Sequence[str], where: str, required: bool = True
) -> list[int]:
    """Where each tag stands. Text that is no tag as a whole may list several."""
    place = {tag_key(tag): at for at, tag in enumerate(vocabulary)}
    found = []
    for text in asked:
        for tag in (
            [text] if tag_key(_clean(text)) in place or not required else split_cells([text])[0]
        ):
            if (at := place.get(tag_key(_clean(tag)))) is not None:
                found.append(at)
                continue
            close = get_close_matches(tag, vocabulary, n=1)
            problem = f"There is no tag {tag!r} in {where}." + (
                f" Did you mean {close[0]!r}?" if close else ""
            )
            if required:
                raise UsageError(problem)
            log.warning("%s", problem)
    return list(dict.fromkeys(found))


def add_counts(*counts: Iterable[str] | Mapping[str, int]) -> Counter[str]:
    total: Counter[str] = Counter()
    for more in counts:
        total.update(more)
    return total
