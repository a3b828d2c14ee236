"""Training any method: draw a sample, choose settings on it, fit every image, and calibrate."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from dask.delayed import Delayed

from distlda.engine.checkpoints import Checkpoints, Groups
from distlda.engine.engine import Engine
from distlda.engine.progress import silenced
from distlda.engine.tasks import pick, task
from distlda.evaluation import metrics
from distlda.methods.curve import Calibration
from distlda.methods.data import Size
from distlda.methods.familiarity import FAMILIARITY, Strangers, fit_familiarity
from distlda.methods.guards import GUARDS, lack_counter_examples
from distlda.methods.interface import Blend, DirectMethod, EmMethod, Method
from distlda.methods.registry import find_method
from distlda.methods.settings import MethodSettings
from distlda.methods.tagger import Tagger
from distlda.storage.arrays import Arrays
from distlda.training.blending import fit_blend
from distlda.training.calibration import DECISIONS, calibrate_held_out, dimensions_of, missed_tags
from distlda.training.data import TrainingSet, in_partitions
from distlda.training.direct import fit_directly
from distlda.training.exclusive import has_one_tag_each, may_be_exclusive
from distlda.training.fitted import Fitted
from distlda.training.guarding import keep_learnable_tags, within_fence
from distlda.training.sample import JUDGED_ROWS, ROWS_COMPARED_AT_ONCE, Sample, draw_sample
from distlda.training.search import choose_settings

# Blending and calibrating hold the held-out scores about this many times.
HELD_OUT_COPIES = 13


@dataclass(frozen=True)
class Trained:
    groups: Groups
    settings: dict[str, Any]
    calibration: Calibration
    report: dict[str, Any]
    sample: Delayed
    held_out: Delayed | None  # as in `Fitted`


def train_method(
    engine: Engine,
    method: Method,
    data: TrainingSet,
    settings: MethodSettings,
    saved: Checkpoints,
    judged: Callable[[Delayed], Delayed] = lambda sample: sample,
) -> Trained:
    """`saved` must have the dimensions `dimensions_of(method)`, as must the groups when saved.

    `judged` may give the sample other labels, to calibrate against.
    """
    data.check_trainable(method)
    if not method.READS_NAMES:
        data = replace(data, names=None)
    engine.expect(0, peak_bytes(method, data.size, settings))
    data, is_learnt = keep_learnable_tags(data, method)
    (sample,) = engine.persist(draw_sample(data, method))
    (guards,) = engine.persist(task(_guards, sample, is_learnt=is_learnt))
    fitted = _fit(engine, method, within_fence(data, guards), sample, settings, saved)

    exclusive = data.exclusive
    if exclusive is None:
        exclusive = may_be_exclusive(data) and engine.compute(task(has_one_tag_each, sample))[0]
    groups, calibration = fitted.groups, Calibration(threshold=method.THRESHOLD)
    if exclusive and method.USES_TAGS:
        calibration = Calibration(softmax_slope=1.0)
    report: dict[str, Any] = {"objective": []} | fitted.report
    if method.USES_TAGS:
        groups = groups | {GUARDS: guards}
        report["unlearnt"] = np.flatnonzero(~is_learnt).tolist()
        report["exclusive"] = exclusive
        if method.INPUT != "counts":
            groups[FAMILIARITY] = task(_familiarity, sample, size=data.size, drawn=data.strangers)
    if fitted.held_out is not None:
        options = {"has_examples": data.tag_images > 0, "exclusive": exclusive}
        calibrated = task(calibrate_held_out, judged(sample), fitted.held_out, **options)
        (finished,) = engine.persist(calibrated)
        calibration, report["held_out"] = engine.compute(pick(finished, 0), pick(finished, 1))
        groups = groups | {DECISIONS: pick(finished, 2)}
        (report["missed"],) = engine.compute(
            task(missed_tags, sample, fitted.held_out, calibration=calibration)
        )
    chosen = fitted.settings.model_dump()
    return Trained(groups, chosen, calibration, report, sample, fitted.held_out)


def peak_bytes(method: Method, size: Size, settings: MethodSettings) -> int | None:
    """About the most that a worker holds for one task of training. None if it is not known."""
    own = method.peak_bytes(size, settings)
    if own is None:
        return None
    grouping = 4 * size.sample_bytes + 12 * ROWS_COMPARED_AT_ONCE * size.sample_images
    judging = HELD_OUT_COPIES * 4 * min(size.images, JUDGED_ROWS) * size.tags
    return size.sample_bytes + max(own, grouping, judging)


def _guards(sample: Sample, is_learnt: np.ndarray) -> Arrays:
    return sample.fence | {"is_learnt": is_learnt}


def _familiarity(sample: Sample, size: Size, drawn: Strangers | None) -> Arrays:
    return fit_familiarity(sample.examples, size, drawn)


def _fit(
    engine: Engine,
    method: Method,
    data: TrainingSet,
    sample: Delayed,
    given: Any,
    saved: Checkpoints,
) -> Fitted:
    if isinstance(method, EmMethod):
        from distlda.training.em import fit_by_em  # It loads numba, which ridge does not need.

        return fit_by_em(engine, method, data, sample, given, saved)
    if isinstance(method, DirectMethod):
        return fit_directly(engine, method, data, sample, given, saved)
    assert isinstance(method, Blend)

    own = {name: saved.inside(name) for name in method.MEMBERS}

    def fit_member(name: str) -> Fitted:
        member = method.MEMBERS[name]
        return _fit(engine, member, data, sample, method.member_settings(member, given), own[name])

    def searched_accuracy(name: str) -> float:
        """A search is saved, so the member's fit does not repeat it."""
        member = method.MEMBERS[name]
        settings = method.member_settings(member, given)
        return choose_settings(engine, member, data.size, sample, settings, own[name]).accuracy

    return fit_blend(engine, method, data.size, sample, given, fit_member, searched_accuracy)


def cross_validate(
    sample: Sample, method: str, settings: MethodSettings, fold: int, row_bytes: int
) -> dict[str, float] | None:
    """The whole training inside one task, judged on one fold. None if the fold cannot be."""
    fit, judge = sample.split(fold)
    rows, held, examples = sample.rows.take(fit), sample.rows.take(judge), sample.examples
    images, tag_images = len(rows.identity), rows.tags.sum(axis=0)
    judged = (tag_images > 0) & ~lack_counter_examples(tag_images, images)
    if not judged.any() or held.tags.nnz == 0:
        return None
    found, untagged = find_method(method), examples.untagged
    data = TrainingSet(
        partitions=in_partitions(rows),
        images=images,
        width=rows.features.shape[1],
        tag_images=tag_images,
        row_bytes=row_bytes,
        names=examples.names,
        untagged_images=len(untagged.identity),
        untagged_partitions=in_partitions(untagged),
    )
    with Engine(in_task=True) as engine, silenced():
        saved = Checkpoints(engine, None, dimensions_of(found))
        trained = train_method(engine, found, data, settings, saved)
        model = dict(zip(trained.groups, engine.compute(*trained.groups.values()), strict=True))
    tagger = Tagger(method, trained.settings, trained.calibration, held.tags.shape[1], model)
    # A tag that every image has is ranked perfectly by any scores, so it says nothing.
    telling = ~lack_counter_examples(sample.rows.tags.sum(axis=0), len(sample.fold))
    scores, truth = tagger(held.features)[:, telling], held.tags[:, telling]
    return metrics.measure(scores, truth, trained.calibration.threshold) if truth.nnz else None
