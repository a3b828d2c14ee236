"""Which parts of large tables have a value in common, found on the workers."""

import math
from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from distlda.engine.engine import Engine
from distlda.engine.tasks import pick, task

HASHES_PER_TASK = 2_000_000
# With so few candidates for a part, reading them all is quicker than finding the true ones.
FEW_CANDIDATES = 6

HashReader = Callable[[], np.ndarray]  # gives one part's uint64 hashes; must be picklable
Bounds = tuple[str, str]  # a part's lowest and highest name
_Hashes = tuple[np.ndarray, np.ndarray]  # hashes, and the number of the part that holds each


def overlapping(engine: Engine, readers: Sequence[HashReader], rows: int) -> list[list[int]]:
    """For each part, the other parts that hold one of its hashes. `rows` is their total size."""
    spans = max(1, math.ceil(rows / HASHES_PER_TASK))
    groups = np.array_split(np.arange(len(readers)), max(spans, min(engine.slots, 16)))
    split = [
        task(_split, readers={int(at): readers[at] for at in group}, spans=spans)
        for group in groups
        if len(group)
    ]
    others: list[set[int]] = [set() for _ in readers]
    if len(readers) > 1:
        tasks = (task(_pairs, *(pick(own, span) for own in split)) for span in range(spans))
        for pairs in engine.compute(*tasks):
            for one, other in pairs:
                others[one].add(other)
                others[other].add(one)
    return [sorted(own) for own in others]


def may_share_names(
    engine: Engine, bounds: Sequence[Bounds], readers: Sequence[HashReader], rows: int
) -> list[list[int]]:
    """For each part, a short list of other parts that includes all with one of its names.

    Where the parts follow the order of their names, `bounds` settle it and nothing is read.
    """
    others: dict[int, list[int]] = defaultdict(list)
    open_parts: list[int] = []
    for at in sorted(range(len(bounds)), key=lambda at: bounds[at]):
        open_parts = [other for other in open_parts if bounds[other][1] >= bounds[at][0]]
        if len(open_parts) > FEW_CANDIDATES:
            return overlapping(engine, readers, rows)
        for other in open_parts:
            others[at].append(other)
            others[other].append(at)
        open_parts.append(at)
    return [sorted(others[at]) for at in range(len(bounds))]


def _split(readers: dict[int, HashReader], spans: int) -> list[_Hashes]:
    each = [np.unique(read()) for read in readers.values()]
    hashes = np.concatenate(each)
    parts = np.repeat(np.array(list(readers), np.int32), list(map(len, each)))
    span = hashes % np.uint64(spans)
    order = np.argsort(span.astype(np.uint16), kind="stable")
    edges = np.searchsorted(span[order], np.arange(1, spans, dtype=np.uint64))
    return list(zip(np.split(hashes[order], edges), np.split(parts[order], edges), strict=True))


def _pairs(*pieces: _Hashes) -> list[list[int]]:
    hashes, parts = map(np.concatenate, zip(*pieces, strict=True))
    order = np.argsort(hashes)
    hashes, parts = hashes[order], parts[order].astype(np.int64)
    found = np.zeros(0, np.int64)
    # A hash that n parts hold stands n times in a row, so each distance up to n gives pairs.
    starts, distance = np.flatnonzero(hashes[1:] == hashes[:-1]), 1
    while len(starts):
        found = np.union1d(found, parts[starts] << 32 | parts[starts + distance])
        distance += 1
        starts = starts[starts + distance < len(hashes)]
        starts = starts[hashes[starts + distance] == hashes[starts]]
    return np.column_stack([found >> 32, found & 0xFFFFFFFF]).tolist()
