"""Fitting by EM, with one fold of the sample held out to choose the iteration and the stage."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from distlda.engine.adding import add_up
from distlda.engine.checkpoints import Checkpoints, Groups, as_one
from distlda.engine.em import MARGIN, Schedule, Steps, iterate, maximise, run_em, total_bytes
from distlda.engine.engine import Engine
from distlda.engine.sums import Sums, add_sums
from distlda.engine.tasks import pick, task
from distlda.evaluation.metrics import accuracy
from distlda.methods.data import Rows, Size
from distlda.methods.interface import EmMethod, Model, UntaggedSteps
from distlda.storage.arrays import Arrays
from distlda.training.data import TrainingSet
from distlda.training.fitted import Fitted, held_out_scores
from distlda.training.sample import FOLDS, Sample, hold_out, may_fit
from distlda.training.search import choose_settings, climb
from distlda.training.stages import Pass, Stages, add_held_out, stage_partitions, sum_unseeing

# The features, or the scores, that one task holds of the untagged images.
UNTAGGED_VALUES = 2**23


def fit_by_em(
    engine: Engine,
    method: EmMethod,
    data: TrainingSet,
    sample: Delayed,
    given: Any,
    saved: Checkpoints,
) -> Fitted:
    choice = choose_settings(engine, method, data.size, sample, given, saved)
    if "start" not in saved.state:
        options = {"method": method, "settings": choice.settings, "size": data.size}
        (start,) = engine.persist(task(_start, sample, choice.prepared, **options))
        (groups,) = engine.compute(task(list, start))
        saved.commit(start={name: saved.save({name: pick(start, name)}) for name in groups})
    saved_as = saved.state["start"]
    fixed = {name: saved.load(at)[name] for name, at in saved_as.items() if name != "shared"}

    fitted = Fitted(fixed, choice.settings, choice.held_out)
    if data.size.can_be_judged or not method.USES_TAGS:
        fitted = _iterate(engine, method, data, sample, fitted, given, saved)
    if (steps := method.untagged_steps(fitted.settings)) is not None:
        fitted = _add_untagged(engine, steps, data, sample, fitted)
    by_topics = {"accuracy_by_topics": choice.accuracy_by_topics} if method.USES_TAGS else {}
    return replace(fitted, report=fitted.report | by_topics)


def _iterate(
    engine: Engine,
    method: EmMethod,
    data: TrainingSet,
    sample: Delayed,
    started: Fitted,
    given: Any,
    saved: Checkpoints,
) -> Fitted:
    """EM over the tagged images. `started` holds the groups that stay fixed."""
    settings, size = started.settings, data.size
    (fixed,) = engine.persist(as_one(started.groups))
    needs_judge, stop_early = _needs_judge(method, settings, data), settings.iterations is None
    stages = Stages(size, settings.all_images or not (needs_judge and stop_early), saved)
    partition_rows = partial(method.partition_rows, settings=settings, slots=engine.slots)
    partitions = stage_partitions(data, stages.shares[0], partition_rows)
    all_rows = fit_rows = [task(method.transform, rows, fixed) for rows in partitions]
    judge = None
    if needs_judge:
        (held,) = engine.persist(task(hold_out, sample))
        allowed = engine.persist_dealt([task(may_fit, rows, held) for rows in partitions])
        # If all images are alike, holding one out would leave none.
        if any(engine.compute(*(task(np.any, mask) for mask in allowed))):
            fit_rows = [task(Rows.take, *pair) for pair in zip(all_rows, allowed, strict=True)]
            judge = partial(task, _accuracy, sample, fixed, method=method, settings=settings)
    if engine.can_cache(size.scaled(stages.shares[0]).images * data.row_bytes):
        fit_rows = engine.persist_dealt(fit_rows)

    iterations = method.most_iterations(settings) if stop_early else settings.iterations
    steps, seed = method.steps(size, settings), saved.state["start"]["shared"]
    schedule = Schedule(iterations, stop_early, judge, method.CONVERGED)
    best, before_best, report = run_em(engine, steps, saved, seed, fit_rows, schedule)
    del fit_rows  # which frees the workers' copies

    if len(stages.shares) > 1:
        if not stages.accuracy:
            stages.go_on(report["held_out_accuracy"][report["kept_iteration"]], best)
        refits = method.refits(given, settings)
        final, best, settings, grown = _grow(engine, method, data, sample, fixed, stages, refits)
        # Saved, so that a worker that is lost later costs a read and not the pass.
        final, best = (saved.load(saved.save(groups)) for groups in (final, best))
        report |= grown
    else:
        # The best pass runs again, so that the held-out rows count too.
        final = best if judge is None else iterate(engine, steps, before_best, all_rows)[0]
    if judge is None or not data.is_sampled:
        return Fitted(started.groups | final, settings, started.held_out, report)

    # The search's models saw far fewer images than this one, so their scores say little of it.
    (candidate,) = method.candidates(size, given.having(topics=settings.topics))
    names = [name for name in method.open_settings(candidate) if name in method.SCORING_SETTINGS]
    options = {"method": method, "settings": settings, "names": names}
    assembled = task(steps.assemble, *best.values())
    (judged,) = engine.persist(task(_judge_again, sample, fixed, assembled, **options))
    return Fitted(
        started.groups | final, engine.compute(pick(judged, 0))[0], pick(judged, 1), report
    )


def _grow(
    engine: Engine,
    method: EmMethod,
    data: TrainingSet,
    sample: Delayed,
    fixed: Delayed,
    stages: Stages,
    refits: list[Any],
) -> tuple[Groups, Groups, Any, dict[str, Any]]:
    """One more iteration for each later stage.

    Gives the model, the same without the held-out rows, the best of `refits`, and a report.
    """
    (held,) = engine.persist(task(hold_out, sample))
    all_steps = [method.steps(data.size, settings) for settings in refits]
    for share in stages.remaining:
        earlier = stages.latest
        how = e_step(engine, method, data.size, refits[0], fixed, earlier)
        summed, found = sum_unseeing(engine, data, held, how, share), list[float]()
        for tried, settings in zip(all_steps, refits, strict=True):
            model = task(tried.assemble, *maximise(tried, summed.sums, earlier).values())
            options = {"method": method, "settings": settings}
            found += engine.compute(task(_accuracy, sample, fixed, model, **options))
        at = next(at for at, one in enumerate(found) if one >= max(found) - MARGIN)
        unseeing = maximise(all_steps[at], summed.sums, earlier)
        if not stages.go_on(found[at], unseeing):
            break
    final = maximise(all_steps[at], add_held_out(engine, data, held, how, summed), earlier)
    return final, unseeing, refits[at], stages.report(found[at], summed.images)


def e_step(
    engine: Engine, method: EmMethod, size: Size, settings: Any, fixed: Delayed, groups: Groups
) -> Pass:
    steps = method.steps(size, settings)
    (model,) = engine.persist(task(steps.assemble, *groups.values()))
    statistics = partial(_expect, method=method, steps=steps)
    rows = partial(method.partition_rows, settings=settings, slots=engine.slots)
    return Pass(statistics, (fixed, model), 1 + steps.ranges, rows, add_sums, total_bytes(steps))


def _expect(fixed: Model, model: Any, rows: Rows, method: EmMethod, steps: Steps) -> list[Sums]:
    return steps.expect(model, method.transform(rows, fixed))


def _add_untagged(
    engine: Engine, steps: UntaggedSteps, data: TrainingSet, sample: Delayed, fitted: Fitted
) -> Fitted:
    groups = dict(zip(fitted.groups, engine.persist(*fitted.groups.values()), strict=True))
    (start,) = engine.persist(task(steps.start, as_one(groups), task(_untagged, sample)))
    most_rows = UNTAGGED_VALUES // max(data.width, data.size.tags)
    partitions = data.untagged_partitions(most_rows)
    sums = add_up(engine, steps.expect, [start], partitions, steps.columns, "Untagged images")
    return replace(fitted, groups=groups | {"untagged": task(steps.maximise, *sums)})


def _untagged(sample: Sample) -> Rows:
    return sample.examples.untagged


def _needs_judge(method: EmMethod, settings: Any, data: TrainingSet) -> bool:
    if not method.USES_TAGS or settings.keep != "best":
        return False
    has_choice = settings.topics > 1 and settings.iterations != 0 and data.images > FOLDS
    return has_choice or data.is_sampled


def _start(sample: Sample, prepared: Any, method: EmMethod, settings: Any, size: Size) -> Model:
    # A start fits its own rows too well, so those that will calibrate the model stay out of it.
    fit = sample.fold != 0 if size.is_sampled else np.ones(len(sample.fold), bool)
    return method.start(sample.examples, size, prepared, fit, settings)


def _accuracy(
    sample: Sample, fixed: Model, assembled: Any, method: EmMethod, settings: Any
) -> float:
    held = sample.rows.take(sample.first_fold)
    trial = method.make_scoring_trial(fixed, assembled, held.features, settings)
    return accuracy(trial(settings), held.tags)


def _judge_again(
    sample: Sample, fixed: Model, assembled: Any, method: EmMethod, settings: Any, names: list[str]
) -> tuple[Any, Arrays]:
    held = sample.rows.take(sample.first_fold)
    trial = method.make_scoring_trial(fixed, assembled, held.features, settings)
    if names:
        settings = climb(
            settings, names, lambda tried: trial(method.while_searching(tried)), held.tags, None
        ).settings
    if cheaper := method.cheaper_scorings(settings):
        needed = accuracy(trial(settings), held.tags) - MARGIN
        good = (one for one in cheaper if accuracy(trial(one), held.tags) >= needed)
        settings = next(good, settings)
    return settings, held_out_scores(sample.first_fold, trial(settings))
