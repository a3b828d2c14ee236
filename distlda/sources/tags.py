"""Tags as people type them."""

import logging
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from difflib import get_close_matches
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import DistldaError, UnclearTagsError, UsageError
from distlda.sources.cell_bytes import Column, find_printed, is_plainly_clean
from distlda.sources.separators import MARKS, find_separator
from distlda.sources.tag_syntax import parse_printed, tags_in, without_emphasis

log = logging.getLogger(__name__)

MAX_TAGS = 20_000
_RUN_ROWS = 65_536
TAG_LISTS = pa.list_(pa.string())
# JSON can spell half of a surrogate pair, which UTF-8 cannot hold.
_INVISIBLE = re.compile(r"[\0\u200b\ufeff\ud800-\udfff]")


def tag_key(tag: str) -> str:
    """Spellings with the same key are one tag."""
    return unicodedata.normalize("NFC", unicodedata.normalize("NFD", tag).casefold())


@lru_cache(maxsize=65_536)
def _clean(tag: str) -> str:
    return unicodedata.normalize("NFC", " ".join(_INVISIBLE.sub("", tag).split()))


def split_cells(
    cells: Sequence[Any], separator: str | None = None, min_confidence: float | None = None
) -> list[list[str]]:
    """The tags in each cell of one column. A cell is text, a list, an object, a number or None."""

    def listed(cell: Any) -> list[str]:
        return [*filter(None, map(_clean, tags_in(cell, min_confidence)))]

    texts = pa.array(
        [_INVISIBLE.sub("", cell) for cell in cells if isinstance(cell, str)], pa.string()
    )
    split = iter(split_column(texts, separator, min_confidence).to_pylist() if len(texts) else ())
    return [next(split) if isinstance(cell, str) else listed(cell) for cell in cells]


def split_option(text: str) -> list[str]:
    """The tags in an option's value. Commas separate them, unless semicolons do.

    A `|` is never a separator here, as it may be in a manifest, because it joins a tag's levels.
    """
    separator = ";" if set(MARKS[";"]) & set(text) else ","
    return [tag for piece in text.split(separator) for tag in _tags_of(piece, separator)]


def split_column(
    column: Column, separator: str | None = None, min_confidence: float | None = None
) -> pa.ChunkedArray:
    """A column of text, numbers, lists or objects, as lists of clean tags.

    Besides the values of --tag-separator, `separator` may be "lines", for text that has no mark.
    """
    if isinstance(column, pa.Array):
        column = pa.chunked_array([column])
    if is_list(column.type) and not column.type.value_type.num_fields:
        return _each_chunk(_clean_lists, column.cast(TAG_LISTS))
    if column.type.num_fields:
        return pa.chunked_array([split_cells(column.to_pylist(), None, min_confidence)], TAG_LISTS)
    texts = column.cast(pa.string())
    separator = separator or find_separator(texts) or "lines"
    return _each_chunk(partial(_split_texts, separator, min_confidence), texts)


def _split_texts(separator: str, min_confidence: float | None, texts: pa.Array) -> pa.Array:
    if (is_printed := find_printed(texts)) is None:
        return _split_plain(separator, texts)

    def read(text: str) -> list[str]:
        try:
            value = parse_printed(text)
        except UnclearTagsError:
            if separator != "none":
                raise
            value = text
        return [*filter(None, map(_clean, tags_in(value, min_confidence)))]

    printed = pc.dictionary_encode(texts.filter(is_printed))
    lists = pa.array(map(read, printed.dictionary.to_pylist()), TAG_LISTS)
    places = np.cumsum(~is_printed) - 1 + len(lists)
    places[is_printed] = printed.indices
    plain = _split_plain(separator, texts.filter(~is_printed))
    return pa.concat_arrays([lists, plain]).take(places)


def _split_plain(separator: str, texts: pa.Array) -> pa.Array:
    if pc.min(pc.binary_length(texts)).as_py() == 0:
        texts = pc.if_else(pc.equal(texts, ""), None, texts)  # So that it gives no piece to clean.
    if separator == "space":
        lists = pc.utf8_split_whitespace(texts)
    else:
        # No cell holds a NUL, so splitting there leaves each one whole.
        lists = pc.split_pattern(texts, separator if separator in MARKS else "\0")
    return _clean_lists(lists, separator)


@lru_cache(maxsize=65_536)
def _tags_of(piece: str | None, separator: str) -> list[str]:
    """A piece may still hold several tags, between line breaks or wide forms of the mark."""
    wide_marks = dict.fromkeys(map(ord, MARKS.get(separator, "")[1:]), "\n")
    tags = map(_clean, (piece or "").translate(wide_marks).splitlines())
    return [*filter(None, tags if separator == "none" else map(without_emphasis, tags))]


def _each_chunk(
    function: Callable[[pa.Array], pa.Array], column: pa.ChunkedArray
) -> pa.ChunkedArray:
    """Arrow lets go of the GIL, so a large column keeps every core busy."""
    # A short run stays in the processor's cache from one step to the next.
    runs = [c[at : at + _RUN_ROWS] for c in column.chunks for at in range(0, len(c), _RUN_ROWS)]
    if len(runs) <= 1:
        return pa.chunked_array(map(function, runs), TAG_LISTS)
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return pa.chunked_array(pool.map(function, runs), TAG_LISTS)


def is_list(kind: pa.DataType) -> bool:
    return isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def list_starts(lists: pa.Array) -> np.ndarray:
    """Where each list starts among the flattened values, and where the last one ends."""
    lengths = pc.list_value_length(lists).fill_null(0).to_numpy()
    return np.concatenate([[0], lengths.cumsum(dtype=np.int64)])


def _clean_lists(lists: pa.Array, separator: str = "none") -> pa.Array:
    """Each different spelling is cleaned once, however often it stands."""
    flat, edges = pc.list_flatten(lists), list_starts(lists)

    def are_clean(tags: pa.Array) -> bool:
        return all(_tags_of(text, separator) == [text] for text in tags.to_pylist())

    if is_plainly_clean(flat) or (are_clean(flat[:50]) and are_clean(pc.unique(flat))):
        return pa.ListArray.from_arrays(edges, flat)
    spellings = pc.dictionary_encode(flat, null_encoding="encode")
    cleaned = [_tags_of(text, separator) for text in spellings.dictionary.to_pylist()]
    each = pa.array(cleaned, TAG_LISTS).take(spellings.indices)
    return pa.ListArray.from_arrays(each.offsets.take(edges), each.values)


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
        is_whole = tag_key(_clean(text)) in place or not required
        for tag in [text] if is_whole else split_option(text):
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
