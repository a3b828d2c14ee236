"""Fitting a method that does not iterate: in one task, or by one pass that adds up statistics."""

from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from distlda.engine.adding import add_up
from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.engine.tasks import pick, task, tree_reduce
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
    size, has_names = data.size, data.has_names_for(method)
    # Names come with the encoder that the starting values were chosen for, so no search is needed.
    if method.LEAVES_ONE_OUT and (has_names or not given.left_open()):
        settings, held_out = given.filled(), None
    else:
        choice = choose_settings(engine, method, size, sample, given, saved)
        settings, held_out = choice.settings, choice.held_out

    options = {"method": method, "size": size, "settings": settings}
    if data.is_sampled or not method.is_direct(size, settings):
        model, held_out = _fit_in_passes(engine, method, data, sample, settings, saved)
    elif method.LEAVES_ONE_OUT:
        (solved,) = engine.persist(task(_solve_and_judge, sample, **options))
        model, held_out = pick(solved, 0), pick(solved, 1) if size.can_be_judged else None
    else:
        model = task(_solve, sample, **options)
    report = engine.compute(task(method.describe, model))[0] if has_names else {}
    return Fitted({method.GROUP: model}, settings, held_out, report)


def _fit_in_passes(
    engine: Engine,
    method: DirectMethod,
    data: TrainingSet,
    sample: Delayed,
    settings: Any,
    saved: Checkpoints,
) -> tuple[Delayed, Delayed]:
    """The model of every image, and the first fold's scores from a model of all the others."""
    size = data.size
    options = {"method": method, "size": size, "settings": settings}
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
    return groups["model"], groups["held_out"]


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
    terms = [statistics(task(Rows.take, *pair)) for pair in pairs]
    most = task(_as_list, *add_up(engine, terms, method.SUMS, "Fitting"))
    rest = statistics(tree_reduce(join_rows, [task(_take_rest, *pair) for pair in pairs]))
    update = partial(task, method.update, start, size=size, settings=settings)
    return update(task(_examples, sample), most, rest), update(task(_later_folds, sample), most)


def _as_list(*sums: np.ndarray) -> list[np.ndarray]:
    return list(sums)


def _examples(sample: Sample) -> Examples:
    return sample.examples


def _later_folds(sample: Sample) -> Examples:
    return sample.examples.take(sample.fold != 0)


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


def _solve_and_judge(
    sample: Sample, method: DirectMethod, size: Size, settings: Any
) -> tuple[Arrays, Arrays]:
    arrays, scores = method.solve_and_judge(sample.examples, size, settings)
    return arrays, held_out_scores(np.arange(len(scores)), scores)


def _solve_without_first_fold(sample: Sample, rows: Rows, **options: Any) -> Arrays:
    allowed = may_fit(rows, hold_out(sample))
    return _solve(sample, rows.take(allowed) if allowed.any() else rows, **options)


def _score_first_fold(
    sample: Sample, arrays: Arrays, method: DirectMethod, settings: Any
) -> Arrays:
    score = method.make_scorer({method.GROUP: arrays}, settings)
    return held_out_scores(sample.first_fold, score(sample.rows.features[sample.first_fold]))
