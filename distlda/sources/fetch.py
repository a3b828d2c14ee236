"""Reading images' bytes ahead of the encoder, so that latency does not idle a core."""

from bisect import bisect_left
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby
from typing import Any

import pyarrow.parquet as pq

from distlda.sources.listing import Entry
from distlda.sources.parquet_files import PARQUET_SUFFIXES, open_parquet
from distlda.storage import files
from distlda.storage.retry import retried

READ_AHEAD = 8
READ_AHEAD_BYTES = 256 * 2**20
# Neighbours in a tar are read in one request, as long as little lies between them.
SPAN_BYTES = 4 * 2**20
CELLS_AT_ONCE = 64


def fetch(entries: Sequence[Entry]) -> Iterator[bytes | Exception]:
    """Each entry's bytes in order, or the error that reading them raised."""
    pool = ThreadPoolExecutor(READ_AHEAD)
    waiting: deque[tuple[list[Entry], Future[list[bytes]]]] = deque()

    def oldest() -> Sequence[bytes | Exception]:
        group, future = waiting.popleft()
        try:
            return future.result()
        except Exception as error:
            return [error] * len(group)

    try:
        for group in _requests(entries):
            waiting.append((group, pool.submit(_read, group)))
            while len(waiting) > READ_AHEAD or (
                sum(entry.size for group, _ in waiting for entry in group) > READ_AHEAD_BYTES
            ):
                yield from oldest()
        while waiting:
            yield from oldest()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _requests(entries: Sequence[Entry]) -> Iterator[list[Entry]]:
    for _, neighbours in groupby(entries, lambda entry: entry.url):
        group: list[Entry] = []
        for entry in neighbours:
            if group and not group[-1].start < entry.start < group[0].start + SPAN_BYTES:
                yield group
                group = []
            group.append(entry)
        yield group


def _read(group: list[Entry]) -> list[bytes]:
    first, last = group[0], group[-1]
    if not first.member:
        return [files.read(first.url)]
    if files.suffix_of(first.url) in PARQUET_SUFFIXES:
        return _read_cells(first.url, first.member.rpartition(".")[2], [e.start for e in group])
    span = files.read(first.url, first.start, last.start + max(last.size, 1))
    return [span[e.start - first.start : e.start - first.start + e.size] for e in group]


@retried
def _read_cells(url: str, column: str, rows: list[int]) -> list[bytes]:
    """`rows` are in rising order. A cell is bytes, or Hugging Face's pair of bytes and a path."""
    with open_parquet(url) as file:
        # An entry holds only what follows the last dot of a column's name.
        column = next(name for name in file.schema_arrow.names if name.split(".")[-1] == column)
        cells = list(_cells(file, column, rows))
    return [(cell["bytes"] if isinstance(cell, dict) else cell) or b"" for cell in cells]


def _cells(file: pq.ParquetFile, column: str, rows: list[int]) -> Iterator[Any]:
    start = 0
    for group in range(file.num_row_groups):
        stop = start + file.metadata.row_group(group).num_rows
        if bisect_left(rows, start) < bisect_left(rows, stop):
            # A row group can be a whole file of photos, so only a few are held at once.
            for batch in file.iter_batches(CELLS_AT_ONCE, [group], [column], use_threads=False):
                inside = rows[bisect_left(rows, start) : bisect_left(rows, start + len(batch))]
                yield from (batch[0][row - start].as_py() for row in inside)
                if (start := start + len(batch)) > rows[-1]:
                    return
        start = stop
