"""The second half of listing: tasks that each turn one range of the scanned rows into parts."""

from collections import Counter
from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.engine.engine import Engine
from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.sources.listing import SCHEMA
from distlda.sources.parts import ListingPart, keep_parts, write_part
from distlda.sources.reading import Reading
from distlda.sources.slices import Range, Slice, read_range, split_into_ranges, touching
from distlda.storage import cuts

EXCLUDED = "excluded"
CORE_SECONDS_PER_ROW = 6e-6
CORE_SECONDS_PER_LOOKUP = 3e-5


class Merging(NamedTuple):
    reading: Reading
    # Whether a listing of one part has the order of the source, and not that of the names.
    keep_order: bool = True
    # Gives rows their tags, if the scans could not. Must be picklable.
    split: Callable[[pa.Table], pa.Table] | None = None
    # Fills in the versions of rows that have none yet. Must be picklable.
    look_up: Callable[[pa.Table], pa.Table] | None = None


def merge(
    engine: Engine, slices: Sequence[Slice], how: Merging, folder: str
) -> tuple[list[ListingPart], Counter[str]]:
    """The parts, and a count of the images excluded. All else in `folder` is deleted."""
    ranges = split_into_ranges(slices) if slices else []
    each = CORE_SECONDS_PER_ROW + CORE_SECONDS_PER_LOOKUP * bool(how.look_up)
    engine.expect(each * sum(one.rows for one in slices))
    if how.look_up and slices:
        # A worker that cannot see the files would report them all as missing.
        for url in {slices[0].first, slices[-1].last}:
            engine.check_visible(url, url)
    tasks = (
        task(_merge_range, slices=touching(slices, names), names=names, how=how, folder=folder)
        for names in ranges
    )
    made: list[list[ListingPart]] = [[] for _ in ranges]
    excluded = 0
    with progress("Sorting", len(ranges), "ranges") as advance:
        for position, (some, left_out) in engine.stream(tasks):
            made[position] = some
            excluded += left_out
            advance(1)
    parts = [part for some in made for part in some]
    keep_parts(folder, parts)
    return parts, +Counter({EXCLUDED: excluded})


def _merge_range(
    slices: list[Slice], names: Range, how: Merging, folder: str
) -> tuple[list[ListingPart], int]:
    if not slices:
        return [], 0
    by, numbers = slices[0].by, {url: at for at, url in enumerate(s.url for s in slices)}
    table = pa.concat_tables(
        rows.append_column("scan", pa.repeat(numbers[one.url], len(rows)))
        for one, rows in zip(slices, read_range(slices, names), strict=True)
    )
    table = join_repeats((how.split(table) if how.split else table).sort_by(by), by)
    found = len(table)
    if how.reading.include or how.reading.exclude:
        is_wanted = map(how.reading.name_filter(), table["image"].to_pylist())
        table = table.filter(pa.array(is_wanted, pa.bool_()))
    if len(table) == 0:
        return [], found
    ends = cuts.cut_points(table[by])
    if how.keep_order and names == Range(None, None) and len(ends) == 1:
        table = table.sort_by([("scan", "ascending"), ("row", "ascending")])
    if how.look_up:
        table = how.look_up(table)
    table = table.select(SCHEMA.names)
    parts = [write_part(folder, table[start:end]) for start, end in pairwise([0, *ends])]
    return parts, found - len(table)


def join_repeats(table: pa.Table, by: str) -> pa.Table:
    """The first of each run of rows with equal `by`, with the tags of them all, each once."""
    if len(table) == 0:
        return table
    is_first = np.ones(len(table), bool)
    is_first[1:] = pc.not_equal(table[by][1:], table[by][:-1]).to_numpy()
    tags = table["tags"].combine_chunks()
    flat = pc.list_flatten(tags)
    if not is_first.all():
        table = table.filter(is_first)
    owners = (is_first.cumsum() - 1)[pc.list_parent_indices(tags).to_numpy()]
    spellings = flat.dictionary_encode().indices.to_numpy()
    kept = np.sort(np.unique(owners << 32 | spellings, return_index=True)[1])
    starts = np.searchsorted(owners[kept], np.arange(len(table) + 1))
    joined = pa.ListArray.from_arrays(starts, flat.take(kept))
    return table.set_column(table.column_names.index("tags"), "tags", joined)
