"""Kernel ridge regression on the tags, with Nystrom landmarks where the images outnumber them.

The kernel is exp(sharpness (x . y - 1)) on centred unit vectors.
"""

from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

import numpy as np
from dask.delayed import Delayed
from pydantic import Field

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.engine.tasks import add_arrays, pick, task, tree_reduce
from distlda.methods import calibration, search
from distlda.methods.data import Rows, TrainingSet, join_rows
from distlda.methods.registry import Fitted, Method, Scorer
from distlda.methods.sample import Sample, hold_out, is_sampled, may_fit
from distlda.methods.settings import MethodSettings
from distlda.methods.sphere import fit_sphere, on_sphere
from distlda.storage.arrays import Arrays

_ROWS_AT_ONCE = 1024
_BAND = 512
_JITTER = 1e-4
# A regression's outputs cross zero. Below this they become logarithmic, like log-odds.
_SOFTNESS = 0.03
# Outputs spread from the first, by a tag's rarity to the power of the second.
_PIVOT, _RARITY = 0.12, 0.3


class Settings(MethodSettings):
    SEARCHED: ClassVar = {"ridge": (0.3, 3.0), "sharpness": (1.3, 2.0)}
    TUNED: ClassVar = {"ridge": (0.1, 0.3, 1.0), "sharpness": (0.7, 1.3, 2.6)}

    landmarks: int = Field(5000, ge=1, le=10_000)
    ridge: float | None = Field(None, ge=1e-4)
    sharpness: float | None = Field(None, gt=0, le=40)


def kernel(cosines: np.ndarray, settings: Settings) -> np.ndarray:
    values = cosines - 1
    values *= settings.value("sharpness")
    return np.exp(values, out=values)


def _solve(matrix: np.ndarray, ridge: float, targets: np.ndarray) -> np.ndarray:
    """Overwrites `matrix`."""
    from distlda.engine.linalg import solve_positive

    # The floor keeps the rounding of a kernel of near-duplicates from making it indefinite.
    matrix.flat[:: len(matrix) + 1] += max(ridge, 4 * np.finfo(matrix.dtype).eps * matrix.trace())
    return solve_positive(matrix, targets).astype(np.float32)


def _as_scores(outputs: np.ndarray, tag_share: np.ndarray) -> np.ndarray:
    """The ridge shrinks a rare tag's outputs most, so those are spread out again."""
    shares = tag_share + tag_share[tag_share > 0].min(initial=1)
    outputs = (outputs - _PIVOT) * (shares @ shares / shares.sum() / shares) ** _RARITY + _PIVOT
    return np.arcsinh((outputs - 2 * _SOFTNESS) / _SOFTNESS) + outputs * 4


def predict(model: Arrays, features: np.ndarray, settings: Settings) -> np.ndarray:
    """The regression's own outputs."""
    starts = range(0, max(1, len(features)), _ROWS_AT_ONCE)
    blocks = (_against_landmarks(model, features[i : i + _ROWS_AT_ONCE], settings) for i in starts)
    return np.concatenate([block @ model["weights"] for block in blocks]) + model["tag_share"]


def _score(model: Arrays, features: np.ndarray, settings: Settings) -> np.ndarray:
    return _as_scores(predict(model, features, settings), model["tag_share"])


def _against_landmarks(model: Arrays, features: np.ndarray, settings: Settings) -> np.ndarray:
    return kernel(on_sphere(features, model) @ model["landmarks"].T, settings)


def _place_landmarks(rows: Rows, settings: Settings) -> Arrays:
    sphere = fit_sphere(rows.features)
    return sphere | {
        "landmarks": on_sphere(rows.features[: settings.landmarks], sphere),
        "tag_share": (rows.tags.sum(axis=0) / len(rows.identity)).astype(np.float32),
    }


def _targets(model: Arrays, rows: Rows) -> np.ndarray:
    return rows.tags.toarray() - model["tag_share"]


def _search(sample: Sample, settings: Settings) -> search.Candidate:
    def make_fold(fit: np.ndarray, judge: np.ndarray) -> search.Fold:
        rows = sample.rows.take(np.flatnonzero(fit)[: settings.landmarks])
        model = _place_landmarks(rows, settings)
        points, targets = model["landmarks"], _targets(model, rows)
        among, across = points @ points.T, on_sphere(sample.rows.features[judge], model) @ points.T

        def score(trial: Settings) -> np.ndarray:
            weights = _solve(kernel(among, trial), trial.value("ridge"), targets)
            return _as_scores(
                kernel(across, trial) @ weights + model["tag_share"], model["tag_share"]
            )

        return score

    return search.search_folds(sample, make_fold, settings)


def _search_and_solve(sample: Sample, settings: Settings, exact: bool) -> tuple[Any, ...]:
    found = _search(sample, settings)
    model = _fit_exactly(sample, found.settings) if exact else None
    return found.settings, exact, model, found.held_out


