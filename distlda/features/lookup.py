"""Turning one part of a listing into a part of a snapshot. These functions run on the workers."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.features.caching import cache_receipts, read_receipts
from distlda.features.gathering import is_drawn
from distlda.sources.listing import MISSING
from distlda.sources.parts import ListingPart
from distlda.storage.blocks import Layout
from distlda.storage.cache_index import ABSENT, CacheIndex, Shard, columns_of, entries_of
from distlda.storage.keys import key_words, short_name
from distlda.storage.snapshots import FAILURES, SCHEMA, Part, is_tagged
from distlda.storage.tables import read_parquet, write_by_checksum, write_parquet

MAX_FILE_BYTES = 1_000_000_000
_KNOWN = ["image", "key", "content", "segment", "row"]


class Finished(NamedTuple):
    part: Part
    new: int  # images that no accepted run had listed
    new_failed: int


class Pending(NamedTuple):
    """A part with images whose features the cache lacks under their place and version."""

    url: str  # of the listing's rows, with what is known of each
    todo: int
    todo_bytes: int
    example: str  # the URL of one of those images


@dataclass(frozen=True)
class Lookup:
    source: str
    cache: CacheIndex
    layout: Layout
    untagged_share: float
    retry_failed: bool
    failures_accepted: bool  # whether the earlier snapshot's run passed
    ruled: Sequence[str] = ()  # sorted: images that are asked for, even if untagged

    def origin(self, listed: ListingPart) -> str:
        share = 1.0 if listed.tagged == listed.rows else self.untagged_share
        ruled = self._ruled_near(listed) if share < 1 else ()
        return f"{listed.digest}:{share:g}" + (f":{short_name(*ruled)}" if ruled else "")

    def _ruled_near(self, listed: ListingPart) -> Sequence[str]:
        return self.ruled[
            bisect_left(self.ruled, listed.first) : bisect_right(self.ruled, listed.last)
        ]

    def look_up(self, listed: ListingPart, earlier: Sequence[Part]) -> Finished | Pending:
        """`earlier` are the last snapshot's parts that may share names with this one."""
        store, table = self.cache.store, listed.read().combine_chunks()
        empty = SCHEMA.empty_table().select(_KNOWN)
        known = pa.concat_tables([empty, *(part.read(store, _KNOWN) for part in earlier)])
        keys = key_words(table["key"])
        entries = entries_of(keys, _match(table, known, "key"))
        missing = entries["row"] == ABSENT
        entries[missing] = self.cache.find(keys[missing])

        failures = [FAILURES.empty_table(), *(part.read_failures(store) for part in earlier)]
        failed = pa.concat_tables(failures)
        accepted = failed if self.failures_accepted else failed.filter(pc.invert(failed["new"]))
        names = pa.chunked_array([*known["image"].chunks, *accepted["image"].chunks], pa.string())
        is_new = pc.invert(pc.is_in(table["image"], names.combine_chunks()))

        is_asked = is_tagged(table) | is_drawn(table, self.untagged_share)
        is_asked |= pc.is_in(table["image"], pa.array(self._ruled_near(listed), "utf8")).to_numpy()
        is_lacking = is_asked & (entries["row"] == ABSENT)
        cause = pc.if_else(is_lacking, self._known_causes(table, failed), None)
        is_todo = is_lacking & ~cause.is_valid().to_numpy()
        found = {"asked": is_asked, "new": is_new, "todo": is_todo, "cause": cause}
        found |= {"permanent": cause.is_valid(), **columns_of(entries)}
        table = pa.table(dict(zip(table.column_names, table.columns, strict=True)) | found)
        if not is_todo.any():
            return self._finish(listed, table)
        write_parquet(url := f"{store}/pending/{listed.digest}.parquet", table)
        todo = table.select(["size", "url"]).filter(is_todo)
        return Pending(url, len(todo), int(todo["size"].to_numpy().sum()), todo["url"][0].as_py())

    def complete(
        self, listed: ListingPart, pending: Pending, receipts: Sequence[str]
    ) -> tuple[Finished, Shard]:
        """`receipts` cover the part's `todo` rows, in order."""
        store, table = self.cache.store, read_parquet(pending.url)
        cached = cache_receipts(store, self.layout, read_receipts(store, self.layout, receipts))
        is_todo = table["todo"].to_numpy()
        entries = entries_of(key_words(table["key"]), table)
        cause, permanent = table["cause"].to_numpy().copy(), table["permanent"].to_numpy().copy()
        entries[is_todo], permanent[is_todo] = cached.entries, cached.permanent
        cause[is_todo] = [text or None for text in cached.causes.tolist()]
        found = {"cause": pa.array(cause, pa.string()), "permanent": permanent}
        columns = dict(zip(table.column_names, table.columns, strict=True))
        return self._finish(listed, pa.table(columns | found | columns_of(entries))), cached.shard

    def _known_causes(self, table: pa.Table, failed: pa.Table) -> pa.ChunkedArray:
        """Why each image would fail, as far as that is known without reading it."""
        corrupt = failed[:0] if self.retry_failed else failed.filter(failed["permanent"])
        cause = _match(table, corrupt, "key")["cause"]
        too_large = f"past the limit of {MAX_FILE_BYTES:,} bytes"
        cause = pc.if_else(pc.greater(table["size"], MAX_FILE_BYTES), too_large, cause)
        return pc.if_else(pc.equal(table["version"], MISSING), "no such file", cause)

    def _finish(self, listed: ListingPart, table: pa.Table) -> Finished:
        store, failed = self.cache.store, table.filter(table["cause"].is_valid())
        failures = failed.select(FAILURES.names).cast(FAILURES)
        part = replace(
            Part.write(store, table.select(SCHEMA.names).filter(table["row"].is_valid())),
            first=listed.first,
            last=listed.last,
            source=self.source,
            origin=self.origin(listed),
            asked=int(table["asked"].to_numpy().sum()),
            failures=write_by_checksum(f"{store}/index", failures) if len(failed) else None,
            failed=len(failed),
        )
        new = table["new"].to_numpy() & table["asked"].to_numpy()
        return Finished(part, int(new.sum()), int(np.sum(failed["new"].to_numpy())))


def _match(table: pa.Table, known: pa.Table, column: str) -> pa.Table:
    """For each row of `table`, the row of `known` with the same value, or nulls."""
    return known.take(pc.index_in(table[column], known[column].combine_chunks()))
