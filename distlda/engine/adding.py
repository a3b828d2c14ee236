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
