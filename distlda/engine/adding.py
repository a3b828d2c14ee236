"""Adding large sums where they are made, so that each crosses the network once for each worker."""

import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from dask.delayed import Delayed

from distlda.engine.engine import Engine
from distlda.engine.progress import progress
from distlda.engine.tasks import task, tree_reduce

# A worker keeps a running total of its own only if that takes less of its memory than this.
TOTAL_SHARE = 0.5


def add_plainly(*terms: Any) -> Any:
    return reduce(operator.add, terms)


def add_up(
    engine: Engine,
    term: Callable[..., Any],
    shared: Sequence[Delayed],
    partitions: Sequence[Delayed],
    columns: int,
    label: str,
    add: Callable[..., Any] = add_plainly,
    total_bytes: int = 0,
) -> list[Delayed]:
    """Tasks for each column's total, where `term(*shared, partition)` gives `columns` items.

    The partitions are dealt to the workers as `Engine.persist_dealt` deals them, one for each
    thread at a time. A worker adds its own to its running totals, so a lost worker costs only its
    own share. `add` must not change its arguments.
    """
    totals: dict[str | None, list[Delayed]] = {}
    # Between two waves no task needs `shared`, and Dask would then drop all its copies but one.
    # Under a key of the worker's own, a copy stays.
    copies: dict[str | None, list[Delayed]] = {}
    done = 0
    with progress(label, len(partitions), "partitions") as advance:
        while done < len(partitions):
            # Asked each time, because workers come and go.
            seats = engine.seats(least_memory=int(total_bytes / TOTAL_SHARE))
            wave, dealt = partitions[done : done + len(seats)], defaultdict(list)
            if new := set(seats[: len(wave)]) - copies.keys():
                copies |= engine.persist_on({at: [task(_as_tuple, *shared)] for at in new})
            for worker, partition in zip(seats, wave, strict=False):
                dealt[worker].append(task(_term, *copies[worker], partition, term=term))
            links = {
                worker: _link(add, totals.get(worker), own, columns)
                for worker, own in dealt.items()
            }
            totals |= engine.persist_on(links)
            done += len(wave)
            advance(len(wave))
    # Two at a time, so that no task holds more than three copies of a column.
    return [tree_reduce(add, column, fan_in=2) for column in zip(*totals.values(), strict=True)]


def _as_tuple(*shared: Any) -> tuple[Any, ...]:
    return shared


def _term(shared: tuple[Any, ...], partition: Any, term: Callable[..., Any]) -> Any:
    return term(*shared, partition)


def _link(
    add: Callable[..., Any], totals: list[Delayed] | None, terms: list[Delayed], columns: int
) -> list[Delayed]:
    """Each column waits for the one before. An idle worker would steal a task that is ready and
    waiting, and its terms with it.
    """
    links: list[Delayed] = []
    for column in range(columns):
        earlier = [] if totals is None else [totals[column]]
        options = {"add": add, "column": column, "totals": len(earlier), "terms": len(terms)}
        links.append(task(_next, *earlier, *terms, *links[-1:], **options))
    return links


def _next(*inputs: Any, add: Callable[..., Any], column: int, totals: int, terms: int) -> Any:
    items = [*inputs[:totals], *(term[column] for term in inputs[totals : totals + terms])]
    return add(*items) if len(items) > 1 else items[0]
