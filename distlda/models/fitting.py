"""From a plan and features to a published model."""

from collections.abc import Callable
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, NamedTuple

import numpy as np

from distlda import __version__
from distlda.engine.checkpoints import save_groups
from distlda.engine.engine import Engine
from distlda.engine.stopwatch import Stopwatch
from distlda.errors import DistldaError
from distlda.features.gathering import Features
from distlda.models.correcting import with_corrections
from distlda.models.fingerprint import fingerprint
from distlda.models.labels import Labels
from distlda.models.names import name_vectors, phrases
from distlda.models.plan import Plan
from distlda.models.preprocessing import Preprocessed, Preprocessor
from distlda.models.seen import SEEN, SEEN_DIMENSIONS, seen_images
from distlda.models.strangers import stranger_features
from distlda.models.tag_report import describe_tags
from distlda.models.teaching import teach
from distlda.models.training_set import training_set, with_untagged
from distlda.models.unseen_scores import UNSEEN, UNSEEN_DIMENSIONS
from distlda.models.vocabulary import Vocabulary, find_vocabulary
from distlda.storage import files
from distlda.storage.model import ModelFolder
from distlda.training.calibration import dimensions_of
from distlda.training.data import TrainingSet, check_tagged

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
    vocabulary, names = Vocabulary([], np.zeros(0, int), []), None
    if plan.method.USES_TAGS:
        added, skipped = list(learning.tags), learning.skip_tags
        vocabulary = find_vocabulary(engine, rows, added, skipped, "the SOURCE")
        with clock.stage("names"):
            names = _read_names(plan, features, vocabulary)
    preprocessor = Preprocessor(
        engine, clock, learning.partition_rows, folder, plan.tagged_only, seed
    )
    ready = preprocessor.run(features, plan.wanted, plan.method.INPUT == "counts", plan.conversion)
    data = training_set(ready, vocabulary, plan.tagged_only, seed, learning.partition_rows)
    if names is not None and ready.rows is not rows:
        data = replace(data, names=_for_fused_blocks(engine, plan, ready, names))
    elif names is not None:
        share = features.untagged_share if plan.tagged_only else 0
        data = with_untagged(engine, replace(data, names=names), rows, share, seed)
    if plan.method.USES_TAGS and ready.rows is rows:
        data = replace(data, strangers=stranger_features(engine, features.descriptor))
    data = replace(data, exclusive=learning.exclusive)
    return Prepared(ready, vocabulary, data)


def _read_names(plan: Plan, features: Features, vocabulary: Vocabulary) -> np.ndarray | None:
    """The vectors of the tags' names, if they can be had. Raises if nothing can be learnt."""
    spec, learning, names = features.descriptor.spec, plan.learning, None
    if vocabulary.tags and plan.reads_names(spec):
        names = name_vectors(spec, phrases(vocabulary.tags, learning.tags), learning.weights)
    # Several descriptors are scaled to one another on tagged images.
    if names is None or len(spec.blocks) > 1:
        if learning.tags and not vocabulary.images.any():
            raise DistldaError(
                f"No image has these tags, and {plan.name} on {spec.name} cannot learn from their "
                "names alone. Tag some images, or train on photos with the default method and "
                "descriptor."
            )
        check_tagged(features.rows.count(plan.tagged_only), vocabulary.images.sum())
    return names


def _for_fused_blocks(
    engine: Engine, plan: Plan, ready: Preprocessed, names: np.ndarray
) -> np.ndarray:
    """Fusing scales each column of the features, so the names' columns are scaled back."""
    (scaling,) = engine.compute(ready.groups["scaling"])
    blocks, weights = ready.spec.blocks, plan.conversion.bag_weights
    widths = [getattr(block, "width", 0) for block in blocks]
    gain = scaling["gain"] * np.repeat([weights.get(block.name, 1) for block in blocks], widths)
    return np.divide(names, gain, out=np.zeros_like(names), where=gain > 0, casting="unsafe")


def fit_model(
    engine: Engine,
    plan: Plan,
    features: Features,
    labels: Labels,
    folder: ModelFolder,
    clock: Stopwatch,
    shared: str | None = None,
    check: Callable[[dict[str, Any]], None] | None = None,
) -> dict[str, Any]:
    """Publishes the model, and returns its record. Trainings may share what they derive.

    `check` is given the record first, and raises if the model may not be published.
    """
    features = replace(features, rows=labels.rows)
    outline = (*plan.outline(features), plan.learning.labels, labels.suggested)
    training = folder.checkpoint_folder(fingerprint(*outline))
    derived, model_id = shared or f"{training}/derived", files.new_name()
    ready, vocabulary, data = prepare(engine, labels.with_new_tags(plan), features, derived, clock)
    with clock.stage("train"):
        trained, held_back, unseen = teach(engine, plan, data, labels, vocabulary.tags, training)
        seen = seen_images(features.rows, plan.tagged_only)
        kinds = [
            (ready.groups, ready.dimensions),
            (trained.groups, dimensions_of(plan.method)),
            ({} if seen is None else {SEEN: seen}, SEEN_DIMENSIONS),
            ({} if unseen is None else {UNSEEN: unseen}, UNSEEN_DIMENSIONS),
        ]
        urls = {name: folder.group_url(model_id, name) for groups, _ in kinds for name in groups}
        engine.compute(*(t for groups, names in kinds for t in save_groups(groups, urls, names)))
    report = trained.report
    if plan.method.USES_TAGS:
        report = describe_tags(report, vocabulary, reads_names=data.names is not None)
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
        "training": report | ready.report,
        "parts": list(urls),
        "tags": vocabulary.tags or [f"topic-{k + 1}" for k in range(trained.settings["topics"])],
        "skipped_tags": vocabulary.skipped,
        "held_back": held_back,
    }
    if labels.on_untagged:
        with clock.stage("correct"):
            record = with_corrections(engine, folder, record, features, trained.sample, labels)
    if check:
        check(record)
    folder.publish(record)
    return record
