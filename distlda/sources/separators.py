"""Telling which mark separates the tags in a column's cells."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import chain

import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import UnclearTagsError
from distlda.sources.cell_bytes import Column, bytes_of, find_printed
from distlda.sources.tag_syntax import PRINTED

# Each mark, and the forms that it takes in Chinese, Japanese and Arabic text.
MARKS = {";": ";\uff1b\u061b", "|": "|\uff5c", ",": ",\uff0c\u3001\u060c\uff64"}
# A face among tags or at the end of one, such as ;) or ;d or :| or |_|, separates nothing.
_FACE = (
    r"(?:^|[,\s])(?:(?:>?;[-'^]?[()\[\]<>/*dpoqDPOQ3]+|[;|][_.\-o][;|]|[:;>=]-?\||<\|>_<\|>)"
    r"\s*(?:,\s*|$))+|;-?\)"
)


def count_separators(texts: Column) -> Counter[str]:
    """The number of cells for which each mark is the first of `;`, `|` and `,` that they have.

    The counts of a column's pieces add up to those of the whole.
    """
    counts: Counter[str] = Counter()
    for chunk in _chunks(texts):
        if (printed := find_printed(chunk)) is not None:
            chunk = chunk.filter(~printed)
        for mark in _marks_in(chunk):
            faceless = chunk if mark == "," else pc.replace_substring_regex(chunk, _FACE, ",")
            has_it = pc.match_substring_regex(faceless, f"[{MARKS[mark]}]")
            counts[mark] += has_it.true_count
            chunk = chunk.filter(pc.invert(has_it))
    return +counts


def choose_separator(counts: Mapping[str, int], where: str) -> str | None:
    """One holds for a whole column, so with `;` in use "Paris, France" is one tag."""
    used = [mark for mark in MARKS if counts.get(mark)]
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


def _marks_in(texts: pa.Array) -> list[str]:
    """One search through all the bytes is far quicker than one in each cell."""
    data = bytes_of(texts)[0].tobytes()
    # A search for one byte is far quicker than one for several.
    spelt = ((mark, form.encode()) for mark, forms in MARKS.items() for form in forms)
    return list(dict.fromkeys(mark for mark, form in spelt if form[0] in data and form in data))


def check_spaces(texts: Column, where: str, separator: str | None = None) -> None:
    """Stop if the cells may be tags with spaces between them. `separator` is what was found."""
    if separator in MARKS:
        _check_mark_is_no_accident(texts, separator, where)
        return
    distinct = pc.unique(texts).drop_null()
    plain = distinct.filter(pc.invert(pc.match_substring_regex(distinct, PRINTED)))
    cells = {
        " ".join(line.casefold().split())
        for text in plain.to_pylist()
        for line in text.splitlines()
    }
    words = [set(cell.split()) for cell in sorted(cells - {""})]
    uses = Counter(chain(*words))
    several = [own for own in words if len(own) > 1]
    shared = any(uses[word] > 1 for own in several for word in own)
    if shared or 2 * len(several) > len(words):
        example = min(cell for cell in cells if " " in cell)[:60]
        raise UnclearTagsError(
            f"In {where}, {example!r} may be one tag or several. Add --tag-separator space if "
            "spaces separate tags, or --tag-separator none if each cell is one tag."
        )


def _check_mark_is_no_accident(texts: Column, mark: str, where: str) -> None:
    """Stop if few cells have the mark, and most look like tags with spaces between them."""
    cells = [cell for cell in texts[:1000].to_pylist() if cell and not re.match(PRINTED, cell)]
    has_mark = re.compile(f"[{MARKS[mark]}\n]").search
    plain = [words for c in cells if not has_mark(c.strip()) and len(words := c.split()) > 1]
    # Names such as "golden retriever" are short, and are fewer than the words in them.
    are_long = 2 * sum(len(words) > 2 for words in plain) > len(cells)
    are_mixed = len(set(map(tuple, plain))) > len(set(chain(*plain)))
    if 2 * len(plain) > len(cells) and (are_long or are_mixed):
        example = " ".join(plain[0])[:60]
        raise UnclearTagsError(
            f"In {where}, few images have {mark!r} among their tags, and {example!r} "
            f"may be one tag or several. Add --tag-separator space or --tag-separator {mark!r}."
        )
