"""csGM-LDA on one fold, as the search for K, the priors and the temperatures tries it.

Each candidate is judged as its k-means start, which costs one cheap pass and no EM.
"""

from typing import Any

import numpy as np

from distlda.engine.sums import Sums
from distlda.methods.csgm_lda import naming
from distlda.methods.csgm_lda.parameters import Parameters
from distlda.methods.csgm_lda.scoring import Images, Scoring
from distlda.methods.csgm_lda.settings import SCORING_SETTINGS, Settings
from distlda.methods.csgm_lda.start import Reduced, cluster, seed_model, whitening_gain
from distlda.methods.csgm_lda.steps import CsGmSteps
from distlda.methods.data import Examples
from distlda.methods.names import name_log_odds
from distlda.storage.arrays import Arrays


class FoldModel:
    """One split's model, refitting only the stages that a change of settings reaches."""

    def __init__(
        self,
        examples: Examples,
        reduced: Reduced,
        fit: np.ndarray,
        judge: np.ndarray,
        names: Arrays | None,
        settings: Settings,
    ) -> None:
        self._clusters = cluster(reduced.without_judged(fit), settings.topics or 1, settings)
        turned = reduced.coordinates[: len(fit)] @ self._clusters.directions
        self._fit, self._judge = examples.rows._replace(features=turned).take(fit), turned[judge]
        self._names = names
        self._prior = None if names is None else name_log_odds(names, examples.rows.features[judge])
        self._untagged = (examples.untagged.features, reduced.coordinates[len(fit) :])
        self._ridge: float | None = None
        self._scoring: Scoring | None = None
        self._fitted_with: dict[str, Any] | None = None

    def log_odds(self, settings: Settings) -> np.ndarray:
        fitted_with = settings.model_dump(exclude={*SCORING_SETTINGS, "untagged_weight"})
        if fitted_with != self._fitted_with:
            self._fitted_with, self._scoring = fitted_with, None
            self._scoring = Scoring(self._model(settings), settings)
        assert self._scoring is not None
        judged = Images(self._judge * self._gain, self._prior)
        return self._scoring(judged, settings, self._learn_untagged(self._scoring, settings))

    def _model(self, settings: Settings) -> Parameters:
        steps = CsGmSteps(settings, self._fit.tags.shape[1])
        if self._ridge != settings.value("whitening_ridge"):
            self._ridge = settings.value("whitening_ridge")
            self._gain = gain = whitening_gain(self._clusters, settings)
            rows = self._fit._replace(features=self._fit.features * gain)
            centres = self._clusters.centres @ (self._clusters.directions * gain)
            self._seed = seed_model(centres, rows.features, rows.tags, settings)
            self._sums: list[Sums] = []  # before the new ones are made, which are as large
            self._sums = steps.expect(steps.assemble(self._seed), rows)
        shared = steps.maximise_shared(self._sums[0], self._seed)
        return steps.assemble(shared, steps.maximise_range(self._sums[1], shared, 0))

    def _learn_untagged(self, scoring: Scoring, settings: Settings) -> Arrays | None:
        features, coordinates = self._untagged
        if self._names is None or not settings.untagged_weight:
            return None
        v = coordinates @ (self._clusters.directions * self._gain)
        prior = name_log_odds(self._names, features)
        log_odds = scoring(Images(v, prior), settings)
        sure = naming.sure_log_odds(log_odds, prior)
        return naming.maximise_untagged(*naming.expect_untagged(v, log_odds, sure))
