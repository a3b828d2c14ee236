"""From a plan and features to a published model."""

from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from distlda import __version__
from distlda.engine.checkpoints import Checkpoints, save_groups
from distlda.engine.engine import Engine
from distlda.engine.stopwatch import Stopwatch
from distlda.features.gathering import Features
from distlda.models.fingerprint import fingerprint
from distlda.models.plan import Plan
from distlda.models.preprocessing import Preprocessed, Preprocessor
from distlda.models.seen import SEEN, SEEN_DIMENSIONS, seen_images
from distlda.models.training_set import training_set
from distlda.models.vocabulary import Vocabulary, find_vocabulary
from distlda.storage import files
from distlda.storage.model import ModelFolder
from distlda.training.calibration import dimensions_of
from distlda.training.data import TrainingSet, check_tagged
from distlda.training.fitting import train_method

CORE_SECONDS_PER_IMAGE = 5e-4


class Prepared(NamedTuple):
    ready: Preprocessed
    vocabulary: Vocabulary
    data: TrainingSet


def prepare(
    engine: Engine, plan: Plan, features: Features, folder: str, clock: Stopwatch
) -> Prepared:
    """`folder` keeps what is derived from the stored features."""
    rows, seed, learning = features.rows, plan.settings.seed, plan.learning
    engine.expect(rows.count(plan.tagged_only) * CORE_SECONDS_PER_IMAGE)
    vocabulary = Vocabulary([], np.zeros(0, int), [])
    if plan.method.USES_TAGS:
        added, skipped = list(learning.tags), learning.skip_tags
        vocabulary = find_vocabulary(engine, rows, added, skipped, "the SOURCE")
        check_tagged(rows.count(plan.tagged_only), vocabulary.images.sum())
    preprocessor = Preprocessor(
        engine, clock, learning.partition_rows, folder, plan.tagged_only, seed
    )
    ready = preprocessor.run(features, plan.wanted, plan.method.INPUT == "counts", plan.conversion)
    data = training_set(ready, vocabulary, plan.tagged_only, seed, learning.partition_rows)
    return Prepared(ready, vocabulary, data)


def fit_model(
    engine: Engine,
    plan: Plan,
    features: Features,
    folder: ModelFolder,
    clock: Stopwatch,
    shared: str | None = None,
) -> dict[str, Any]:
    """Publishes the model, and returns its record. Trainings may share what they derive."""
    training = folder.checkpoint_folder(fingerprint(*plan.outline(features)))
    derived, model_id = shared or f"{training}/derived", files.new_name()
    ready, vocabulary, data = prepare(engine, plan, features, derived, clock)
    with clock.stage("train"):
        saved = Checkpoints(engine, f"{training}/method", dimensions_of(plan.method))
        trained = train_method(engine, plan.method, data, plan.settings, saved)
        seen = seen_images(features.rows, plan.tagged_only)
        kinds = [
            (ready.groups, ready.dimensions),
            (trained.groups, dimensions_of(plan.method)),
            ({} if seen is None else {SEEN: seen}, SEEN_DIMENSIONS),
        ]
        urls = {name: folder.group_url(model_id, name) for groups, _ in kinds for name in groups}
        engine.compute(*(t for groups, names in kinds for t in save_groups(groups, urls, names)))
    descriptor = features.descriptor.copy_to(folder.url).to_json()
    record = {
        "id": model_id,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "distlda": __version__,
        "method": plan.name,
        "descriptor": descriptor | {"identity": ready.spec.to_json()},
        **ready.record,
        "store": features.rows.store,
        "images": data.images,
        "settings": trained.settings,
        "calibration": trained.calibration._asdict(),
        "training": trained.report | ready.report,
        "parts": list(urls),
        "tags": vocabulary.tags or [f"topic-{k + 1}" for k in range(trained.settings["topics"])],
        "skipped_tags": vocabulary.skipped,
    }
    folder.publish(record)
    return record
