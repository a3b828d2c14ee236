"""Cross-validating plans on features that are encoded once."""

from collections.abc import Sequence

import numpy as np

from distlda.engine.engine import Engine
from distlda.engine.progress import progress
from distlda.engine.stopwatch import Stopwatch
from distlda.engine.tasks import task
from distlda.errors import UsageError
from distlda.evaluation.metrics import mean_accuracy
from distlda.features.gathering import Features
from distlda.models.fitting import prepare
from distlda.models.plan import Plan
from distlda.training.fitting import cross_validate
from distlda.training.sample import draw_sample
from distlda.training.search import MARGIN

CORE_SECONDS_PER_FIT = 2.0


def cross_validate_plans(
    engine: Engine,
    plans: Sequence[Plan],
    features: Features,
    folds: int,
    scratch: str,
    clock: Stopwatch,
) -> list[dict[str, float]]:
    """Each plan's metrics, as means over the folds."""
    samples, tasks = {}, []
    for plan in plans:
        plan.wanted.check_settings(features.descriptor.spec)
        ready, _, data = prepare(engine, plan, features, scratch, clock)
        key = (ready.rows.store, plan.settings.seed, data.names is None)
        if key not in samples:
            (samples[key],) = engine.persist(draw_sample(data, plan.method))
        constants = {"method": plan.name, "settings": plan.settings, "row_bytes": data.row_bytes}
        tasks += [task(cross_validate, samples[key], fold=f, **constants) for f in range(folds)]
    found = {}
    with clock.stage("tune"), progress("Tuning", len(tasks), "fits") as advance:
        for position, measured in engine.stream(tasks):
            found[position] = measured
            advance(1)
    return [_means([found[i * folds + fold] for fold in range(folds)]) for i in range(len(plans))]


def first_of_the_best(measured: Sequence[dict[str, float]]) -> int:
    top = max(one["accuracy"] for one in measured)
    return next(at for at, one in enumerate(measured) if one["accuracy"] >= top - MARGIN / 10)


def _means(folds: list[dict[str, float] | None]) -> dict[str, float]:
    judged = [fold for fold in folds if fold]
    if not judged:
        raise UsageError("There are too few different tagged images to cross-validate.")
    names = ("f1", "map", "micro_f1")
    means = {name: float(np.mean([fold[name] for fold in judged])) for name in names}
    return {"accuracy": mean_accuracy(means), **means}
