"""A large export as tasks, among which the client only passes references.

A result's parts are cut by name, and an export must be cut by folder, so the rows are dealt out
into shares. A very large folder is listed once, and is dealt out by the pages of its journal.
"""

import math
import os
import zlib
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

import pyarrow as pa

from distlda.engine.engine import Engine
from distlda.engine.progress import progress
from distlda.engine.tasks import constant, pick, task
from distlda.keywords.exporting.exported import Place, new_record_name, write_record
from distlda.keywords.exporting.folder_export import export_rows, listing_failure
from distlda.keywords.exporting.journal_page import (
    Listing,
    Page,
    cut_into_pages,
    hidden_names,
    list_folder,
    sweep,
)
from distlda.keywords.exporting.orders import Settings
from distlda.keywords.exporting.outcome import Outcome
from distlda.keywords.exporting.placing import MakeLocator, Row, placed_rows
from distlda.keywords.journal import JOURNAL, page_of
from distlda.sources.listing import batches
from distlda.storage import files
from distlda.storage.result_parts import ResultPart

# A folder with more images than this is shared among tasks.
LARGE_FOLDER = 25_000
SHARE_ROWS = 25_000
# The graph has a task for each pair of a dealer and a share.
MOST_DEALERS, MOST_SHARES = 16, 256
_SEEN = pa.dictionary(pa.int32(), pa.string())
_ROWS = pa.schema(
    [("root", _SEEN), ("folder", _SEEN), ("name", pa.string()), ("tags", pa.list_(pa.string()))]
)
_FILES = pa.schema([("folder", _SEEN), ("name", pa.string()), ("stamp", pa.string())])
# For each share, a table. Then what went wrong.
Dealt = tuple[pa.Table | Outcome, ...]


def export_as_tasks(
    engine: Engine,
    parts: Sequence[ResultPart],
    make_locator: MakeLocator,
    settings: Settings,
    run: int,
) -> Outcome:
    rows = sum(part.rows for part in parts)
    shares = min(MOST_SHARES, max(math.ceil(rows / SHARE_ROWS), min(2 * engine.slots, rows), 1))
    dealers = list(batches(parts, math.ceil(len(parts) / MOST_DEALERS)))
    placing = {"make_locator": make_locator, "settings": settings}
    least = LARGE_FOLDER // (2 * len(dealers))
    counting = (task(_count, parts=own, least=least, **placing) for own in dealers)
    counts: Counter[str] = Counter()
    for _, own_counts in engine.stream(counting if rows > LARGE_FOLDER else ()):
        counts.update(own_counts)
    large = sorted(folder for folder, count in counts.items() if count > LARGE_FOLDER)
    shared = constant(frozenset(large))
    dealt = engine.persist(
        *(task(_deal_rows, shared, parts=own, shares=shares, **placing) for own in dealers),
        *(
            task(
                _deal_files,
                folders=large[i::MOST_DEALERS],
                shares=shares,
                settings=settings,
                run=run,
            )
            for i in range(min(MOST_DEALERS, len(large)))
        ),
    )
    outcome = Outcome()
    for own in engine.compute(*(pick(one, shares) for one in dealt)):
        outcome += own
    tasks = (
        task(_export_share, *(pick(one, share) for one in dealt), settings=settings, run=run)
        for share in range(shares)
    )
    with progress("Exporting", shares, "shares") as advance:
        for _, own in engine.stream(tasks):
            outcome += own
            advance(1)
    return outcome


def _count(
    parts: Sequence[ResultPart], least: int, make_locator: MakeLocator, settings: Settings
) -> dict[str, int]:
    """How many images of these parts each folder has, where that is at least `least`."""
    counts = Counter(row.folder for row in placed_rows(parts, make_locator, settings, Outcome()))
    return {folder: count for folder, count in counts.items() if count >= least}


def _share_of(folder: str, name: str, is_large: bool, shares: int) -> int:
    return (zlib.crc32(folder.encode()) + (page_of(name) if is_large else 0)) % shares


def _tables(rows: Iterable[tuple[int, tuple]], schema: pa.Schema, shares: int) -> list[pa.Table]:
    """A table for each share. In batches, because a row costs far more in Python than in Arrow."""
    tables = [[schema.empty_table()] for _ in range(shares)]
    for batch in batches(rows, 65_536):
        by_share = defaultdict(list)
        for share, row in batch:
            by_share[share].append(row)
        for share, own in by_share.items():
            tables[share].append(pa.table(list(zip(*own, strict=True)), schema=schema))
    return list(map(pa.concat_tables, tables))


def _deal_rows(
    large: Collection[str],
    parts: Sequence[ResultPart],
    shares: int,
    make_locator: MakeLocator,
    settings: Settings,
) -> Dealt:
    outcome = Outcome()
    rows = (
        (_share_of(row.folder, row.name, row.folder in large, shares), row)
        for row in placed_rows(parts, make_locator, settings, outcome)
    )
    return (*_tables(rows, _ROWS, shares), outcome)


def _deal_files(folders: Sequence[str], shares: int, settings: Settings, run: int) -> Dealt:
    """A folder that cannot be prepared is left out. Its tasks then meet the trouble themselves."""

    def rows() -> Iterator[tuple[int, tuple]]:
        for folder in folders:
            with listing_failure(folder, 0, Outcome()):
                listing = list_folder(folder)
                if not settings.dry_run and (listing or settings.to):
                    _prepare(folder, listing, settings, run)
                yield from ((share, (folder, JOURNAL, "")) for share in range(shares))
                for name, stamp in listing.items():
                    # A name that is not UTF-8 is no listed image's, and Arrow cannot hold it.
                    if name.isascii() or not any("\ud800" <= c <= "\udfff" for c in name):
                        yield _share_of(folder, name, True, shares), (folder, name, stamp)

    return (*_tables(rows(), _FILES, shares), Outcome())


def _prepare(folder: str, listing: Listing, settings: Settings, run: int) -> None:
    sweep(folder, hidden_names(listing), settings.lease_timeout)
    if Page(folder).read().paged:
        return
    record = {settings.to or "": Place([], {folder: None})}
    write_record(f"{settings.records}/{new_record_name(run)}", record)
    if files.is_local(folder):
        os.makedirs(folder, exist_ok=True)
    cut_into_pages(folder, settings.lease_timeout)


def _rows_of(tables: Iterable[pa.Table], schema: pa.Schema) -> Iterator[tuple]:
    for table in tables:
        for batch in table.to_batches() if table.schema == schema else ():
            # Arrow turns a dictionary's values into Python's far more slowly than plain text.
            columns = (c.dictionary_decode() if c.type == _SEEN else c for c in batch.columns)
            yield from zip(*(column.to_pylist() for column in columns), strict=True)


def _export_share(*tables: pa.Table, settings: Settings, run: int) -> Outcome:
    listings: dict[str, dict[str, str]] = defaultdict(dict)
    for folder, name, stamp in _rows_of(tables, _FILES):
        listings[folder][name] = stamp
    return export_rows(map(Row._make, _rows_of(tables, _ROWS)), listings, settings, run)
