"""Everything that a store knows, in memory while one run adds to it."""

from collections.abc import Iterable
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.storage import index
from distlda.storage.compaction import Merge, plan_merges
from distlda.storage.segments import KEY, Receipt
from distlda.storage.store import FeatureStore
from distlda.storage.tables import read_parquet

PLACES = pa.schema([index.SCHEMA.field(name) for name in ("key", "segment", "row")])
FAILURES = pa.schema([("key", KEY), ("cause", pa.string()), ("permanent", pa.bool_())])


def look_up(keys: pa.ChunkedArray, table: pa.Table) -> pa.Table:
    """For each key, the first row of `table` that has it, or nulls."""
    return table.take(pc.index_in(keys, table["key"].combine_chunks()))


def is_found(table: pa.Table) -> np.ndarray:
    return table["key"].is_valid().to_numpy()


class Catalogue:
    def __init__(self, store: FeatureStore) -> None:
        self._store = store
        self._rows = {source: store.index(source).read() for source in store.sources}
        self._corrupt = {source: record["failures"] for source, record in store.sources.items()}
        self._sizes = dict(store.segments)
        self._places = [table.select(PLACES.names).cast(PLACES) for table in self._rows.values()]
        self._failures = [
            read_parquet(f"{store.url}/index/{name}.parquet")
            for name in self._corrupt.values()
            if name
        ]
        for receipt in store.receipts():
            self.add(receipt._replace(failures=[f for f in receipt.failures if f.permanent]))

    def add(self, receipt: Receipt) -> None:
        if receipt.keys:
            self._place(pa.array(receipt.keys, KEY), receipt.segment)
        if receipt.failures:
            self._failures.append(
                pa.table(list(zip(*receipt.failures, strict=True)), schema=FAILURES)
            )

    def places(self, keys: pa.ChunkedArray) -> pa.Table:
        return look_up(keys, _newest_first(self._places, PLACES))

    def has_committed(self, keys: pa.Array) -> bool:
        """Whether all were there before this run. Unlike `places`, it suits many small calls."""
        known, asked = self._committed_keys, _as_text(keys)
        return len(known) > 0 and np.array_equal(
            known.take(np.searchsorted(known, asked), mode="clip"), asked
        )

    @cached_property
    def _committed_keys(self) -> np.ndarray:
        committed = _newest_first(self._places[: len(self._store.sources)], PLACES)
        return np.sort(_as_text(committed["key"]))

    def failures(self, keys: pa.ChunkedArray) -> pa.Table:
        return look_up(keys, _newest_first(self._failures, FAILURES))

    def set_source(self, source: str, listing: pa.Table) -> None:
        """A source's rows become those of its `listing` that have features."""
        places = self.places(listing["key"])
        rows = listing.append_column("segment", places["segment"]).append_column(
            "row", places["row"]
        )
        self._rows.pop(source, None)
        self._rows[source] = rows.select(index.SCHEMA.names).filter(is_found(places))
        failures = self.failures(listing["key"].filter(~is_found(places)))
        corrupt = failures.filter(failures["permanent"])
        self._corrupt[source] = index.write_part(self._store.url, corrupt) if len(corrupt) else None

    def plan_merges(self) -> list[Merge]:
        keys = pa.concat_tables(rows.select(["key"]) for rows in self._rows.values())["key"]
        target_rows = index.rows_at_once(self._store.layout.row_bytes)
        return plan_merges(self.places(pc.unique(keys)), self._sizes, target_rows)

    def merged(self, merge: Merge, segment: str) -> None:
        self._place(merge.places["key"], segment)

    def commit(self) -> None:
        tables = {}
        for source, rows in self._rows.items():
            places = self.places(rows["key"])
            columns = [*rows.drop_columns(PLACES.names).columns, *places.columns]
            tables[source] = pa.table(columns, schema=index.SCHEMA)
        used = set().union(*(pc.unique(table["segment"]).to_pylist() for table in tables.values()))
        segments = {name: rows for name, rows in self._sizes.items() if name in used}
        spent = self._sizes.keys() - self._store.segments.keys()
        self._store.commit_sources(tables, self._corrupt, segments, spent)

    def _place(self, keys: pa.Array, segment: str) -> None:
        self._sizes[segment] = len(keys)
        rows = np.arange(len(keys), dtype=np.int32)
        self._places.append(pa.table([keys, pa.repeat(segment, len(keys)), rows], schema=PLACES))


def _as_text(keys: pa.Array) -> np.ndarray:
    return keys.to_numpy(zero_copy_only=False).astype(f"S{KEY.byte_width}")


def _newest_first(tables: Iterable[pa.Table], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *tables][::-1])
