"""Kernel ridge regression on the tags, with Nystrom landmarks where the images outnumber them.

The kernel is exp(sharpness (x . y - 1)) on centred unit vectors.
"""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from distlda.methods.data import Examples, Rows, Size, cover_tags
from distlda.methods.interface import DirectMethod, Model, Scorer, Trial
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
        "landmarks": on_sphere(rows.features[cover_tags(rows.tags, settings.landmarks)], sphere),
        "tag_share": (rows.tags.sum(axis=0) / len(rows.identity)).astype(np.float32),
    }


def _targets(model: Arrays, rows: Rows) -> np.ndarray:
    return rows.tags.toarray() - model["tag_share"]


class Ridge(DirectMethod):
    Settings = Settings
    GROUP = "ridge"
    DIMENSIONS: ClassVar = {
        "centre": ("feature",),
        "radius": ("one",),
        "landmarks": ("landmark", "coordinate"),
        "tag_share": ("tag",),
        "weights": ("landmark", "tag"),
    }

    def make_trial(
        self, examples: Examples, prepared: Any, fit: np.ndarray, judge: np.ndarray, settings: Any
    ) -> Trial:
        rows = examples.rows.take(np.flatnonzero(fit)[: settings.landmarks])
        model = _place_landmarks(rows, settings)
        points, targets = model["landmarks"], _targets(model, rows)
        among = points @ points.T
        across = on_sphere(examples.rows.features[judge], model) @ points.T

        def score(tried: Settings) -> np.ndarray:
            weights = _solve(kernel(among, tried), tried.value("ridge"), targets)
            outputs = kernel(across, tried) @ weights + model["tag_share"]
            return _as_scores(outputs, model["tag_share"])

        return score

    def is_direct(self, size: Size, settings: Any) -> bool:
        return size.images <= settings.landmarks

    def solve(self, examples: Examples, size: Size, settings: Any) -> Arrays:
        model = _place_landmarks(examples.rows, settings)
        among = kernel(model["landmarks"] @ model["landmarks"].T, settings)
        targets = _targets(model, examples.rows)
        return model | {"weights": _solve(among, settings.value("ridge"), targets)}

    def start(self, examples: Examples, size: Size, settings: Any) -> Arrays:
        tag_share = (size.tag_images / size.images).astype(np.float32)
        return _place_landmarks(examples.rows, settings) | {"tag_share": tag_share}

    def statistics(self, start: Arrays, rows: Rows, settings: Any) -> list[np.ndarray]:
        """With k an image's kernel against the landmarks, the sums of k k^T and k y^T."""
        size = len(start["landmarks"])
        products, moments = np.zeros((size, size)), np.zeros((size, rows.tags.shape[1]))
        for at in range(0, len(rows.identity), _ROWS_AT_ONCE):
            some = rows.take(slice(at, at + _ROWS_AT_ONCE))
            k = _against_landmarks(start, some.features, settings).astype(np.float64)
            for first in range(0, size, _BAND):
                stop = first + _BAND
                products[first:stop, :stop] += k[:, first:stop].T @ k[:, :stop]
            moments += (some.tags.T @ k).T - np.outer(k.sum(axis=0), start["tag_share"])
        return [products, moments]

    def update(self, start: Arrays, *sums: list[np.ndarray], settings: Any) -> Arrays:
        landmarks, ridge = start["landmarks"].astype(np.float64), settings.value("ridge")
        matrix = kernel(landmarks @ landmarks.T, settings)
        matrix *= ridge
        for products, _ in sums:
            matrix += products  # whole only in the lower triangle, which is all that is read
        moments = sum(moments for _, moments in sums)
        return start | {"weights": _solve(matrix, ridge * _JITTER, np.asarray(moments))}

    def make_scorer(self, model: Model, settings: Any) -> Scorer:
        return partial(_score, model[self.GROUP], settings=settings)


METHOD = Ridge()
