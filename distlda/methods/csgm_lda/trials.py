"""csGM-LDA on one fold, as the search for K, the priors and the temperatures tries it.

Each candidate is judged as its k-means start, which costs one cheap pass and no EM.
"""

from typing import Any

import numpy as np

from distlda.methods.csgm_lda.odds import OddsScorer
from distlda.methods.csgm_lda.parameters import Parameters
from distlda.methods.csgm_lda.scoring import scorer_for
from distlda.methods.csgm_lda.settings import TEMPERATURES, Settings
from distlda.methods.csgm_lda.start import Reduced, cluster, seed_model, whitening_gain
from distlda.methods.csgm_lda.steps import CsGmSteps, count_ranges, infer, statistics
from distlda.methods.data import Rows


class FoldModel:
    """One split's model, refitting only the stages that a change of settings reaches."""

    def __init__(
        self, rows: Rows, reduced: Reduced, fit: np.ndarray, judge: np.ndarray, settings: Settings
    ) -> None:
        self._clusters = cluster(reduced.coordinates[fit], settings.topics or 1, settings)
        turned = reduced.coordinates @ self._clusters.directions
        self._fit, self._judge = rows._replace(features=turned).take(fit), turned[judge]
        self._ridge: float | None = None
        self._odds: OddsScorer | None = None
        self._priors: dict[str, Any] | None = None

    def model(self, settings: Settings) -> Parameters:
        tags, (topics, width) = self._fit.tags, self._clusters.centres.shape
        steps = CsGmSteps(
            settings, tags.shape[1], count_ranges(tags.shape[1], topics, tags.nnz, width)
        )
        if self._ridge != settings.value("whitening_ridge"):
            self._ridge = settings.value("whitening_ridge")
            gain = whitening_gain(self._clusters, settings)
            self.judged = self._judge * gain
            self._seed = seed_model(self._clusters, self._clusters.directions * gain, settings)
            model = steps.assemble(self._seed)
            rows = self._fit._replace(features=self._fit.features * gain)
            self._assigned = (model, rows, infer(model, rows, shortlist=1))
        # Summed again each time, a range at a time: the sums are three times the model's size.
        sums = statistics(*self._assigned, steps.ranges)
        shared = steps.maximise_shared(next(sums), self._seed)
        return steps.assemble(
            shared, *(steps.maximise_range(s, shared, i) for i, s in enumerate(sums))
        )

    def log_odds(self, settings: Settings) -> np.ndarray:
        if settings.scoring != "odds":
            return scorer_for(self.model(settings), settings)(self.judged)
        priors = settings.model_dump(exclude=set(TEMPERATURES))
        if priors != self._priors:
            self._priors, self._odds = priors, None
            self._odds = OddsScorer(self.model(settings), settings.value("tag_smoothing"))
        assert self._odds is not None
        return self._odds(self.judged, *map(settings.value, TEMPERATURES))
