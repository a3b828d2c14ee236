"""A saved model, loaded on the workers, as the steps that use one share it."""

from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed
from dask.system import CPU_COUNT

from distlda.descriptors import conversion
from distlda.descriptors.settings import ConversionSettings
from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.evaluation.metrics import best_tags
from distlda.methods.curve import Calibration
from distlda.methods.interface import Topics
from distlda.methods.registry import find_method
from distlda.methods.tagger import SCORES_AT_ONCE, Tagger
from distlda.models.preprocessing import SECOND_STAGE, second_stage
from distlda.models.seen import SEEN
from distlda.models.unseen_scores import UNSEEN
from distlda.storage import files
from distlda.storage.arrays import Arrays, read_group
from distlda.storage.blocks import Block
from distlda.storage.model import ModelFolder
from distlda.storage.snapshots import Partition, StoredRows, Transform, rows_at_once
from distlda.storage.specs import DescriptorSpec
from distlda.training.calibration import DECISIONS

CORE_SECONDS_PER_IMAGE = 2e-4
# Scoring seldom holds the GIL, so a few threads do as well as processes, and start at once.
MOST_SCORING_THREADS = 4
PARTITION_ROWS = 8192
TOP_OF_TOPIC = 8


class LoadedModel:
    """`stored` is the spec of the features that it will be given."""

    def __init__(self, model: dict[str, Any], urls: dict[str, str], stored: DescriptorSpec) -> None:
        groups = _read_groups(urls)
        self.tags: list[str] = model["tags"]
        self.skipped_tags: list[str] = model.get("skipped_tags", [])
        self._model, self._urls = model, urls
        self._stages: list[Transform] = []
        if SECOND_STAGE in groups:
            self._stages.append(
                second_stage(
                    groups[SECOND_STAGE], DescriptorSpec.from_json(model["descriptor"]["identity"])
                )
            )
        if "conversion" in model:
            self._stages.append(_conversion(model, groups, stored))
        calibration = Calibration(**model["calibration"])
        self.tagger = Tagger(
            model["method"], model["settings"], calibration, len(self.tags), groups
        )

    def read(self, partition: Partition, table: pa.Table) -> Block:
        """The features of some of the partition's rows, as the method takes them."""
        return partition.read_blocks(table, self.transform if self._stages else None)[0]

    @cached_property
    def topics(self) -> Topics | None:
        """Read again, because scoring keeps only what it needs of a large model."""
        return _topics(self._model, _read_groups(self._urls))

    @cached_property
    def unseen(self) -> Arrays | None:
        return read_group(self._urls[UNSEEN]) if UNSEEN in self._urls else None

    @cached_property
    def seen(self) -> Arrays | None:
        return read_group(self._urls[SEEN]) if SEEN in self._urls else None

    def transform(self, blocks: list[Block]) -> list[Block]:
        """From stored blocks to the one that the method takes."""
        for stage in self._stages:
            blocks = stage(blocks)
        return blocks


def _read_groups(urls: dict[str, str]) -> dict[str, Arrays]:
    wanted = {name: url for name, url in urls.items() if name not in (SEEN, UNSEEN, DECISIONS)}
    return dict(zip(wanted, files.concurrently(read_group, wanted.values()), strict=True))


def _conversion(
    model: dict[str, Any], groups: dict[str, Arrays], stored: DescriptorSpec
) -> conversion.Conversion:
    counts, settings = find_method(model["method"]).INPUT == "counts", model["conversion"]
    own = {name: group for name, group in groups.items() if conversion.is_own_group(name)}
    spec = DescriptorSpec.from_json(model["descriptor"]["identity"])
    return conversion.Conversion(spec, stored, counts, ConversionSettings(**settings), own)


def _topics(model: dict[str, Any], groups: dict[str, Arrays]) -> Topics | None:
    method = find_method(model["method"])
    return method.make_topics(groups, method.Settings(**model["settings"]))


def describe_topics(model: dict[str, Any], urls: dict[str, str]) -> list[dict[str, Any]]:
    """Each topic's number, share and likeliest tags or words, the largest first."""
    groups = _read_groups(urls)
    if (topics := _topics(model, groups)) is None:
        return []
    kind, names = "tags", model["tags"]
    if not find_method(model["method"]).USES_TAGS:
        kind, names = (
            "words",
            _conversion(
                model, groups, DescriptorSpec.from_json(model["descriptor"]["identity"])
            ).words(),
        )
    best = best_tags(topics.weights, TOP_OF_TOPIC)
    return [
        {"topic": k + 1, "share": float(topics.share[k]), kind: [names[i] for i in best[k]]}
        for k in np.argsort(-topics.share, kind="stable").tolist()
    ]


def load(engine: Engine, folder: ModelFolder, stored: DescriptorSpec, images: int) -> Delayed:
    """The `LoadedModel`, for scoring about this many images whose features are `stored`."""
    if CPU_COUNT > MOST_SCORING_THREADS:
        engine.expect(images * CORE_SECONDS_PER_IMAGE)
    options = {"urls": folder.group_urls, "stored": stored}
    return engine.persist(task(LoadedModel, model=folder.model, **options))[0]


def rows_scored_at_once(tags: int, rows: StoredRows) -> int:
    return min(PARTITION_ROWS, 2 * SCORES_AT_ONCE // tags, rows_at_once(rows.layout.row_bytes))


def quarter_of(images: int) -> int:
    """Rows for a task of a small job. It ignores the workers, so a run resumes on any cluster."""
    return max(256, -(-images // 4))
