"""Fitting a method that does not iterate: in one task, or by one pass that adds up statistics."""

from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.engine.tasks import pick, task, tree_reduce
from distlda.evaluation.metrics import accuracy
from distlda.methods.data import Examples, Rows, Size, join_rows
from distlda.methods.interface import DirectMethod
from distlda.storage.arrays import Arrays
from distlda.training.data import TrainingSet
from distlda.training.fitted import Fitted, held_out_scores
from distlda.training.sample import PARTITION_BYTES, Sample, hold_out, may_fit
from distlda.training.search import choose_settings
from distlda.training.stages import Pass, Stages, add_held_out, sum_unseeing


def fit_directly(
    engine: Engine,
    method: DirectMethod,
    data: TrainingSet,
    sample: Delayed,
    given: Any,
    saved: Checkpoints,
) -> Fitted:
    size, has_names = data.size, data.has_names_for(method)
    is_settled = not given.left_open()
    if has_names and not is_settled:
        (is_settled,) = engine.compute(task(_needs_no_search, sample, method=method))
    if method.LEAVES_ONE_OUT and is_settled:
        settings, held_out = given.filled(), None
    else:
        choice = choose_settings(engine, method, size, sample, given, saved)
        settings, held_out = choice.settings, choice.held_out

    options, report = {"method": method, "size": size, "settings": settings}, {}
    if data.is_sampled or not method.is_direct(size, settings):
        model, held_out = _fit_in_passes(engine, method, data, sample, settings, saved)
        report = saved.state.get("report", {})
    elif method.LEAVES_ONE_OUT:
        (solved,) = engine.persist(task(_solve_and_judge, sample, **options))
        model, held_out = pick(solved, 0), pick(solved, 1) if size.can_be_judged else None
    else:
        model = task(_solve, sample, **options)
    if has_names:
        report = report | engine.compute(task(method.describe, model))[0]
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
        if method.is_direct(size, settings):
            rows = tree_reduce(join_rows, data.partitions(_partition_rows(size, engine.slots)))
            model, report = task(_solve, sample, rows, **options), dict[str, Any]()
            unseeing = task(_solve_without_first_fold, sample, rows, **options)
            held_out = task(_score_first_fold, sample, unseeing, method=method, settings=settings)
        else:
            model, held_out, report = _fit_by_sums(engine, method, data, sample, settings, saved)
        saved.commit(fitted=saved.save({"model": model, "held_out": held_out}), report=report)
    groups = saved.load(saved.state["fitted"])
    return groups["model"], groups["held_out"]


def _fit_by_sums(
    engine: Engine,
    method: DirectMethod,
    data: TrainingSet,
    sample: Delayed,
    settings: Any,
    saved: Checkpoints,
) -> tuple[Delayed, Delayed, dict[str, Any]]:
    """The model, the first fold's scores from one that has not seen it, and the stages' report."""
    start, held = engine.persist(
        task(_start, sample, method=method, size=data.size, settings=settings),
        task(hold_out, sample),
    )
    statistics = partial(method.statistics, settings=settings)
    how = Pass(statistics, (start,), method.SUMS, partial(_partition_rows, slots=engine.slots))

    def update(seen: Delayed, sums: list[Delayed]) -> Delayed:
        return task(
            method.update, start, seen, task(_as_list, *sums), size=data.size, settings=settings
        )

    stages = Stages(data.size, settings.all_images, saved)
    if len(stages.shares) == 2:  # The first could only be a yardstick for a stage before the last.
        del stages.shares[0]
    for share in stages.remaining:
        summed = sum_unseeing(engine, data, held, how, share)
        unseeing = update(task(_later_folds, sample), summed.sums)
        scores = task(_score_first_fold, sample, unseeing, method=method, settings=settings)
        (held_out,) = engine.persist(scores)
        (found,) = engine.compute(task(_accuracy, sample, held_out))
        if not stages.go_on(found, {}):
            break
    model = update(task(_examples, sample), add_held_out(engine, data, held, how, summed))
    return model, held_out, stages.report(found, summed.images)


def _partition_rows(size: Size, slots: int) -> int:
    return size.even_rows(PARTITION_BYTES // size.row_bytes, slots)


def _accuracy(sample: Sample, held_out: Arrays) -> float:
    return accuracy(held_out["held_scores"], sample.rows.tags[held_out["held_rows"]])


def _as_list(*sums: np.ndarray) -> list[np.ndarray]:
    return list(sums)


def _needs_no_search(sample: Sample, method: DirectMethod) -> bool:
    return method.needs_no_search(sample.examples)


def _examples(sample: Sample) -> Examples:
    return sample.examples


def _later_folds(sample: Sample) -> Examples:
    return sample.examples.take(sample.fold != 0)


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
