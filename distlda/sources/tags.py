"""Tags as people type them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any

from distlda.errors import DistldaError

MAX_TAGS = 20_000


def tag_key(tag: str) -> str:
    """Spellings with the same key are one tag."""
    return unicodedata.normalize("NFC", tag.casefold())


@lru_cache(maxsize=65_536)
def _clean(tag: str) -> str:
    return unicodedata.normalize("NFC", " ".join(tag.replace("\0", "").split()))


def split_cells(cells: Sequence[Any]) -> list[list[str]]:
    """The tags in each cell of one column. A cell is text, a list, a number or None.

    One separator holds for the whole column, so with `;` in use "Paris, France" is one tag.
    """
    texts = [cell for cell in cells if isinstance(cell, str)]
    separator = next((s for s in ";|," if any(s in text for text in texts)), ";")
    split = re.compile(f"[{separator}\r\n]").split

    def tags_of(cell: Any) -> list[str]:
        if isinstance(cell, str):
            cell = split(cell)
        elif not isinstance(cell, list | tuple | set):
            cell = [cell]
        return [tag for item in cell if item is not None and (tag := _clean(str(item)))]

    return [tags_of(cell) for cell in cells]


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


def add_counts(*counts: Iterable[str] | Mapping[str, int]) -> Counter[str]:
    total: Counter[str] = Counter()
    for more in counts:
        total.update(more)
    return total
