"""Choosing K, the priors and the temperatures on held-out folds of the sample.

Each candidate is judged as its k-means start, which costs one cheap pass and no EM.
"""

from typing import Any

import numpy as np

from distlda.methods.csgm_lda.odds import OddsScorer
from distlda.methods.csgm_lda.parameters import Parameters
from distlda.methods.csgm_lda.scoring import scorer_for
from distlda.methods.csgm_lda.settings import Settings
from distlda.methods.csgm_lda.start import Reduced, cluster, seed_model, whitening_gain
from distlda.methods.csgm_lda.steps import CsGmSteps, count_blocks, infer, statistics
from distlda.methods.data import Rows
from distlda.methods.sample import Sample
from distlda.methods.search import Candidate, Fold, climb, search_folds

TOPIC_COUNTS = (1, 4, 16, 64, 256)
IMAGES_PER_TOPIC = 30
TEMPERATURES = ("temperature", "topic_temperature")


class _Fold:
    """One split's model, refitting only the stages that a change of settings reaches."""

    def __init__(
        self,
        sample: Sample,
        reduced: Reduced,
        fit: np.ndarray,
        judge: np.ndarray,
        settings: Settings,
    ) -> None:
        self._clusters = cluster(reduced.coordinates[fit], settings.topics or 1, settings)
        turned = reduced.coordinates @ self._clusters.directions
        self._fit, self._judge = sample.rows._replace(features=turned).take(fit), turned[judge]
        self._ridge: float | None = None
        self._odds: OddsScorer | None = None
        self._priors: dict[str, Any] | None = None

    def model(self, settings: Settings) -> Parameters:
        tags, (topics, width) = self._fit.tags, self._clusters.centres.shape
        steps = CsGmSteps(
            settings, tags.shape[1], count_blocks(tags.shape[1], topics, tags.nnz, width)
        )
        if self._ridge != settings.value("whitening_ridge"):
            self._ridge = settings.value("whitening_ridge")
            gain = whitening_gain(self._clusters, settings)
            self.judged = self._judge * gain
            self._seed = seed_model(self._clusters, self._clusters.directions * gain, settings)
            model = steps.assemble(self._seed)
            rows = self._fit._replace(features=self._fit.features * gain)
            self._assigned = (model, rows, infer(model, rows, shortlist=1))
        # Summed again each time, a block at a time: the sums are three times the model's size.
        sums = statistics(*self._assigned, steps.blocks)
        shared = steps.maximise_shared(next(sums), self._seed)
        return steps.assemble(
            shared, *(steps.maximise_block(s, shared, i) for i, s in enumerate(sums))
        )

    def log_odds(self, settings: Settings) -> np.ndarray:
        priors = settings.model_dump(exclude=set(TEMPERATURES))
        if priors != self._priors:
            self._priors, self._odds = priors, None
            self._odds = OddsScorer(self.model(settings), settings.value("tag_smoothing"))
        assert self._odds is not None
        return self._odds(self.judged, *map(settings.value, TEMPERATURES))


def search(sample: Sample, reduced: Reduced, settings: Settings) -> Candidate:
    """The best values of the open settings for one K."""
    folds: list[_Fold] = []

    def make_fold(fit: np.ndarray, judge: np.ndarray) -> Fold:
        folds.append(_Fold(sample, reduced, fit, judge, settings))
        return folds[-1].log_odds

    found = search_folds(sample, make_fold, settings, _open_settings(settings))
    if settings.scoring != "odds":
        scores = [scorer_for(f.model(found.settings), found.settings)(f.judged) for f in folds]
        found.held_out["held_scores"] = np.concatenate(scores)
    return found


def retune(
    sample: Sample, model: Parameters, held: Rows, settings: Settings, given: Settings
) -> Candidate:
    """The temperatures again, for a model that has seen far more than those of the search."""
    odds = OddsScorer(model, settings.value("tag_smoothing"))

    def held_out_odds(trial: Settings) -> np.ndarray:
        return odds(held.features, *map(trial.value, TEMPERATURES))

    names = [n for n in _open_settings(given.having(topics=settings.topics)) if n in TEMPERATURES]
    found = climb(settings, names, held_out_odds, sample, np.flatnonzero(sample.fold == 0))
    if settings.scoring != "odds":
        found.held_out["held_scores"] = scorer_for(model, found.settings)(held.features)
    return found


def _open_settings(settings: Settings) -> list[str]:
    """The settings that the user left to the search and that matter at this K."""
    idle = {"topic_temperature", "mean_prior", "tag_smoothing"} if settings.topics == 1 else set()
    if not settings.whiten:
        idle.add("whitening_ridge")
    return [name for name in settings.left_open() if name not in idle]
