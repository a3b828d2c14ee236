"""A fitted model, from features to each tag's probability."""

from typing import Any

import numpy as np

from distlda.engine.fence import NO_FENCE, pull_in
from distlda.methods.corrections import CORRECTIONS, Scored, correct
from distlda.methods.curve import Calibration
from distlda.methods.familiarity import FAMILIARITY, Likeness, measure_likeness, withhold_trust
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
        self._familiarity = model.get(FAMILIARITY)
        self._corrections = model.get(CORRECTIONS)

    def log_odds(self, features: Block) -> np.ndarray:
        """Of each tag by itself, whether or not it was learnt and the images are familiar."""
        return self._log_odds(pull_in(features, self._guards))

    def _log_odds(self, fenced: Block) -> np.ndarray:
        logits = self._calibration.logits(self._score(fenced))
        if not self._corrections:
            return logits
        return logits + correct(self._corrections, Scored(fenced, logits))

    def __call__(self, features: Block) -> np.ndarray:
        return self.with_likeness(features)[0]

    def with_likeness(self, features: Block) -> tuple[np.ndarray, Likeness | None]:
        """The probabilities, and how like the training images each is, if the model can tell."""
        scores, measured = np.empty((features.shape[0], self._tags), np.float32), []
        is_exclusive, is_learnt = self._calibration.is_exclusive, self._guards["is_learnt"]
        step = max(1, min(4096, SCORES_AT_ONCE // self._tags))
        for start in range(0, len(scores), step):
            some, own = pull_in(features[start : start + step], self._guards), scores[start:][:step]
            own[:] = self._calibration.from_logits(self._log_odds(some))
            if self._familiarity is not None:
                measured.append(measure_likeness(self._familiarity, some))
                withhold_trust(own, self._familiarity, measured[-1], is_exclusive / self._tags)
        scores[:, ~is_learnt] = 0
        if is_exclusive and not is_learnt.all():
            scores /= scores.sum(axis=1, keepdims=True)
        columns = map(np.concatenate, zip(*measured, strict=True))
        return scores, Likeness(*columns) if measured else None
