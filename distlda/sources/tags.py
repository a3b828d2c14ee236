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
from distlda.sources.tag_syntax import PRINTED, parse_printed, tags_in, without_emphasis

log = logging.getLogger(__name__)

Column = Any  # an Arrow array, whole or in chunks
MAX_TAGS = 20_000
_RUN_ROWS = 65_536
TAG_LISTS = pa.list_(pa.string())
# Each mark, and the forms that it takes in Chinese, Japanese and Arabic text.
_MARKS = {";": ";\uff1b\u061b", "|": "|\uff5c", ",": ",\uff0c\u3001\u060c\uff64"}
# A face among tags or at the end of one, such as ;) or ;d or :| or |_|, separates nothing.
_FACE = (
    r"(?:^|[,\s])(?:(?:>?;[-'^]?[()\[\]<>/*dpoqDPOQ3]+|[;|][_.\-o][;|]|[:;>=]-?\||<\|>_<\|>)"
    r"\s*(?:,\s*|$))+|;-?\)"
)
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


def count_separators(texts: Column) -> Counter[str]:
    """The number of cells for which each mark is the first of `;`, `|` and `,` that they have.

    The counts of a column's pieces add up to those of the whole.
    """
    counts: Counter[str] = Counter()
    for chunk in _chunks(texts):
        if (printed := _is_printed(chunk)) is not None:
            chunk = chunk.filter(~printed)
        for mark in _marks_in(chunk):
            faceless = chunk if mark == "," else pc.replace_substring_regex(chunk, _FACE, ",")
            has_it = pc.match_substring_regex(faceless, f"[{_MARKS[mark]}]")
            counts[mark] += has_it.true_count
            chunk = chunk.filter(pc.invert(has_it))
    return +counts


def choose_separator(counts: Mapping[str, int], where: str) -> str | None:
    """One holds for a whole column, so with `;` in use "Paris, France" is one tag."""
    used = [mark for mark in _MARKS if counts.get(mark)]
    for other in used[1:]:
        if counts[other] > counts[used[0]]:
            raise UnclearTagsError(
                f"In {where}, {counts[other]:,} images have {other!r} among their tags and "
                f"{counts[used[0]]:,} have {used[0]!r}. Say which one separates tags, with "
                f"--tag-separator {other!r} or --tag-separator {used[0]!r}."
            )
    return used[0] if used else None


def find_separator(texts: Column, where: str = "the column of tags") -> str | None:
    marks = {mark for chunk in _chunks(texts) for mark in _marks_in(chunk)}
    # With only one kind of mark in the column, its first rows nearly always settle it.
    counts = count_separators(texts[:1000]) if len(marks) == 1 else None
    return choose_separator(counts or count_separators(texts), where) if marks else None


def _chunks(column: Column) -> list[pa.Array]:
    return column.chunks if isinstance(column, pa.ChunkedArray) else [column]


def _bytes_of(texts: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The bytes of all the cells, and where each cell starts among them."""
    texts = texts.cast(pa.string())
    _, offsets, data = texts.buffers()
    if not len(texts) or data is None:
        return np.zeros(0, np.uint8), np.zeros(len(texts), np.int32)
    edges = np.frombuffer(offsets, np.int32, len(texts) + 1, 4 * texts.offset)
    return np.frombuffer(data, np.uint8)[edges[0] : edges[-1]], edges[:-1] - edges[0]


def _marks_in(texts: pa.Array) -> list[str]:
    """One search through all the bytes takes a twentieth of the time of one in each cell."""
    data = _bytes_of(texts)[0].tobytes()
    # A search for one byte is far quicker than one for several.
    spelt = ((mark, form.encode()) for mark, forms in _MARKS.items() for form in forms)
    return list(dict.fromkeys(mark for mark, form in spelt if form[0] in data and form in data))


def _is_printed(texts: pa.Array) -> np.ndarray | None:
    """Which cells are lists or objects that a program printed. None if there are none."""
    data, starts = _bytes_of(texts)
    if not _has_any(data, b"[{("):
        return None
    # Matching a pattern is slow, and few cells start with a bracket, a space, c( or set(.
    first, second, fourth = (data.take(starts + step, mode="clip") for step in (0, 1, 3))
    if not (
        _has_any(first, b"[{( \t") or ord("(") in second or ord("(") in fourth[first == ord("s")]
    ):
        return None
    matches = pc.match_substring_regex(texts, PRINTED).fill_null(False)
    return matches.to_numpy(zero_copy_only=False) if matches.true_count else None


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
    if (is_printed := _is_printed(texts)) is None:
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
    return pa.concat_arrays([lists, _split_plain(separator, texts.filter(~is_printed))]).take(
        places
    )


def _split_plain(separator: str, texts: pa.Array) -> pa.Array:
    if pc.min(pc.binary_length(texts)).as_py() == 0:
        texts = pc.if_else(pc.equal(texts, ""), None, texts)  # So that it gives no piece to clean.
    if separator == "space":
        lists = pc.utf8_split_whitespace(texts)
    else:
        # No cell holds a NUL, so splitting there leaves each one whole.
        lists = pc.split_pattern(texts, separator if separator in _MARKS else "\0")
    return _clean_lists(lists, separator)


@lru_cache(maxsize=65_536)
def _tags_of(piece: str | None, separator: str) -> list[str]:
    """A piece may still hold several tags, between line breaks or wide forms of the mark."""
    wide_marks = dict.fromkeys(map(ord, _MARKS.get(separator, "")[1:]), "\n")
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
    if _is_plainly_clean(flat):
        return pa.ListArray.from_arrays(edges, flat)
    spellings = pc.dictionary_encode(flat, null_encoding="encode")
    raw = spellings.dictionary.to_pylist()
    cleaned = [_tags_of(text, separator) for text in raw]
    if all([text] == tags for text, tags in zip(raw, cleaned, strict=True)):
        return pa.ListArray.from_arrays(edges, flat)
    each = pa.array(cleaned, TAG_LISTS).take(spellings.indices)
    return pa.ListArray.from_arrays(each.offsets.take(edges), each.values)


def _is_plainly_clean(tags: pa.Array) -> bool:
    """Whether all are ASCII words with single spaces between, which a look at the bytes shows."""
    data, starts = _bytes_of(tags)
    if tags.null_count or not len(data) or data.min() < ord(" ") or data.max() > ord("~"):
        return False
    if starts[-1] == len(data) or (starts[1:] == starts[:-1]).any() or _has_any(data, b"()[]{}"):
        return False
    spaces = np.flatnonzero(data == ord(" ")).astype(np.int32)
    if not len(spaces):
        return True
    edges = np.append(starts, np.int32(len(data)))
    after = np.searchsorted(edges, spaces, "right")
    is_at_an_end = (edges[after] == spaces + 1) | (edges[after - 1] == spaces)
    return not (is_at_an_end.any() or (np.diff(spaces) == 1).any())


def _has_any(data: np.ndarray, wanted: bytes) -> bool:
    return any(map(data.tobytes().__contains__, wanted))


def check_spaces(texts: Column, where: str) -> None:
    """Stop if cells that nothing else splits may be tags with spaces between them."""
    if find_separator(texts, where):
        return
    distinct = pc.unique(texts).drop_null()
    plain = distinct.filter(pc.invert(pc.match_substring_regex(distinct, PRINTED)))
    cells = {tag_key(_clean(line)) for text in plain.to_pylist() for line in text.splitlines()}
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
