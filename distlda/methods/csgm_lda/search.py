"""Choosing K, the priors and the temperatures on held-out folds of the sample.

Each candidate is judged as its k-means start, which costs one cheap pass and no EM.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from distlda.evaluation.metrics import accuracy
from distlda.methods.calibration import Calibration, calibrate
from distlda.methods.csgm_lda.odds import OddsScorer
from distlda.methods.csgm_lda.parameters import Parameters
from distlda.methods.csgm_lda.scoring import scorer_for
from distlda.methods.csgm_lda.settings import SEARCHED, Settings
from distlda.methods.csgm_lda.start import Reduced, cluster, seed_model, whitening
from distlda.methods.csgm_lda.steps import CsGmSteps, count_blocks, infer, statistics
from distlda.methods.data import Rows
from distlda.methods.sample import SAMPLE_ROWS, Sample

TOPIC_COUNTS = (1, 4, 16, 64, 256)
IMAGES_PER_TOPIC = 30
TEMPERATURES = ("temperature", "topic_temperature")
MOST_MOVES = 5
# Smaller gains are noise, and leave the simpler or the default value in place.
MARGIN = 1e-3


class Candidate(NamedTuple):
    settings: Settings
    accuracy: float
    calibration: Calibration


def topic_counts(images: int, settings: Settings) -> list[int]:
    if settings.topics is not None:
        return [min(settings.topics, images)]
    most = max(1, min(images, SAMPLE_ROWS) // IMAGES_PER_TOPIC)
    return [count for count in TOPIC_COUNTS if count <= most]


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
        self._fit = sample.rows._replace(features=reduced.coordinates).take(fit)
        self._judge = reduced.coordinates[judge]
        self._clusters = cluster(self._fit.features, settings.topics or 1, settings)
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
            basis = whitening(self._clusters, settings)
            self.judged = self._judge @ basis
            self._seed = seed_model(self._clusters, basis, settings)
            model, rows = (
                steps.assemble(self._seed),
                self._fit._replace(features=self._fit.features @ basis),
            )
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


def search(
    sample: Sample, reduced: Reduced, settings: Settings, names: tuple[str, ...]
) -> Candidate:
    """The best values of the `names` settings for one K."""
    splits = sample.splits()
    folds = [_Fold(sample, reduced, fit, judge, settings) for fit, judge in splits]
    truth: csr_array = sample.rows.tags[np.concatenate([np.flatnonzero(j) for _, j in splits])]

    def held_out_odds(trial: Settings) -> np.ndarray:
        return np.concatenate([fold.log_odds(trial) for fold in folds])

    settings, best, log_odds = _climb(settings, names, held_out_odds, truth)
    if settings.scoring != "odds":
        log_odds = np.concatenate(
            [scorer_for(f.model(settings), settings)(f.judged) for f in folds]
        )
    return Candidate(settings, best, calibrate(log_odds, truth))


def retune(model: Parameters, held: Rows, settings: Settings, names: tuple[str, ...]) -> Candidate:
    """The temperatures and the calibration again, for a model unlike those of the search."""
    odds = OddsScorer(model, settings.value("tag_smoothing"))

    def held_out_odds(trial: Settings) -> np.ndarray:
        return odds(held.features, *map(trial.value, TEMPERATURES))

    temperatures = tuple(name for name in names if name in TEMPERATURES)
    settings, best, log_odds = _climb(settings, temperatures, held_out_odds, held.tags)
    if settings.scoring != "odds":
        log_odds = scorer_for(model, settings)(held.features)
    return Candidate(settings, best, calibrate(log_odds, held.tags))


def _climb(
    settings: Settings,
    names: tuple[str, ...],
    score: Callable[[Settings], np.ndarray],
    truth: csr_array,
) -> tuple[Settings, float, np.ndarray]:
    """Move each of the `names` settings in turn, for as long as that helps."""
    log_odds = score(settings)
    best = accuracy(log_odds, truth)
    for name in names:
        for factor in (1 / SEARCHED[name][1], SEARCHED[name][1]):
            before = settings
            for _ in range(MOST_MOVES):
                trial = settings.model_copy(update={name: settings.value(name) * factor})
                trial_log_odds = score(trial)
                found = accuracy(trial_log_odds, truth)
                if found <= best + MARGIN:
                    break
                settings, best, log_odds = trial, found, trial_log_odds
            if settings is not before:
                break
    return settings, best, log_odds


def open_settings(settings: Settings, topics: int) -> tuple[str, ...]:
    """The settings that the user left to the search and that matter at this K."""
    idle = {"topic_temperature", "mean_prior", "tag_smoothing"} if topics == 1 else set()
    if not settings.whiten:
        idle.add("whitening_ridge")
    return tuple(name for name in SEARCHED if getattr(settings, name) is None and name not in idle)


def choose(candidates: list[Candidate]) -> Candidate:
    """The fewest topics that do about as well as any."""
    best = max(candidate.accuracy for candidate in candidates)
    good = (candidate for candidate in candidates if candidate.accuracy >= best - MARGIN)
    return min(good, key=lambda candidate: candidate.settings.topics or 1)
