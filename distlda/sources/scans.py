"""The first half of listing: tasks that each read a piece of a source and sort what they find.

The scan of a piece that has not changed is used again.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from distlda.engine.engine import Engine
from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.errors import DistldaError
from distlda.sources.pieces import Found, Piece
from distlda.sources.slices import Slice, write_slices
from distlda.storage import files
from distlda.storage.retry import retried

# Raise it when scans come to hold something else, so that none of the old ones is used.
SCAN_FORMAT = 2
SORTED_AT_ONCE = 131_072
# To sort by this keeps images that lie together in a shard together, so one request reads many.
PLACE = "place"


@dataclass
class Scan:
    """The sum of what readers have `Found`, with the tables stored as slices."""

    slices: dict[str, list[Slice]] = field(default_factory=lambda: defaultdict(list))  # by kind
    counts: Counter[str] = field(default_factory=Counter)
    remarks: list[str] = field(default_factory=list)
    marks: Counter[str] = field(default_factory=Counter)
    problems: list[str] = field(default_factory=list)

    def add_all_but_rows(self, more: "Scan | Found") -> None:
        self.counts.update(more.counts)
        self.remarks += more.remarks
        self.marks.update(more.marks)
        self.problems = self.problems or list(more.problems)


def fingerprint(*values: Any) -> str:
    """A file name that stands for these values, which JSON must be able to hold."""
    return xxhash.xxh3_128_hexdigest(json.dumps([SCAN_FORMAT, *values]).encode())


def read_record(url: str) -> Any:
    """What `files.write_json` left there. None if that is gone, since it can be worked out."""
    try:
        return json.loads(files.read(url))
    except (FileNotFoundError, ValueError):
        return None


def engine_that_sees(engine: Engine, url: str) -> Engine:
    """`engine`, or one that works in this process if the file is on this machine's own disk."""
    try:
        engine.check_visible(url, url)
    except DistldaError:
        return Engine(in_task=True)
    return engine


def scan(
    engine: Engine, pieces: Sequence[Piece], folder: str, by: str = "image", label: str = "Listing"
) -> Scan:
    """The rows of all pieces, in their order, as slices sorted by the column `by`.

    They are kept in `folder`, from which all else is deleted.
    """
    names = [
        files.new_name() if piece.version is None else fingerprint(folder, piece.url, piece.version)
        for piece in pieces
    ]
    stored = files.entries(folder)
    known = [name for name in names if f"{name}.json" in stored]
    scans = dict(zip(known, files.concurrently(lambda n: _load(folder, n), known), strict=True))
    todo = {
        name: piece
        for name, piece in zip(names, pieces, strict=True)
        if not (earlier := scans.get(name)) or not _files_of(earlier) <= stored.keys()
    }
    if todo:
        engine.expect(sum(piece.core_seconds for piece in todo.values()))
        engine = engine_that_sees(engine, next(iter(todo.values())).url)
    order = list(todo)
    calls = [partial(_scan_piece, p.url, p, f"{folder}/{name}", by) for name, p in todo.items()]
    # Ctrl-C must wait for a task on a thread, and the walk of a large folder can take minutes.
    is_here = len(calls) == 1 and not engine.has_cluster
    ended = [(0, calls[0]())] if is_here else engine.stream(map(task, calls))
    with progress(label, len(todo), "tasks") as advance:
        for position, done in ended:
            scans[order[position]] = done
            advance(1)
    whole = join_scans(filter(None, map(scans.get, names)))
    files.keep_only(folder, _files_of(whole) | {f"{name}.json" for name in names})
    return whole


def join_scans(scans: Iterable[Scan]) -> Scan:
    whole = Scan()
    for one in scans:
        whole.add_all_but_rows(one)
        for kind, slices in one.slices.items():
            whole.slices[kind] += slices
    whole.remarks = list(dict.fromkeys(whole.remarks))
    return whole


def _files_of(one: Scan) -> set[str]:
    return {files.base_name(each.url) for slices in one.slices.values() for each in slices}


def _load(folder: str, name: str) -> Scan | None:
    try:
        one = Scan(**read_record(f"{folder}/{name}.json"))
        one.slices = {kind: [Slice(*each) for each in some] for kind, some in one.slices.items()}
        return one
    except (TypeError, AttributeError):
        return None


@retried
def _scan_piece(url: str, piece: Piece, to: str, by: str) -> Scan:
    """Starts over if storage fails for a while. `url` names the piece in errors."""
    done = Scan()
    waiting: dict[str, list[pa.Table]] = defaultdict(list)

    def write(kind: str) -> None:
        table = pa.concat_tables(waiting.pop(kind))
        table = table.append_column("row", pa.arange(0, len(table)))
        if by == PLACE:
            start = pc.utf8_lpad(table["start"].cast(pa.string()), 16, "0")
            place = pc.binary_join_element_wise(table["url"], start, table["member"], "\0")
            table = table.append_column(PLACE, place)
        # A new name each time: Dask may run a task twice, and a folder may change in between.
        done.slices[kind] += write_slices(f"{to}.{files.new_name()}", table, by)

    for found in piece.read():
        done.add_all_but_rows(found)
        for kind, table in found.tables.items():
            for start in range(0, len(table), SORTED_AT_ONCE // 4):
                waiting[kind].append(table.slice(start, SORTED_AT_ONCE // 4))
                if sum(map(len, waiting[kind])) >= SORTED_AT_ONCE:
                    write(kind)
    for kind in list(waiting):
        write(kind)
    if piece.version is not None:
        files.write_json(f"{to}.json", vars(done))
    return done
