"""Training csGM-LDA: choose settings on a sample, then run EM on everything."""

import logging
import math
from functools import partial

import numpy as np
from dask.delayed import Delayed

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.em import Schedule, run_em
from distlda.engine.engine import Engine
from distlda.engine.progress import progress
from distlda.engine.tasks import pick, task
from distlda.evaluation.metrics import accuracy
from distlda.methods.calibration import Calibration
from distlda.methods.csgm_lda import search
from distlda.methods.csgm_lda.parameters import Parameters, project
from distlda.methods.csgm_lda.scoring import scorer_for
from distlda.methods.csgm_lda.settings import SEARCHED, Settings
from distlda.methods.csgm_lda.start import make_start, reduce_sample
from distlda.methods.csgm_lda.steps import CsGmSteps, count_blocks, pair_bytes
from distlda.methods.data import Rows, TrainingSet
from distlda.methods.registry import Fitted
from distlda.methods.sample import FOLDS, draw_sample, hold_out, is_sampled, may_fit
from distlda.storage.arrays import Arrays

log = logging.getLogger(__name__)

MOST_ITERATIONS = 12
SAMPLING_ROWS = 16_384
PARTITION_FEATURE_BYTES = 128 * 2**20
PARTITION_SUMS_BYTES = 256 * 2**20


def train(engine: Engine, data: TrainingSet, given: Settings, saved: Checkpoints) -> Fitted:
    (sample,) = engine.persist(draw_sample(data.partitions(SAMPLING_ROWS), data.images))
    if not saved.state:
        _choose_start(engine, data, sample, given, saved)
    settings = Settings(**saved.state["settings"])
    calibration = Calibration(*saved.state["calibration"])
    topics = settings.topics or 1
    (projection,) = engine.persist(saved.load(saved.state["projection"])["projection"])
    (held,) = engine.persist(task(hold_out, sample))
    del sample

    width = min(settings.components, data.width) if settings.whiten else data.width
    steps = CsGmSteps(settings, data.tags, count_blocks(data.tags, topics, data.tag_uses, width))
    partitions = data.partitions(_partition_rows(data, topics, width, engine.slots))
    all_rows = fit_rows = [task(_project_rows, rows, projection) for rows in partitions]
    # With one topic every iteration gives the same model, and there is none to choose.
    may_drift = topics > 1 and settings.iterations != 0 and data.images > FOLDS
    outgrows_sample = is_sampled(data.images)
    judge = None
    if settings.keep == "best" and (may_drift or outgrows_sample):
        allowed = engine.persist(*(task(may_fit, rows, held) for rows in partitions))
        # If all images are alike, holding one out would leave none.
        if any(engine.compute(*(task(np.any, mask) for mask in allowed))):
            fit_rows = [task(Rows.take, *pair) for pair in zip(all_rows, allowed, strict=True)]
            (held_rows,) = engine.persist(task(_project_rows, pick(held, 0), projection))
            judge = partial(task, _accuracy, held_rows, settings=settings)
    if engine.can_cache(data.images * width * 4):
        fit_rows = engine.persist(*fit_rows)

    iterations = settings.iterations
    if iterations is None:
        iterations = MOST_ITERATIONS if topics > 1 else 1
    schedule = Schedule(iterations, stop_early=settings.iterations is None, judge=judge)
    outcome = run_em(engine, steps, saved, saved.state["seed"], fit_rows, all_rows, schedule)
    if judge is not None and (outgrows_sample or outcome.report["kept_iteration"] > 0):
        best, names = (
            task(steps.assemble, *outcome.best.values()),
            search.open_settings(given, topics),
        )
        (tuned,) = engine.compute(
            task(search.retune, best, held_rows, settings=settings, names=names)
        )
        settings, calibration = tuned.settings, tuned.calibration
    report = outcome.report | {"accuracy_by_topics": saved.state["accuracy_by_topics"]}
    parts = {"projection": projection, **outcome.final}
    return Fitted(parts, settings.model_dump(), calibration, report)


def _partition_rows(data: TrainingSet, topics: int, width: int, slots: int) -> int:
    """As many as keep a task's memory bounded, since each task's sums must be moved and added."""
    rows = PARTITION_FEATURE_BYTES // (4 * data.width)
    pairs = PARTITION_SUMS_BYTES // pair_bytes(width)
    if min(data.tags * topics, data.tag_uses) > pairs:
        return max(
            1, min(rows, math.ceil(data.images / slots), pairs * data.images // data.tag_uses)
        )
    return math.ceil(data.images / (slots * math.ceil(data.images / (slots * rows))))


def _choose_start(
    engine: Engine, data: TrainingSet, sample: Delayed, settings: Settings, saved: Checkpoints
) -> None:
    (reduced,) = engine.persist(task(reduce_sample, sample, settings=settings))
    # The slowest first, so that the workers end together.
    counts = search.topic_counts(data.images, settings)[::-1]
    searches = (
        task(
            search.search,
            sample,
            reduced,
            settings=settings.model_copy(update={"topics": topics}),
            names=search.open_settings(settings, topics),
        )
        for topics in counts
    )
    candidates = []
    with progress("Choosing settings", len(counts), "topic counts") as advance:
        for _, candidate in engine.stream(searches):
            candidates.append(candidate)
            advance(1)
    best = search.choose(candidates)
    chosen = best.settings.model_copy(update={name: best.settings.value(name) for name in SEARCHED})
    log.info("Using K = %d, with held-out accuracy %.3f.", chosen.topics, best.accuracy)

    (start,) = engine.persist(task(make_start, reduced, settings=chosen))
    projection = saved.save({"projection": pick(start, 0)})
    seed = saved.save({"shared": pick(start, 1)})
    by_topics = sorted((candidate.settings.topics, candidate.accuracy) for candidate in candidates)
    saved.commit(
        projection=projection,
        seed=seed,
        settings=chosen.model_dump(),
        calibration=best.calibration,
        accuracy_by_topics={str(topics): value for topics, value in by_topics},
    )


def _project_rows(rows: Rows, projection: Arrays) -> Rows:
    return rows._replace(features=project(rows.features, projection))


def _accuracy(held: Rows, model: Parameters, settings: Settings) -> float:
    return accuracy(scorer_for(model, settings)(held.features), held.tags)
