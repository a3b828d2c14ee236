"""Sorting more rows than fit in memory: sorted slices in files, read back by range of names."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from distlda.errors import DistldaError
from distlda.storage import cuts, files

SLICE_ROWS = 4096
# A range has between this many rows and twice as many.
RANGE_ROWS = 65_536
_WRITING = pa.ipc.IpcWriteOptions(compression="lz4", use_threads=False)
_READING = pa.ipc.IpcReadOptions(use_threads=False)


class Slice(NamedTuple):
    """A few thousand rows, sorted by the column `by`, in a stretch of a file."""

    url: str
    start: int
    end: int
    checksum: int
    rows: int
    by: str
    first: str
    last: str
    landmark: str  # the name with the lowest hash, where a cut is most likely to stay
    landmark_hash: int


class Range(NamedTuple):
    """The names after `low`, up to and including `high`. None leaves that side open."""

    low: str | None
    high: str | None

    def touches(self, first: str, last: str) -> bool:
        return (self.low is None or last > self.low) and (self.high is None or first <= self.high)


class WorkingFileError(DistldaError):
    """A file that listing keeps in the store cannot be read. The next run makes it again."""


def discard(url: str) -> WorkingFileError:
    """Delete a working file that cannot be read. Gives the error to raise."""
    files.remove_file(url)
    return WorkingFileError(
        f"The working file {url} was missing or damaged. Run the same command again to remake it."
    )


def write_slices(url: str, table: pa.Table, by: str) -> list[Slice]:
    """Sort `table` and write it as one file. Rows with equal names keep their order."""
    table = table.sort_by(by).combine_chunks()
    hashes = cuts.hash_names(table[by])
    stream, slices = pa.BufferOutputStream(), []
    for at in range(0, len(table), SLICE_ROWS):
        rows, one = table.slice(at, SLICE_ROWS), pa.BufferOutputStream()
        with pa.ipc.new_stream(one, table.schema, options=_WRITING) as writer:
            writer.write(rows)
        data, start = one.getvalue(), stream.tell()
        stream.write(data)
        lowest = int(hashes[at : at + SLICE_ROWS].argmin())
        first, last, landmark = (rows[by][row].as_py() for row in (0, -1, lowest))
        place = (url, start, stream.tell(), xxhash.xxh3_64_intdigest(data))
        slices.append(Slice(*place, len(rows), by, first, last, landmark, int(hashes[at + lowest])))
    if slices:
        files.write(url, stream.getvalue().to_pybytes())
    return slices


def read_slice(one: Slice) -> pa.Table:
    try:
        data = files.read(one.url, one.start, one.end)
    except FileNotFoundError:
        raise discard(one.url) from None
    if xxhash.xxh3_64_intdigest(data) != one.checksum:
        raise discard(one.url)
    return pa.ipc.open_stream(data, options=_READING).read_all()


def touching(slices: Iterable[Slice], names: Range) -> list[Slice]:
    return [one for one in slices if names.touches(one.first, one.last)]


def read_range(slices: Sequence[Slice], names: Range) -> Iterator[pa.Table]:
    """For each slice in turn, those of its rows that lie in the range."""

    def read(one: Slice) -> pa.Table:
        table = read_slice(one)
        if names.low is not None and one.first <= names.low:
            table = table.filter(pc.greater(table[one.by], names.low))
        if names.high is not None and one.last > names.high:
            table = table.filter(pc.less_equal(table[one.by], names.high))
        return table

    for at in range(0, len(slices), files.CONCURRENT_REQUESTS):
        some = slices[at : at + files.CONCURRENT_REQUESTS]
        yield from (
            map(read, some) if files.is_local(some[0].url) else files.concurrently(read, some)
        )


def split_into_ranges(slices: Iterable[Slice]) -> list[Range]:
    """Ranges of about equal size that cover every name.

    As in `cuts.cut_points`, each ends at the lowest hash within reach, so that a small change to
    the rows moves few of the ends.
    """
    waiting = sorted(slices, key=lambda one: one.landmark)
    ends: list[str] = []
    start, left = 0, sum(one.rows for one in waiting)
    while left > 2 * RANGE_ROWS:
        rows, candidates = 0, []
        for at in range(start, len(waiting)):
            rows += waiting[at].rows
            if rows >= RANGE_ROWS:
                candidates.append((waiting[at].landmark_hash, at, rows))
            if rows >= 2 * RANGE_ROWS:
                break
        _, at, rows = min(candidates)
        ends.append(waiting[at].landmark)
        start, left = at + 1, left - rows
    distinct = list(dict.fromkeys(ends))
    return list(map(Range, [None, *distinct], [*distinct, None]))
