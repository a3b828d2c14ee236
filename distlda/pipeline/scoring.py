"""A saved model, loaded on the workers, as `annotate` and `evaluate` share it."""

from dataclasses import dataclass
from typing import Any

from dask.delayed import Delayed

from distlda.engine.tasks import constant, task
from distlda.methods.calibration import Calibration
from distlda.methods.registry import SCORES_AT_ONCE, Tagger
from distlda.pipeline.features import OfModel, gather
from distlda.pipeline.run import Run
from distlda.storage.arrays import read_group
from distlda.storage.index import Partition
from distlda.storage.model import ModelFolder

CORE_SECONDS_PER_IMAGE = 1e-4
PARTITION_ROWS = 8192


@dataclass(frozen=True)
class Scoring:
    tagger: Delayed
    vocabulary: Delayed
    partitions: list[Partition]


def prepare(run: Run, folder: ModelFolder, default_store: str | None, tagged_only: bool) -> Scoring:
    model = folder.model
    run.summary["model"] = model["id"]
    run.check_visible(folder)
    index = gather(run, OfModel(folder.descriptor), default_store, tagged_only).index
    run.engine.expect(index.count(tagged_only) * CORE_SECONDS_PER_IMAGE)
    with run.stage("load"):
        loading = task(_load_tagger, model=model, urls=folder.part_urls)
        tagger, vocabulary = run.engine.persist(loading, constant(model["tags"]))
    most_rows = min(PARTITION_ROWS, 2 * SCORES_AT_ONCE // len(model["tags"]))
    return Scoring(tagger, vocabulary, run.partitions(index, most_rows, tagged_only))


def _load_tagger(model: dict[str, Any], urls: dict[str, str]) -> Tagger:
    parts = {name: read_group(url) for name, url in urls.items()}
    calibration = Calibration(**model["calibration"])
    return Tagger(model["method"], model["settings"], calibration, len(model["tags"]), parts)
