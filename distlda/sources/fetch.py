"""Reading images' bytes ahead of the encoder, so that latency does not idle a core."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import groupby

import pyarrow.parquet as pq

from distlda.sources.listing import Entry
from distlda.storage import files
from distlda.storage.retry import retried

READ_AHEAD = 8
READ_AHEAD_BYTES = 256 * 2**20
# Neighbours in a tar are read in one request, as long as little lies between them.
SPAN_BYTES = 4 * 2**20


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
    if first.url.endswith(".parquet"):
        return _read_cells(first.url, first.member.rpartition(".")[2], [e.start for e in group])
    span = files.read(first.url, first.start, last.start + max(last.size, 1))
    return [span[e.start - first.start : e.start - first.start + e.size] for e in group]


@retried
def _read_cells(url: str, column: str, rows: list[int]) -> list[bytes]:
    cells = []
    with files.reading(url) as stream:
        file = pq.ParquetFile(stream)
        start = 0
        for number in range(file.num_row_groups):
            stop = start + file.metadata.row_group(number).num_rows
            if inside := [row - start for row in rows if start <= row < stop]:
                cells += file.read_row_group(number, [column])[0].take(inside).to_pylist()
            start = stop
    return [cell or b"" for cell in cells]
