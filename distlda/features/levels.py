"""Adding entries to the cache's index. Levels of like size are merged, so there are only a few."""

import math
from collections.abc import Sequence

import numpy as np

from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.storage import cache_index
from distlda.storage.cache_index import CacheIndex, Level, Shard, read_shard, shard_of, write_shard

MOST_MERGED_AT_ONCE = 32
SHARDS_PER_TASK = 16


def with_shards(engine: Engine, cache: CacheIndex, shards: Sequence[Shard]) -> list[Level]:
    """The levels of `cache`, with the entries of `shards` added. Each may hold any keys."""
    fresh: list[Level] = [(shard,) for shard in shards if shard.entries]
    while len(fresh) > MOST_MERGED_AT_ONCE:
        starts = range(0, len(fresh), MOST_MERGED_AT_ONCE)
        fresh = _merge(engine, cache.store, [fresh[i : i + MOST_MERGED_AT_ONCE] for i in starts])
    kept = sorted(cache.levels, key=_size, reverse=True)
    if not fresh:
        return kept
    while kept and _size(kept[-1]) <= max(cache_index.SHARD_ENTRIES, 2 * sum(map(_size, fresh))):
        fresh.append(kept.pop())
    if len(fresh) == 1 and _size(fresh[0]) <= cache_index.SHARD_ENTRIES:
        return kept + fresh
    return kept + _merge(engine, cache.store, [fresh])


def _size(level: Level) -> int:
    return sum(shard.entries for shard in level)


def _merge(engine: Engine, store: str, groups: Sequence[Sequence[Level]]) -> list[Level]:
    """One level for each group."""
    spans = []
    for number, group in enumerate(groups):
        needed = sum(map(_size, group)) / cache_index.SHARD_ENTRIES
        shards = 2 ** max(0, math.ceil(math.log2(needed)))
        for first in range(0, shards, SHARDS_PER_TASK):
            span = range(first, min(shards, first + SHARDS_PER_TASK))
            inputs = [shard.name for level in group for shard in _covering(level, span, shards)]
            spans.append(
                (number, task(_write, store=store, inputs=inputs, span=span, shards=shards))
            )
    written = dict(engine.stream(one for _, one in spans))
    merged: list[list[Shard]] = [[] for _ in groups]
    for position, (number, _) in enumerate(spans):
        merged[number] += written[position]
    return list(map(tuple, merged))


def _covering(level: Level, span: range, shards: int) -> Level:
    """The level's shards that hold the keys of `span`, which counts in a level of `shards`."""
    return level[span.start * len(level) // shards : math.ceil(span.stop * len(level) / shards)]


def _write(store: str, inputs: list[str], span: range, shards: int) -> list[Shard]:
    pieces: list[list[np.ndarray]] = [[] for _ in span]
    for name in inputs:
        entries = read_shard(store, name)
        edges = np.searchsorted(shard_of(entries["key"], shards), [*span, span.stop])
        for own, first, stop in zip(pieces, edges, edges[1:], strict=False):
            own.append(entries[first:stop].copy())
    return [write_shard(store, np.concatenate(own)) for own in pieces]
