"""csGM-LDA as training and scoring see it. Its imports wait, so that scoring loads no numba."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from distlda.methods.csgm_lda.odds import OddsScorer
from distlda.methods.csgm_lda.parameters import DIMENSIONS, TINY, Parameters, assemble, project
from distlda.methods.csgm_lda.scoring import scorer_for
from distlda.methods.csgm_lda.settings import TEMPERATURES, Settings
from distlda.methods.data import Examples, Rows, Size
from distlda.methods.interface import EmMethod, Model, Scorer, Topics, Trial
from distlda.methods.settings import topic_counts
from distlda.storage.arrays import Arrays

__all__ = ["METHOD", "Settings"]

TOPIC_COUNTS = (1, 4, 16, 64, 256)
IMAGES_PER_TOPIC = 30
PARTITION_FEATURE_BYTES = 128 * 2**20
PARTITION_SUMS_BYTES = 256 * 2**20


def _assemble(model: Model, settings: Settings) -> Parameters:
    ranges = [model[f"block-{i}"] for i in range(sum(name.startswith("block-") for name in model))]
    return assemble(model["shared"], ranges, settings.value("tag_smoothing"))


def _components(size: Size, settings: Settings) -> int:
    return min(settings.components, size.width) if settings.whiten else size.width


class CsGmLda(EmMethod):
    Settings = Settings
    DIMENSIONS = DIMENSIONS
    FIXED_GROUPS = ("projection",)
    SCORING_SETTINGS = TEMPERATURES

    def candidates(self, size: Size, settings: Any) -> list[Any]:
        counts = topic_counts(size, settings.topics, TOPIC_COUNTS, IMAGES_PER_TOPIC)
        return [settings.having(topics=count) for count in counts]

    def open_settings(self, settings: Any) -> Sequence[str]:
        idle = set() if settings.whiten else {"whitening_ridge"}
        if settings.topics == 1:
            idle |= {"topic_temperature", "mean_prior", "tag_smoothing"}
        return [name for name in settings.left_open() if name not in idle]

    def while_searching(self, settings: Any) -> Any:
        return settings.having(scoring="odds")

    def prepare(self, examples: Examples, settings: Any) -> Any:
        from distlda.methods.csgm_lda.start import reduce_features

        return reduce_features(examples.rows.features, settings)

    def make_trial(
        self, examples: Examples, prepared: Any, fit: np.ndarray, judge: np.ndarray, settings: Any
    ) -> Trial:
        from distlda.methods.csgm_lda.trials import FoldModel

        return FoldModel(examples.rows, prepared, fit, judge, settings).log_odds

    def start(self, examples: Examples, prepared: Any, fit: np.ndarray, settings: Any) -> Model:
        from distlda.methods.csgm_lda.start import make_start

        projection, seed = make_start(prepared, fit, settings)
        return {"projection": projection, "shared": seed}

    def steps(self, size: Size, settings: Any) -> Any:
        from distlda.methods.csgm_lda.steps import CsGmSteps, count_ranges

        width = _components(size, settings)
        ranges = count_ranges(size.tags, settings.topics, size.tag_uses, width)
        return CsGmSteps(settings, size.tags, ranges)

    def partition_rows(self, size: Size, settings: Any, slots: int) -> int:
        """As many as keep a task's features and its sums bounded."""
        from distlda.methods.csgm_lda.steps import pair_bytes

        rows = PARTITION_FEATURE_BYTES // (4 * size.width)
        pairs = PARTITION_SUMS_BYTES // pair_bytes(_components(size, settings))
        if min(size.tags * settings.topics, size.tag_uses) <= pairs:
            return size.even_rows(rows, slots)
        by_sums = pairs * size.images // size.tag_uses
        return max(1, min(rows, math.ceil(size.images / slots), by_sums))

    def transform(self, rows: Rows, *fixed: Arrays) -> Rows:
        return rows._replace(features=project(rows.features, *fixed))

    def make_scoring_trial(self, assembled: Any, features: Any, settings: Any) -> Trial:
        odds = OddsScorer(assembled, settings.value("tag_smoothing"))

        def score(tried: Settings) -> np.ndarray:
            if tried.scoring != "odds":
                return scorer_for(assembled, tried)(features)
            return odds(features, *map(tried.value, TEMPERATURES))

        return score

    def make_scorer(self, model: Model, settings: Any) -> Scorer:
        score, projection = scorer_for(_assemble(model, settings), settings), model["projection"]
        return lambda features: score(project(features, projection))

    def make_topics(self, model: Model, settings: Any) -> Topics:
        parameters, projection = _assemble(model, settings), model["projection"]

        def fit(features: np.ndarray) -> np.ndarray:
            return parameters.topic_fit(project(features, projection))

        sizes = parameters.topic_images
        return Topics(sizes / sizes.sum(), (parameters.pair_images / (sizes + TINY)).T, fit)


METHOD = CsGmLda()