def _fit_exactly(sample: Sample, settings: Settings) -> Arrays:
    model = _place_landmarks(sample.rows, settings)
    among = kernel(model["landmarks"] @ model["landmarks"].T, settings)
    return model | {"weights": _solve(among, settings.value("ridge"), _targets(model, sample.rows))}


@dataclass(frozen=True)
class _Nystrom:
    """With k an image's kernel against the landmarks, the sums are k k^T and k y^T."""

    settings: Settings

    def start(self, sample: Sample) -> Arrays:
        return _place_landmarks(sample.rows.take(sample.fold != 0), self.settings)

    def sums(self, model: Arrays, rows: Rows) -> list[np.ndarray]:
        size = len(model["landmarks"])
        products, moments = np.zeros((size, size)), np.zeros((size, rows.tags.shape[1]))
        for start in range(0, len(rows.identity), _ROWS_AT_ONCE):
            some = Rows(*(column[start : start + _ROWS_AT_ONCE] for column in rows))
            k = _against_landmarks(model, some.features, self.settings).astype(np.float64)
            for first in range(0, size, _BAND):
                stop = first + _BAND
                products[first:stop, :stop] += k[:, first:stop].T @ k[:, :stop]
            moments += (some.tags.T @ k).T - np.outer(k.sum(axis=0), model["tag_share"])
        return [products, moments]

    def solve(self, model: Arrays, *parts: list[np.ndarray]) -> Arrays:
        landmarks, ridge = model["landmarks"].astype(np.float64), self.settings.value("ridge")
        matrix = kernel(landmarks @ landmarks.T, self.settings)
        matrix *= ridge
        for products, _ in parts:
            matrix += products  # whole only in the lower triangle, which is all that is read
        moments = sum(moments for _, moments in parts)
        return model | {"weights": _solve(matrix, ridge * _JITTER, np.asarray(moments))}


def _held_out(sample: Sample, model: Arrays, settings: Settings) -> Arrays:
    return sample.score_first_fold(partial(_score, model, settings=settings))


def _take_rest(rows: Rows, allowed: np.ndarray) -> Rows:
    return rows.take(~allowed)


class Ridge(Method):
    Settings = Settings
    DIMENSIONS: ClassVar = calibration.DIMENSIONS | {
        "centre": ("feature",),
        "radius": ("one",),
        "landmarks": ("landmark", "coordinate"),
        "tag_share": ("tag",),
        "weights": ("landmark", "tag"),
    }

    def fit(
        self, engine: Engine, data: TrainingSet, sample: Delayed, settings: Any, saved: Checkpoints
    ) -> Fitted:
        return self.finish(engine, data, sample, self.on_sample(data, sample, settings), saved)

    def on_sample(self, data: TrainingSet, sample: Delayed, settings: Any) -> Delayed:
        """The one task that searches and, where every image is a landmark, also solves."""
        exact = data.images <= settings.landmarks and not is_sampled(data.images)
        return task(_search_and_solve, sample, settings=settings, exact=exact)

    def finish(
        self, engine: Engine, data: TrainingSet, sample: Delayed, found: Delayed, saved: Checkpoints
    ) -> Fitted:
        if not saved.state:
            (found,) = engine.persist(found)
            chosen, exact = engine.compute(pick(found, 0), pick(found, 1))
            model, held_out = pick(found, 2), pick(found, 3)
            if not exact:
                model, held_out = self._map_and_reduce(engine, data, sample, chosen)
            name = saved.save({"ridge": model, "held_out": held_out})
            saved.commit(fitted=name, settings=chosen.model_dump())
        parts = saved.load(saved.state["fitted"])
        chosen = Settings(**saved.state["settings"])
        return Fitted({"ridge": parts["ridge"]}, chosen, parts["held_out"], {})

    def _map_and_reduce(
        self, engine: Engine, data: TrainingSet, sample: Delayed, settings: Any
    ) -> tuple[Delayed, Delayed]:
        """The held-out fold's sums are kept apart, so that one pass gives both models."""
        nystrom = _Nystrom(settings)
        start, held = engine.persist(task(nystrom.start, sample), task(hold_out, sample))
        partitions = data.partitions(data.even_rows(2**27 // data.row_bytes, engine.slots))
        allowed = engine.persist(*(task(may_fit, rows, held) for rows in partitions))
        pairs = list(zip(partitions, allowed, strict=True))
        partial_sums = [[task(nystrom.sums, start, task(Rows.take, *pair))] for pair in pairs]
        (most,) = engine.add_in_waves(add_arrays, partial_sums, "Ridge")
        rest = tree_reduce(join_rows, [task(_take_rest, *pair) for pair in pairs])
        held_out = task(_held_out, sample, task(nystrom.solve, start, most), settings=settings)
        return task(nystrom.solve, start, most, task(nystrom.sums, start, rest)), held_out

    def make_scorer(self, parts: dict[str, Arrays], settings: Any) -> Scorer:
        return partial(_score, parts["ridge"], settings=settings)


METHOD = Ridge()
