"""Fitting a method that does not iterate: in one task, or by one pass that adds up statistics."""

from typing import Any

import numpy as np
from dask.delayed import Delayed

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.engine.tasks import add_arrays, task, tree_reduce
from distlda.methods.data import Examples, Rows, Size, join_rows
from distlda.methods.interface import DirectMethod
from distlda.storage.arrays import Arrays
from distlda.training.data import TrainingSet
from distlda.training.fitted import Fitted, held_out_scores
from distlda.training.sample import Sample, hold_out, may_fit
from distlda.training.search import choose_settings

PARTITION_BYTES = 128 * 2**20


def fit_directly(
    engine: Engine,
    method: DirectMethod,
    data: TrainingSet,
    sample: Delayed,
    given: Any,
    saved: Checkpoints,
) -> Fitted:
    choice = choose_settings(engine, method, data.size, sample, given, saved)
    settings, size = choice.settings, data.size
    options = {"method": method, "size": size, "settings": settings}
    if method.is_direct(size, settings) and not data.is_sampled:
        return Fitted({method.GROUP: task(_solve, sample, **options)}, settings, choice.held_out)

    if "fitted" not in saved.state:
        partitions = data.partitions(
            size.even_rows(PARTITION_BYTES // size.row_bytes, engine.slots)
        )
        if method.is_direct(size, settings):
            rows = tree_reduce(join_rows, partitions)
            model = task(_solve, sample, rows, **options)
            unseeing = task(_solve_without_first_fold, sample, rows, **options)
        else:
            model, unseeing = _fit_by_sums(engine, method, size, partitions, sample, settings)
        held_out = task(_score_first_fold, sample, unseeing, method=method, settings=settings)
        saved.commit(fitted=saved.save({"model": model, "held_out": held_out}))
    groups = saved.load(saved.state["fitted"])
    return Fitted({method.GROUP: groups["model"]}, settings, groups["held_out"])


def _fit_by_sums(
    engine: Engine,
    method: DirectMethod,
    size: Size,
    partitions: list[Delayed],
    sample: Delayed,
    settings: Any,
) -> tuple[Delayed, Delayed]:
    """The model, and one that has not seen the first fold. One pass gives both."""
    start, held = engine.persist(
        task(_start, sample, method=method, size=size, settings=settings), task(hold_out, sample)
    )

    def statistics(rows: Delayed) -> Delayed:
        return task(method.statistics, start, rows, settings=settings)

    allowed = engine.persist(*(task(may_fit, rows, held) for rows in partitions))
    pairs = list(zip(partitions, allowed, strict=True))
    partial_sums = [[statistics(task(Rows.take, *pair))] for pair in pairs]
    (most,) = engine.add_in_waves(add_arrays, partial_sums, "Fitting")
    rest = statistics(tree_reduce(join_rows, [task(_take_rest, *pair) for pair in pairs]))
    return (
        task(method.update, start, most, rest, settings=settings),
        task(method.update, start, most, settings=settings),
    )


def _take_rest(rows: Rows, allowed: np.ndarray) -> Rows:
    return rows.take(~allowed)


def _start(sample: Sample, method: DirectMethod, size: Size, settings: Any) -> Arrays:
    return method.start(sample.for_start, size, settings)


def _solve(
    sample: Sample, rows: Rows | None = None, *, method: DirectMethod, size: Size, settings: Any
) -> Arrays:
    """For the sample, or else for `rows`, whose near-duplicates have not been looked for."""
    examples: Examples = sample.examples
    if rows is not None:
        rows = rows.take(np.argsort(rows.identity, kind="stable"))
        examples = examples._replace(rows=rows, family=np.arange(len(rows.identity)))
    return method.solve(examples, size, settings)


def _solve_without_first_fold(sample: Sample, rows: Rows, **options: Any) -> Arrays:
    allowed = may_fit(rows, hold_out(sample))
    return _solve(sample, rows.take(allowed) if allowed.any() else rows, **options)


def _score_first_fold(
    sample: Sample, arrays: Arrays, method: DirectMethod, settings: Any
) -> Arrays:
    score = method.make_scorer({method.GROUP: arrays}, settings)
    return held_out_scores(sample.first_fold, score(sample.rows.features[sample.first_fold]))
