"""What training any method comes to: a sample, the method's own fit, and calibration."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from dask.delayed import Delayed

from distlda.engine.checkpoints import Checkpoints, Parts
from distlda.engine.engine import Engine
from distlda.engine.progress import silenced
from distlda.engine.tasks import pick, task
from distlda.evaluation import metrics
from distlda.methods.calibration import Calibration, calibrate, count_decisions
from distlda.methods.data import TrainingSet
from distlda.methods.registry import Method, Tagger, find_method
from distlda.methods.sample import Sample, draw_sample
from distlda.methods.settings import MethodSettings
from distlda.storage.arrays import Arrays

SAMPLING_ROWS = 16_384
DECISIONS = "decisions"  # the part that holds `count_decisions`


@dataclass(frozen=True)
class Trained:
    parts: Parts
    settings: dict[str, Any]
    calibration: Calibration
    report: dict[str, Any]


def train_method(
    engine: Engine, method: Method, data: TrainingSet, settings: MethodSettings, saved: Checkpoints
) -> Trained:
    partitions = data.partitions(SAMPLING_ROWS)
    (sample,) = engine.persist(draw_sample(partitions, data.images, folded=method.USES_TAGS))
    fitted = method.fit(engine, data, sample, settings, saved)
    report: dict[str, Any] = {"objective": []} | fitted.report
    chosen = fitted.settings.model_dump()
    if fitted.held_out is None:
        return Trained(fitted.parts, chosen, Calibration(threshold=0.1), report)
    (finished,) = engine.persist(task(_finish, sample, fitted.held_out))
    calibration, measured = engine.compute(pick(finished, 0), pick(finished, 1))
    parts = fitted.parts | {DECISIONS: pick(finished, 2)}
    return Trained(parts, chosen, calibration, report | {"held_out": measured})


def cross_validate(
    sample: Sample, method: str, settings: MethodSettings, fold: int, row_bytes: int
) -> dict[str, float] | None:
    """The whole training inside one task, judged on one fold. None if the fold cannot be."""
    rows, held = sample.rows.take(sample.fold != fold), sample.rows.take(sample.fold == fold)
    images, (found, width) = len(rows.identity), (find_method(method), rows.features.shape[1])
    if images < 2 or rows.tags.nnz == 0 or held.tags.nnz == 0:
        return None

    def partitions(most_rows: int) -> list[Delayed]:
        spans = np.array_split(np.arange(images), -(-images // most_rows))
        return [task(rows.take, which=span) for span in spans]

    data = TrainingSet(partitions, images, width, rows.tags.shape[1], rows.tags.nnz, row_bytes)
    with Engine(in_task=True) as engine, silenced():
        trained = train_method(
            engine, found, data, settings, Checkpoints(engine, None, found.DIMENSIONS)
        )
        parts = dict(zip(trained.parts, engine.compute(*trained.parts.values()), strict=True))
    tagger = Tagger(method, trained.settings, trained.calibration, data.tags, parts)
    return metrics.measure(tagger(held.features), held.tags, trained.calibration.threshold)


def _finish(sample: Sample, held_out: Arrays) -> tuple[Calibration, dict[str, float], Arrays]:
    scores, truth = held_out["held_scores"], sample.rows.tags[held_out["held_rows"]]
    calibration = calibrate(scores, truth)
    probabilities = calibration.probabilities(scores)
    measured = metrics.measure(probabilities, truth, calibration.threshold) if truth.nnz else {}
    return calibration, {"images": len(scores)} | measured, count_decisions(probabilities, truth)
