"""What the neighbour methods share. Their model is the training set."""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from distlda.engine.neighbours import cells
from distlda.engine.progress import log
from distlda.errors import DistldaError
from distlda.methods.data import Examples, Rows, Size
from distlda.methods.interface import DirectMethod, Model, Scorer, Trial
from distlda.methods.settings import MethodSettings
from distlda.methods.sphere import fit_sphere, on_sphere
from distlda.storage.arrays import Arrays

MOST_IMAGES = 100_000


class VotingSettings(MethodSettings):
    nearest: int | None = Field(None, ge=1, le=1000, description="How many neighbours vote.")
    decay: float | None = Field(
        None, gt=0, description="How quickly a neighbour's vote falls with distance."
    )


def nearest(queries: np.ndarray, points: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each query's nearest points, and their distances. All are unit vectors."""
    found = cells.search(queries, points, min(count, len(points)))
    return found.points, np.sqrt(np.maximum(2 - 2 * found.closeness, 0))


def tags_of(model: Arrays) -> csr_array:
    entries = (np.ones(len(model["tag_index"]), np.float32), model["tag_index"], model["tag_start"])
    return csr_array(entries, (len(model["points"]), len(model["tag_images"])))


class VotingMethod(DirectMethod):
    GROUP = "neighbours"
    DIMENSIONS: ClassVar = {
        "centre": ("feature",),
        "radius": ("one",),
        "points": ("image", "coordinate"),
        "tag_start": ("edge",),
        "tag_index": ("use",),
        "tag_images": ("tag",),
        "sigmoids": ("coefficient", "tag"),
    }

    def learn(self, rows: Rows, settings: Any) -> Arrays:
        sphere = fit_sphere(rows.features)
        return sphere | {
            "points": on_sphere(rows.features, sphere),
            "tag_start": rows.tags.indptr,
            "tag_index": rows.tags.indices,
            "tag_images": rows.tags.sum(axis=0),
        }

    def score(self, model: Arrays, features: np.ndarray, settings: Any) -> np.ndarray:
        raise NotImplementedError

    def candidates(self, size: Size, settings: Any) -> list[Any]:
        if size.images > MOST_IMAGES:
            raise DistldaError(
                f"This method keeps its training set, and {size.images:,} images are past its "
                f"limit of {MOST_IMAGES:,}. Use fewer, or another method."
            )
        log.info("This model keeps its training features, of up to %s images.", f"{MOST_IMAGES:,}")
        return [settings]

    def make_trial(
        self, examples: Examples, prepared: Any, fit: np.ndarray, judge: np.ndarray, settings: Any
    ) -> Trial:
        rows, held = examples.rows.take(fit), examples.rows.features[judge]
        return lambda tried: self.score(self.learn(rows, tried), held, tried)

    def solve(self, examples: Examples, size: Size, settings: Any) -> Arrays:
        return self.learn(examples.rows, settings)

    def make_scorer(self, model: Model, settings: Any) -> Scorer:
        return partial(self.score, model[self.GROUP], settings=settings)
