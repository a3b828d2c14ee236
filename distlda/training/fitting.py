"""Training any method: draw a sample, choose settings on it, fit every image, and calibrate."""

from dataclasses import dataclass
from typing import Any

from dask.delayed import Delayed

from distlda.engine.checkpoints import Checkpoints, Groups
from distlda.engine.engine import Engine
from distlda.engine.progress import silenced
from distlda.engine.tasks import pick, task
from distlda.evaluation import metrics
from distlda.methods.curve import Calibration
from distlda.methods.interface import Blend, DirectMethod, EmMethod, Method
from distlda.methods.registry import find_method
from distlda.methods.settings import MethodSettings
from distlda.methods.tagger import Tagger
from distlda.training.blending import blend_members
from distlda.training.calibration import DECISIONS, calibrate_held_out, dimensions_of
from distlda.training.data import TrainingSet, in_partitions
from distlda.training.direct import fit_directly
from distlda.training.em import fit_by_em
from distlda.training.fitted import Fitted
from distlda.training.sample import Sample, draw_sample


@dataclass(frozen=True)
class Trained:
    groups: Groups
    settings: dict[str, Any]
    calibration: Calibration
    report: dict[str, Any]


def train_method(
    engine: Engine, method: Method, data: TrainingSet, settings: MethodSettings, saved: Checkpoints
) -> Trained:
    """`saved` must have the dimensions `dimensions_of(method)`, as must the groups when saved."""
    data.check_trainable(method)
    (sample,) = engine.persist(draw_sample(data, method))
    fitted = _fit(engine, method, data, sample, settings, saved)
    report: dict[str, Any] = {"objective": []} | fitted.report
    chosen = fitted.settings.model_dump()
    if fitted.held_out is None:
        return Trained(fitted.groups, chosen, Calibration(threshold=method.THRESHOLD), report)
    (finished,) = engine.persist(
        task(calibrate_held_out, sample, fitted.held_out, has_examples=data.tag_images > 0)
    )
    calibration, measured = engine.compute(pick(finished, 0), pick(finished, 1))
    groups = fitted.groups | {DECISIONS: pick(finished, 2)}
    return Trained(groups, chosen, calibration, report | {"held_out": measured})


def _fit(
    engine: Engine,
    method: Method,
    data: TrainingSet,
    sample: Delayed,
    given: Any,
    saved: Checkpoints,
) -> Fitted:
    if isinstance(method, EmMethod):
        return fit_by_em(engine, method, data, sample, given, saved)
    if isinstance(method, DirectMethod):
        return fit_directly(engine, method, data, sample, given, saved)
    assert isinstance(method, Blend)
    members = [
        _fit(engine, one, data, sample, method.member_settings(one, given), saved.inside(name))
        for name, one in method.MEMBERS.items()
    ]
    return blend_members(engine, method, sample, members, given)


def cross_validate(
    sample: Sample, method: str, settings: MethodSettings, fold: int, row_bytes: int
) -> dict[str, float] | None:
    """The whole training inside one task, judged on one fold. None if the fold cannot be."""
    fit, judge = sample.split(fold)
    rows, held, examples = sample.rows.take(fit), sample.rows.take(judge), sample.examples
    if len(rows.identity) < 2 or rows.tags.nnz == 0 or held.tags.nnz == 0:
        return None
    found, untagged = find_method(method), examples.untagged
    data = TrainingSet(
        partitions=in_partitions(rows),
        images=len(rows.identity),
        width=rows.features.shape[1],
        tag_images=rows.tags.sum(axis=0),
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
    return metrics.measure(tagger(held.features), held.tags, trained.calibration.threshold)
