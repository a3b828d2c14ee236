"""A fitted model, from features to each tag's probability."""

from typing import Any

import numpy as np

from distlda.engine.fence import NO_FENCE, pull_in
from distlda.methods.curve import Calibration
from distlda.methods.guards import GUARDS
from distlda.methods.interface import Model
from distlda.methods.registry import find_method
from distlda.storage.blocks import Block

SCORES_AT_ONCE = 2**22


class Tagger:
    def __init__(
        self,
        method: str,
        settings: dict[str, Any],
        calibration: Calibration,
        tags: int,
        model: Model,
    ) -> None:
        found = find_method(method)
        self._score = found.make_scorer(model, found.Settings(**settings))
        self._calibration = calibration
        self._tags = tags
        self._guards = model.get(GUARDS, NO_FENCE | {"is_learnt": np.ones(tags, bool)})

    def __call__(self, features: Block) -> np.ndarray:
        scores = np.empty((features.shape[0], self._tags), np.float32)
        step = max(1, min(4096, SCORES_AT_ONCE // self._tags))
        for start in range(0, len(scores), step):
            found = self._score(pull_in(features[start : start + step], self._guards))
            scores[start : start + step] = self._calibration.probabilities(found)
        scores[:, ~self._guards["is_learnt"]] = 0
        return scores
