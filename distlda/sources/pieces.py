"""A piece is what one task reads of a source: a folder, a tar, a manifest or the like."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

IMAGES = "images"


class Found(NamedTuple):
    """What a piece's reader has come across since it last gave something."""

    tables: dict[str, pa.Table]  # by kind, such as IMAGES
    counts: Counter[str] = Counter()  # of what is no image
    remarks: Sequence[str] = ()  # a few texts for the client, which drops repeats
    marks: Counter[str] = Counter()  # how many texts have each separator of tags
    problems: Sequence[str] = ()  # why some tags cannot be read


class Piece(NamedTuple):
    url: str
    read: Callable[[], Iterable[Found]]  # must be picklable
    core_seconds: float
    # All that `read` depends on besides the URL, or None if the piece must be read on every run.
    version: Any = None
