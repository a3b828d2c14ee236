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
    terms: Sequence[Delayed],
    columns: int,
    label: str,
    add: Callable[..., Any] = add_plainly,
    total_bytes: int = 0,
) -> list[Delayed]:
    """Run the terms, which each give `columns` items, and return tasks for each column's total.

    The terms are dealt to the workers as `Engine.persist_dealt` deals them, one for each thread at
    a time. A worker adds its own to its running totals, so a lost worker costs only its own share.
    `add` must not change its arguments.
    """
    totals: dict[str | None, list[Delayed]] = {}
    done = 0
    with progress(label, len(terms), "partitions") as advance:
        while done < len(terms):
            # Asked each time, because workers come and go.
            seats = engine.seats(least_memory=int(total_bytes / TOTAL_SHARE))
            wave, dealt = terms[done : done + len(seats)], defaultdict(list)
            for worker, term in zip(seats, wave, strict=False):
                dealt[worker].append(term)
            links = {
                worker: _link(add, totals.get(worker), own, columns)
                for worker, own in dealt.items()
            }
            totals |= engine.persist_on(links)
            done += len(wave)
            advance(len(wave))
    # Two at a time, so that no task holds more than three copies of a column.
    return [tree_reduce(add, column, fan_in=2) for column in zip(*totals.values(), strict=True)]


def _link(
    add: Callable[..., Any], totals: list[Delayed] | None, terms: list[Delayed], columns: int
) -> list[Delayed]:
    if totals is None:
        return [task(_first, *terms, add=add, column=column) for column in range(columns)]
    return [task(_next, total, *terms, add=add, column=at) for at, total in enumerate(totals)]


def _first(*terms: Sequence[Any], add: Callable[..., Any], column: int) -> Any:
    return add(*(term[column] for term in terms)) if len(terms) > 1 else terms[0][column]


def _next(total: Any, *terms: Sequence[Any], add: Callable[..., Any], column: int) -> Any:
    return add(total, *(term[column] for term in terms))
