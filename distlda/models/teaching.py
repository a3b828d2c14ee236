"""Training a method on labels that may have gaps, and finding which tags it really learnt."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.keywords.hierarchy import is_under
from distlda.models.held_back import find_held_back
from distlda.models.labels import Labels
from distlda.models.plan import Plan
from distlda.models.unseen_scores import unseen_scores
from distlda.training import partial
from distlda.training.calibration import dimensions_of
from distlda.training.data import TrainingSet
from distlda.training.fitting import Trained, train_method


class Taught(NamedTuple):
    trained: Trained
    held_back: list[str]
    unseen: Delayed | None  # gives `unseen_scores`


def teach(
    engine: Engine,
    plan: Plan,
    data: TrainingSet,
    labels: Labels,
    tags: list[str],
    folder: str,
) -> Taught:
    """`folder` keeps the checkpoints."""
    settings, is_incomplete = plan.settings, labels.kind == "incomplete"
    if is_incomplete and data.has_names_for(plan.method) and "ridge" in settings.left_open():
        settings = settings.having(ridge=partial.INCOMPLETE_RIDGE)
    data = replace(data, exclusive=False) if is_incomplete else data
    stage = f"{folder}/{'incomplete' if is_incomplete else 'method'}"
    saved = Checkpoints(engine, stage, dimensions_of(plan.method))
    trained = train_method(engine, plan.method, data, settings, saved)
    if not plan.method.USES_TAGS:
        return Taught(trained, [], None)

    held_back = find_held_back(engine, trained, labels.rows, tags, settings.seed)
    for at in np.flatnonzero(held_back):
        held_back[at] = not any(is_under(tags[at], asked) for asked in plan.learning.tags)
    report: dict[str, Any] = {"labels": "incomplete" if is_incomplete else "complete"}
    unseen, labelled = None, trained.sample
    if trained.held_out is not None:
        if not is_incomplete and plan.learning.labels is None:
            looks = task(
                partial.looks_incomplete, trained.sample, trained.held_out, tags=~held_back
            )
            (report["labels_look_incomplete"],) = engine.compute(looks)
            if report["labels_look_incomplete"] and labels.kind is None:
                return teach(engine, plan, data, labels._replace(kind="incomplete"), tags, folder)
        marks = labels.marks(tags, settings.seed)
        if is_incomplete or (marks.states.data == partial.UNKNOWN).any():
            gaps = partial.Gaps(marks, is_incomplete, ~held_back & (data.tag_images > 0))
            again = Checkpoints(engine, f"{stage}-filled", dimensions_of(plan.method))
            trained = partial.train_again(engine, plan.name, data, settings, again, trained, gaps)
        assert trained.held_out is not None
        unseen = task(
            unseen_scores,
            trained.sample,
            trained.held_out,
            labelled,
            calibration=trained.calibration,
        )
    named = [tags[at] for at in np.flatnonzero(held_back)]
    return Taught(replace(trained, report=trained.report | report), named, unseen)
