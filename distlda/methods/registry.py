"""The methods by name, and what each must offer."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import Any, Protocol, cast

import numpy as np
from pydantic import Field

from distlda.engine.checkpoints import Checkpoints, Parts
from distlda.engine.engine import Engine
from distlda.methods.calibration import Calibration
from distlda.methods.data import TrainingSet
from distlda.storage.arrays import Arrays, Dimensions
from distlda.validation import Validated, unknown

_MODULES = {"csgm-lda": "distlda.methods.csgm_lda.method"}
_ALIASES = {"auto": "csgm-lda"}
SCORES_AT_ONCE = 2**22

Scorer = Callable[[np.ndarray], np.ndarray]  # features to float32 log-odds (images, tags)


class MethodSettings(Validated):
    seed: int = Field(0, ge=0, lt=2**32)


@dataclass(frozen=True)
class Fitted:
    parts: Parts
    settings: dict[str, Any]  # with every choice filled in
    calibration: Calibration
    report: dict[str, Any]


class Method(Protocol):
    """A module with these names."""

    Settings: type[MethodSettings]
    DIMENSIONS: Dimensions

    def fit(
        self, engine: Engine, data: TrainingSet, settings: Any, saved: Checkpoints
    ) -> Fitted: ...

    def make_scorer(self, parts: dict[str, Arrays], settings: Any) -> Scorer: ...


def find_method(name: str) -> tuple[str, Method]:
    """The method's own name, and its module."""
    name = _ALIASES.get(name, name)
    if name not in _MODULES:
        raise unknown("method", name, _ALIASES | _MODULES)
    return name, cast(Method, import_module(_MODULES[name]))


class Tagger:
    """A fitted model, from features to each tag's probability."""

    def __init__(
        self,
        method: str,
        settings: dict[str, Any],
        calibration: Calibration,
        tags: int,
        parts: dict[str, Arrays],
    ) -> None:
        module = find_method(method)[1]
        self._score = module.make_scorer(parts, module.Settings(**settings))
        self._calibration = calibration
        self._tags = tags

    def __call__(self, features: np.ndarray) -> np.ndarray:
        scores = np.empty((len(features), self._tags), np.float32)
        step = max(1, SCORES_AT_ONCE // self._tags)
        for start in range(0, len(features), step):
            log_odds = self._score(features[start : start + step])
            scores[start : start + step] = self._calibration.probabilities(log_odds)
        return scores
