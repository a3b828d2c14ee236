"""Tagged images to a model."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from distlda import __version__
from distlda.descriptors import registry
from distlda.descriptors.settings import ConversionSettings
from distlda.engine.checkpoints import Checkpoints, save_groups
from distlda.methods.interface import Method
from distlda.methods.registry import find_method
from distlda.methods.settings import MethodSettings
from distlda.pipeline.derived import Derived, Deriver
from distlda.pipeline.features import Features, gather, is_store
from distlda.pipeline.requests import Learning, Train
from distlda.pipeline.run import Run, fingerprint, now, start_run
from distlda.pipeline.training_set import (
    SEEN,
    SEEN_DIMENSIONS,
    count_vocabulary,
    seen_images,
    training_set,
)
from distlda.pipeline.wanted import Named
from distlda.storage import files
from distlda.storage.folder import read_head
from distlda.storage.model import ModelFolder
from distlda.training.calibration import dimensions_of
from distlda.training.data import TrainingSet
from distlda.training.fitting import train_method
from distlda.validation import unknown

CORE_SECONDS_PER_IMAGE = 5e-4


def train(source: files.PathLike, model: files.PathLike, **options: Any) -> dict[str, Any]:
    """Learn the tags of `source`, save the model at `model`, and return the run's summary.

    `options` are the command's own, spelt with underscores. `--set` is the dict `settings`.
    """
    request = Train.parse({"source": source, "model": model, **options}, "train")
    plan = Plan.of(request, request.method, request.descriptor, request.settings, "--set")
    folder = ModelFolder(request.model)
    with start_run(request, folder) as run:
        plan, store = _default_store(request, plan)
        features = plan.gather(run, store)
        record = fit_model(run, plan, features, folder)
        run.summary.update(output=folder.url, model=record["id"], method=record["method"])
        run.summary.update(
            tags=len(record["tags"]), settings=record["settings"], **record["training"]
        )
    return run.summary


@dataclass(frozen=True)
class Plan:
    """One method on one descriptor, with the settings of each."""

    name: str
    method: Method
    settings: MethodSettings
    conversion: ConversionSettings
    wanted: Named
    tagged_only: bool

    @staticmethod
    def keys_taken(method: str) -> list[str]:
        own = find_method(method).Settings.keys_taken()
        return [*own, *ConversionSettings.keys_taken(), *registry.SETTING_KEYS]

    @classmethod
    def of(
        cls,
        request: Learning,
        name: str,
        descriptor: str | None,
        values: Mapping[str, Any],
        where: str,
    ) -> "Plan":
        method, known = find_method(name), cls.keys_taken(name)
        for key in values.keys() - set(known):
            raise unknown("key", key, known, where)

        def part(keys: Any) -> dict[str, Any]:
            return {key: value for key, value in values.items() if key in keys}

        return cls(
            name,
            method,
            method.Settings.parse(part(method.Settings.keys_taken()), where),
            ConversionSettings.parse(part(ConversionSettings.keys_taken()), where),
            Named(
                descriptor, request.weights, part(registry.SETTING_KEYS), method.INPUT == "counts"
            ),
            method.USES_TAGS and not request.untagged_as_negative,
        )

    def gather(self, run: Run, default_store: str | None) -> Features:
        use: Any = "needed" if self.method.USES_TAGS else "stored"
        return gather(run, self.wanted, default_store, use, self.tagged_only)

    def prepare(
        self, run: Run, features: Features, folder: str
    ) -> tuple[Derived, list[str], TrainingSet]:
        """`folder` keeps what is derived from the stored features. The list is the vocabulary."""
        index, seed = features.index, self.settings.seed
        run.engine.expect(index.count(self.tagged_only) * CORE_SECONDS_PER_IMAGE)
        vocabulary: list[str] = []
        uses = np.zeros(0, int)
        if self.method.USES_TAGS:
            vocabulary, uses = count_vocabulary(run, index, self.tagged_only)
        deriver = Deriver(run, folder, self.tagged_only, seed)
        derived = deriver.derive(
            features, self.wanted, self.method.INPUT == "counts", self.conversion
        )
        return (
            derived,
            vocabulary,
            training_set(run, derived, vocabulary, uses, self.tagged_only, seed),
        )

    def outline(self, features: Features) -> list[Any]:
        """All that the model depends on."""
        settings = (dict(self.settings), dict(self.conversion), self.wanted.settings)
        return [
            features.index.parts,
            features.descriptor.spec.to_json(),
            self.name,
            *settings,
            self.tagged_only,
        ]


def _default_store(request: Train, plan: Plan) -> tuple[Plan, str]:
    """Patches that Corr-LDA left in MODEL.store would make a far worse model of any other kind."""
    url = f"{request.model}.store"
    if request.store or plan.wanted.local or registry.PATCHES in (request.descriptor or ""):
        return plan, url
    stored = (read_head(url) or {}).get("descriptor", {}).get("identity", {}).get("name", "")
    if registry.PATCHES not in stored or is_store(request.source):
        return plan, url
    name = request.descriptor or stored.replace(registry.PATCHES, "")
    return replace(plan, wanted=replace(plan.wanted, name=name)), f"{request.model}.vectors.store"


def fit_model(
    run: Run, plan: Plan, features: Features, folder: ModelFolder, shared: str | None = None
) -> dict[str, Any]:
    """Publishes the model, and returns its record. Trainings may share what they derive."""
    training, model_id = (
        folder.checkpoint_folder(fingerprint(*plan.outline(features))),
        files.new_name(),
    )
    derived, vocabulary, data = plan.prepare(run, features, shared or f"{training}/derived")
    with run.stage("train"):
        saved = Checkpoints(run.engine, f"{training}/method", dimensions_of(plan.method))
        trained = train_method(run.engine, plan.method, data, plan.settings, saved)
        seen = seen_images(features.index, plan.tagged_only)
        groups = [
            (derived.parts, derived.dimensions),
            (trained.groups, dimensions_of(plan.method)),
            ({} if seen is None else {SEEN: seen}, SEEN_DIMENSIONS),
        ]
        urls = {part: folder.part_url(model_id, part) for parts, _ in groups for part in parts}
        run.engine.compute(*(t for parts, names in groups for t in save_groups(parts, urls, names)))
    descriptor = features.descriptor.copy_to(folder.url).to_json() | {
        "identity": derived.identity.to_json()
    }
    record = {
        "id": model_id,
        "created": now(),
        "distlda": __version__,
        "method": plan.name,
        "descriptor": descriptor,
        **derived.record,
        "images": data.images,
        "settings": trained.settings,
        "calibration": trained.calibration._asdict(),
        "training": trained.report | derived.report,
        "parts": list(urls),
        "tags": vocabulary or [f"topic-{k + 1}" for k in range(trained.settings["topics"])],
    }
    folder.publish(record)
    return record
