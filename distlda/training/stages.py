"""Fitting a large set in stages of ever more images, until more of them add nothing.

A stage is one pass. Its sums leave out the held-out images, which judge it and are added last.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from distlda.engine.adding import add_plainly, add_up
from distlda.engine.checkpoints import Checkpoints, Groups
from distlda.engine.engine import Engine
from distlda.engine.tasks import pick, task, tree_reduce
from distlda.methods.data import Size, join_rows
from distlda.training.data import TrainingSet
from distlda.training.sample import HeldOut, may_fit, select_images, select_share

FIRST_STAGE_IMAGES = 50_000
GROWTH = 8
# If growth gains less held-out accuracy than this, all further growth gains about a seventh of it.
LEAST_GAIN = 0.002
# A stage takes a rarer tag's examples as if it were on one image in this many.
RARE_ONE_IN = 2000


def has_stages(size: Size) -> bool:
    return size.images >= 2 * FIRST_STAGE_IMAGES


class Stages:
    """The shares of the images that are still to be fitted. A killed run goes on from its last."""

    def __init__(self, size: Size, all_images: bool, saved: Checkpoints) -> None:
        self._saved, self.shares, images = saved, [1.0], FIRST_STAGE_IMAGES
        while 2 * images <= size.images and not all_images:
            self.shares.insert(-1, images / size.images)
            images *= GROWTH

    @property
    def accuracy(self) -> list[float]:
        """That of each stage after which training went on."""
        return self._saved.state.get("stage_accuracy", [])

    @property
    def remaining(self) -> list[float]:
        return self.shares[len(self.accuracy) :]

    @property
    def latest(self) -> Groups:
        return self._saved.load(self._saved.state["stage_model"])

    def go_on(self, accuracy: float, model: Groups) -> bool:
        """Whether another stage follows the one that gave this. If so, `model` is the `latest`."""
        if len(self.remaining) == 1 or (
            self.accuracy and accuracy < self.accuracy[-1] + LEAST_GAIN
        ):
            return False
        name = self._saved.save(model)
        self._saved.commit(stage_accuracy=[*self.accuracy, accuracy], stage_model=name)
        return True

    def report(self, accuracy: float, images: int) -> dict[str, Any]:
        """Given the last stage's figures."""
        stopped = {"stopped_at_images": images} if len(self.remaining) > 1 else {}
        return {"accuracy_by_stage": [*self.accuracy, accuracy], **stopped} if self.accuracy else {}


def stage_partitions(
    data: TrainingSet, share: float, partition_rows: Callable[[Size], int]
) -> list[Delayed]:
    size = data.size
    if share == 1:
        return data.partitions(partition_rows(size))
    selection = select_share(size, share, share * size.images / max(RARE_ONE_IN, size.tags))
    return data.partitions(partition_rows(size.scaled(selection.share)), selection)


class Pass(NamedTuple):
    statistics: Callable[..., list[Any]]  # of the `inputs` and some rows
    inputs: tuple[Delayed, ...]
    columns: int  # how many sums `statistics` gives
    partition_rows: Callable[[Size], int]
    add: Callable[..., Any] = add_plainly
    total_bytes: int = 0


class Summed(NamedTuple):
    sums: list[Delayed]
    images: int  # those left out included
    # The identities of held-out images' near-duplicates outside the sample, and their number.
    duplicates: Delayed
    duplicate_count: int
    # Holding these keeps each worker's total. Losing `sums` then costs one worker's share, not all.
    by_worker: list[Delayed]


def sum_unseeing(
    engine: Engine, data: TrainingSet, held: Delayed, how: Pass, share: float
) -> Summed:
    """One pass over a stage's images, without the held-out ones and their near-duplicates."""
    partitions = stage_partitions(data, share, how.partition_rows)
    term, add = partial(_term, statistics=how.statistics), partial(_add, add=how.add)
    adding = (how.columns + 1, "Fitting", add, how.total_bytes)
    by_worker = add_up(engine, term, [held, *how.inputs], partitions, *adding)
    *sums, noted = engine.persist(*by_worker[:-1], task(_join_notes, by_worker[-1]))
    images, count = engine.compute(pick(noted, 0), task(len, pick(noted, 1)))
    return Summed(sums, images, pick(noted, 1), count, by_worker)


def add_held_out(
    engine: Engine, data: TrainingSet, held: Delayed, how: Pass, summed: Summed
) -> list[Delayed]:
    """The sums of all the stage's images."""
    groups = [pick(held, 0)]
    if count := summed.duplicate_count:
        most_rows = how.partition_rows(data.size)
        pieces = data.partitions(most_rows, select_images(summed.duplicates, count / data.images))
        # Few are left of each partition, and a term's size does not depend on its rows.
        step = min(len(pieces), -(-count // most_rows))
        groups += [tree_reduce(join_rows, pieces[first::step]) for first in range(step)]
    adding = (how.columns, "Held-out images", how.add, how.total_bytes)
    rest = add_up(engine, how.statistics, how.inputs, groups, *adding)
    return engine.persist(*(task(how.add, *two) for two in zip(summed.sums, rest, strict=True)))


def _term(held: HeldOut, *arguments: Any, statistics: Callable[..., list[Any]]) -> list[Any]:
    """The sums, and a list of one note: the number of rows, and the near-duplicates among them."""
    *inputs, rows = arguments
    allowed = may_fit(rows, held)
    duplicates = np.setdiff1d(rows.identity[~allowed], held.rows.identity)
    return [*statistics(*inputs, rows.take(allowed)), [(len(allowed), duplicates)]]


def _add(*terms: Any, add: Callable[..., Any]) -> Any:
    return add_plainly(*terms) if isinstance(terms[0], list) else add(*terms)


def _join_notes(notes: list[tuple[int, np.ndarray]]) -> tuple[int, np.ndarray]:
    counts, duplicates = zip(*notes, strict=True)
    return sum(counts), np.concatenate(duplicates)
