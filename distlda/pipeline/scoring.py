"""A saved model, loaded on the workers, as `annotate` and `evaluate` share it."""

from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from distlda.descriptors.registry import find_fitted
from distlda.engine.tasks import task
from distlda.methods.calibration import Calibration
from distlda.methods.registry import SCORES_AT_ONCE, Tagger
from distlda.pipeline.features import OfModel, gather
from distlda.pipeline.run import Run
from distlda.storage.arrays import read_group
from distlda.storage.index import Partition, rows_at_once
from distlda.storage.model import ModelFolder

CORE_SECONDS_PER_IMAGE = 1e-4
PARTITION_ROWS = 8192


class LoadedModel:
    def __init__(self, model: dict[str, Any], urls: dict[str, str]) -> None:
        parts = {name: read_group(url) for name, url in urls.items()}
        self.tags: list[str] = model["tags"]
        second_stage = find_fitted(model["descriptor"]["identity"]["name"])
        self._transform = (
            second_stage.make_transform(parts.pop("descriptor")) if second_stage else None
        )
        calibration = Calibration(**model["calibration"])
        self._tagger = Tagger(
            model["method"], model["settings"], calibration, len(self.tags), parts
        )

    def score(self, partition: Partition) -> tuple[pa.Table, np.ndarray]:
        """The partition's rows of the index, and each one's probability for each tag."""
        index, features = partition.read(self._transform)
        return index, self._tagger(features)


def prepare(
    run: Run, folder: ModelFolder, default_store: str | None, tagged_only: bool
) -> tuple[Delayed, list[Partition]]:
    """The `LoadedModel`, and the partitions of the step's source."""
    model = folder.model
    run.summary["model"] = model["id"]
    run.check_visible(folder)
    index = gather(run, OfModel(folder.descriptor), default_store, tagged_only).index
    run.engine.expect(index.count(tagged_only) * CORE_SECONDS_PER_IMAGE)
    with run.stage("load"):
        (loaded,) = run.engine.persist(task(LoadedModel, model=model, urls=folder.part_urls))
    by_scores = 2 * SCORES_AT_ONCE // len(model["tags"])
    most_rows = min(PARTITION_ROWS, by_scores, rows_at_once(folder.descriptor.row_bytes))
    return loaded, run.partitions(index, most_rows, tagged_only)
