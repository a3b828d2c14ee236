"""Fitting by EM on all the images, with one fold of the sample held out to choose the iteration."""

from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.em import Schedule, run_em
from distlda.engine.engine import Engine
from distlda.engine.tasks import pick, task
from distlda.evaluation.metrics import accuracy
from distlda.methods.data import Rows
from distlda.methods.interface import EmMethod, Model
from distlda.storage.arrays import Arrays
from distlda.training.data import TrainingSet
from distlda.training.fitted import Fitted, held_out_scores
from distlda.training.sample import FOLDS, Sample, hold_out, may_fit
from distlda.training.search import choose_settings, climb


def fit_by_em(
    engine: Engine,
    method: EmMethod,
    data: TrainingSet,
    sample: Delayed,
    given: Any,
    saved: Checkpoints,
) -> Fitted:
    choice = choose_settings(engine, method, data.size, sample, given, saved)
    settings, held_out, sampled = choice.settings, choice.held_out, data.is_sampled
    if "start" not in saved.state:
        options = {"method": method, "settings": settings, "sampled": sampled}
        (start,) = engine.persist(task(_start, sample, choice.prepared, **options))
        groups = (*method.FIXED_GROUPS, "shared")
        saved.commit(start={name: saved.save({name: pick(start, name)}) for name in groups})
    saved_as = saved.state["start"]
    fixed = {
        name: engine.persist(saved.load(saved_as[name])[name])[0] for name in method.FIXED_GROUPS
    }

    def transformed(rows: Delayed) -> Delayed:
        return task(method.transform, rows, *fixed.values())

    partitions = data.partitions(method.partition_rows(data.size, settings, engine.slots))
    all_rows = fit_rows = [transformed(rows) for rows in partitions]
    judge = held_rows = None
    if _needs_judge(method, settings, data):
        (held,) = engine.persist(task(hold_out, sample))
        allowed = engine.persist(*(task(may_fit, rows, held) for rows in partitions))
        # If all images are alike, holding one out would leave none.
        if any(engine.compute(*(task(np.any, mask) for mask in allowed))):
            fit_rows = [task(Rows.take, *pair) for pair in zip(all_rows, allowed, strict=True)]
            (held_rows,) = engine.persist(transformed(task(_first_fold, sample)))
            judge = partial(task, _accuracy, held_rows, method=method, settings=settings)
    if engine.can_cache(data.images * data.row_bytes):
        fit_rows = engine.persist_dealt(fit_rows)

    stop_early = settings.iterations is None
    iterations = method.most_iterations(settings) if stop_early else settings.iterations
    steps = method.steps(data.size, settings)
    schedule = Schedule(iterations, stop_early, judge, method.CONVERGED)
    outcome = run_em(engine, steps, saved, saved_as["shared"], fit_rows, all_rows, schedule)

    if held_rows is not None and sampled:
        # The search's models saw far fewer images than this one, so their scores say little of it.
        best = task(steps.assemble, *outcome.best.values())
        still_open = method.open_settings(given.having(topics=settings.topics))
        names = [name for name in still_open if name in method.SCORING_SETTINGS]
        options = {"method": method, "settings": settings, "names": names}
        (judged,) = engine.persist(task(_judge_again, sample, held_rows, best, **options))
        (settings,), held_out = engine.compute(pick(judged, 0)), pick(judged, 1)
    by_topics = {"accuracy_by_topics": choice.accuracy_by_topics} if method.USES_TAGS else {}
    return Fitted(fixed | outcome.final, settings, held_out, outcome.report | by_topics)


def _needs_judge(method: EmMethod, settings: Any, data: TrainingSet) -> bool:
    if not method.USES_TAGS or settings.keep != "best":
        return False
    has_choice = settings.topics > 1 and settings.iterations != 0 and data.images > FOLDS
    return has_choice or data.is_sampled


def _start(sample: Sample, prepared: Any, method: EmMethod, settings: Any, sampled: bool) -> Model:
    # A start fits its own rows too well, so those that will calibrate the model stay out of it.
    fit = sample.fold != 0 if sampled else np.ones(len(sample.fold), bool)
    return method.start(sample.examples, prepared, fit, settings)


def _first_fold(sample: Sample) -> Rows:
    return sample.rows.take(sample.first_fold)


def _accuracy(held: Rows, assembled: Any, method: EmMethod, settings: Any) -> float:
    trial = method.make_scoring_trial(assembled, held.features, settings)
    return accuracy(trial(settings), held.tags)


def _judge_again(
    sample: Sample, held: Rows, assembled: Any, method: EmMethod, settings: Any, names: list[str]
) -> tuple[Any, Arrays]:
    trial = method.make_scoring_trial(assembled, held.features, settings)
    if names:
        settings = climb(
            settings, names, lambda tried: trial(method.while_searching(tried)), held.tags, None
        ).settings
    return settings, held_out_scores(sample.first_fold, trial(settings))
