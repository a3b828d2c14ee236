"""csGM-LDA as the registry sees it. Scoring does not load numba or scikit-learn."""

import numpy as np

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.methods.csgm_lda.parameters import DIMENSIONS, assemble, project
from distlda.methods.csgm_lda.scoring import scorer_for
from distlda.methods.csgm_lda.settings import Settings
from distlda.methods.data import TrainingSet
from distlda.methods.registry import Fitted, Scorer
from distlda.storage.arrays import Arrays

__all__ = ["DIMENSIONS", "Settings", "fit", "make_scorer"]


def fit(engine: Engine, data: TrainingSet, settings: Settings, saved: Checkpoints) -> Fitted:
    from distlda.methods.csgm_lda.training import train

    return train(engine, data, settings, saved)


def make_scorer(parts: dict[str, Arrays], settings: Settings) -> Scorer:
    blocks = [parts[f"block-{block}"] for block in range(len(parts) - 2)]
    score = scorer_for(assemble(parts["shared"], blocks, settings.value("tag_smoothing")), settings)
    projection = parts["projection"]

    def log_odds(features: np.ndarray) -> np.ndarray:
        return score(project(features, projection))

    return log_odds
