"""Building task graphs, which one process and a cluster run alike."""

import uuid
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
from dask.delayed import Delayed

FAN_IN = 8


def task(function: Callable[..., Any], /, *inputs: Delayed, **constants: Any) -> Delayed:
    """A lazy call. Other tasks go by position, and plain values by keyword.

    `dask.delayed` alone would search, and rebuild, every list and dataclass among the constants.
    """
    name = getattr(function, "__name__", "task").strip("_")
    call = dask.delayed(partial(function, **constants), name=name, traverse=False)
    return call(*inputs, dask_key_name=f"{name}-{uuid.uuid4().hex}")


def constant(value: Any) -> Delayed:
    """A value that many tasks use, and that should travel once."""
    return task(_identity, value=value)


def pick(whole: Delayed, index: int | str) -> Delayed:
    """One item of a task's result."""
    return task(_item, whole, index=index)


def _item(whole: Any, index: int | str) -> Any:
    return whole[index]


def _identity(value: Any) -> Any:
    return value


def add_arrays(*terms: Sequence[Any]) -> list[Any]:
    """Adds lists of arrays, item by item."""
    return [sum(items) for items in zip(*terms, strict=True)]


def tree_reduce(
    combine: Callable[..., Any], terms: Sequence[Delayed], fan_in: int = FAN_IN
) -> Delayed:
    """Combine neighbours, in a fixed order. `combine` must not change its arguments."""
    while len(terms) > 1:
        batches = [terms[i : i + fan_in] for i in range(0, len(terms), fan_in)]
        terms = [task(combine, *batch) if len(batch) > 1 else batch[0] for batch in batches]
    return terms[0]
