"""A saved model, loaded on the workers, as the steps that use one share it."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from distlda.descriptors import conversion
from distlda.descriptors.settings import ConversionSettings
from distlda.engine.tasks import task
from distlda.evaluation.metrics import best_tags
from distlda.methods.curve import Calibration
from distlda.methods.interface import Topics
from distlda.methods.registry import find_method
from distlda.methods.tagger import SCORES_AT_ONCE, Tagger
from distlda.pipeline.derived import SECOND_STAGE, second_stage
from distlda.pipeline.features import Features
from distlda.pipeline.run import Run
from distlda.pipeline.training_set import SEEN
from distlda.storage import files
from distlda.storage.arrays import Arrays, read_group
from distlda.storage.blocks import Block
from distlda.storage.index import Partition, Transform, rows_at_once
from distlda.storage.model import ModelFolder
from distlda.storage.specs import DescriptorSpec
from distlda.training.calibration import DECISIONS

CORE_SECONDS_PER_IMAGE = 2e-4
PARTITION_ROWS = 8192
TOP_OF_TOPIC = 8


class LoadedModel:
    """`stored` is the identity of the features that it will be given."""

    def __init__(self, model: dict[str, Any], urls: dict[str, str], stored: DescriptorSpec) -> None:
        parts = _read_parts(urls)
        self.tags: list[str] = model["tags"]
        self._model, self._urls = model, urls
        self._stages: list[Transform] = []
        if SECOND_STAGE in parts:
            self._stages.append(
                second_stage(
                    parts[SECOND_STAGE], DescriptorSpec.from_json(model["descriptor"]["identity"])
                )
            )
        if "conversion" in model:
            self._stages.append(_conversion(model, parts, stored))
        calibration = Calibration(**model["calibration"])
        self.tagger = Tagger(model["method"], model["settings"], calibration, len(self.tags), parts)

    def read(self, partition: Partition) -> tuple[pa.Table, Block]:
        """The partition's rows of the index, and their features as the method takes them."""
        table, (features,) = partition.read(self._transform if self._stages else None)
        return table, features

    def score(self, partition: Partition) -> tuple[pa.Table, np.ndarray]:
        table, features = self.read(partition)
        return table, self.tagger(features)

    @cached_property
    def topics(self) -> Topics | None:
        """Read again, because scoring keeps only what it needs of a large model."""
        return _topics(self._model, _read_parts(self._urls))

    @cached_property
    def seen(self) -> Arrays | None:
        return read_group(self._urls[SEEN]) if SEEN in self._urls else None

    def _transform(self, blocks: list[Block]) -> list[Block]:
        for stage in self._stages:
            blocks = stage(blocks)
        return blocks


def _read_parts(urls: dict[str, str]) -> dict[str, Arrays]:
    wanted = {name: url for name, url in urls.items() if name not in (SEEN, DECISIONS)}
    return dict(zip(wanted, files.concurrently(read_group, wanted.values()), strict=True))


def _conversion(
    model: dict[str, Any], parts: dict[str, Arrays], stored: DescriptorSpec
) -> conversion.Conversion:
    counts, settings = find_method(model["method"]).INPUT == "counts", model["conversion"]
    own = {name: part for name, part in parts.items() if conversion.is_own_part(name)}
    identity = DescriptorSpec.from_json(model["descriptor"]["identity"])
    return conversion.Conversion(identity, stored, counts, ConversionSettings(**settings), own)


def _topics(model: dict[str, Any], parts: dict[str, Arrays]) -> Topics | None:
    method = find_method(model["method"])
    return method.make_topics(parts, method.Settings(**model["settings"]))


def describe_topics(model: dict[str, Any], urls: dict[str, str]) -> list[dict[str, Any]]:
    """Each topic's number, share and likeliest tags or words, the largest first."""
    parts = _read_parts(urls)
    if (topics := _topics(model, parts)) is None:
        return []
    kind, names = "tags", model["tags"]
    if not find_method(model["method"]).USES_TAGS:
        kind, names = (
            "words",
            _conversion(
                model, parts, DescriptorSpec.from_json(model["descriptor"]["identity"])
            ).words(),
        )
    best = best_tags(topics.weights, TOP_OF_TOPIC)
    return [
        {"topic": k + 1, "share": float(topics.share[k]), kind: [names[i] for i in best[k]]}
        for k in np.argsort(-topics.share, kind="stable").tolist()
    ]


def load_for(
    run: Run, folder: ModelFolder, features: Features, tagged_only: bool = False
) -> tuple[Delayed, list[Partition]]:
    """The `LoadedModel`, and the partitions of `features`."""
    model, index, engine = folder.model, features.index, run.engine
    engine.expect(index.count(tagged_only) * CORE_SECONDS_PER_IMAGE)
    with run.stage("load"):
        options = {"urls": folder.part_urls, "stored": features.descriptor.spec}
        (loaded,) = engine.persist(task(LoadedModel, model=model, **options))
    by_scores = 2 * SCORES_AT_ONCE // len(model["tags"])
    most_rows = min(PARTITION_ROWS, by_scores, rows_at_once(index.layout.row_bytes))
    # Fixed, and not by the number of workers, so that a killed run resumes on any cluster.
    most_rows = min(most_rows, max(256, -(-index.count(tagged_only) // 4)))
    return loaded, run.partitions(index, most_rows, tagged_only)
