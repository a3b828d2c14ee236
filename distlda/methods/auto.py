"""The default: csGM-LDA and kernel ridge, each calibrated, blended by a weight chosen on folds."""

from typing import Any, ClassVar

import numpy as np
from dask.delayed import Delayed
from pydantic import Field

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.engine.tasks import pick, task
from distlda.evaluation.metrics import accuracy, mean_average_precision
from distlda.methods import ridge
from distlda.methods.calibration import Calibration, calibrate
from distlda.methods.csgm_lda import method as csgm_lda
from distlda.methods.data import TrainingSet
from distlda.methods.registry import Fitted, Method, Scorer, Topics
from distlda.methods.sample import Sample
from distlda.storage.arrays import Arrays

MEMBERS: dict[str, Method] = {"csgm-lda": csgm_lda.METHOD, "ridge": ridge.METHOD}
# Ridge's weight, the usual one first. With thousands of images, 0.25 ranked better than 0 on folds.
BLENDS = (0.85, 0.7, 0.5, 0.25, 1.0)
# Another must gain this over the root of the number of true tags: on a small set, the part with
# more settings chosen on the same folds looks better than it is.
SURE_GAIN = 0.6
# csGM-LDA raises F1 and can lower mAP. A blend may cost no more than this.
MAP_GIVEN_UP = 0.002
# Searching these takes half of csGM-LDA's time, and seldom moves them.
UNSEARCHED = ("mean_prior", "offset_prior", "variance_prior", "tag_smoothing")


class Settings(csgm_lda.Settings, ridge.Settings):
    SEARCHED: ClassVar = csgm_lda.Settings.SEARCHED | ridge.Settings.SEARCHED

    blend: float | None = Field(None, ge=0, le=1)


def _mix(logits: list[np.ndarray], weights: list[float]) -> np.ndarray:
    """Of the log-odds. At the usual weight, a mean of probabilities did worse on folds."""
    return np.tensordot(np.array(weights, np.float32), np.array(logits, np.float32), 1)


def _choose_blend(
    sample: Sample, *held_outs: Arrays, blends: tuple[float, ...]
) -> tuple[float, dict[str, float], Arrays, Arrays]:
    rows = np.intersect1d(held_outs[0]["held_rows"], held_outs[1]["held_rows"])
    truth, logits, curves = sample.rows.tags[rows], [], {}
    for name, held in zip(MEMBERS, held_outs, strict=True):
        curve = calibrate(held["held_scores"], sample.rows.tags[held["held_rows"]])
        shared = np.intersect1d(held["held_rows"], rows, return_indices=True)[1]
        logits.append(curve.logits(held["held_scores"][shared]))
        curves[f"{name}-curve"] = curve.to_array()
    mixed = {blend: _mix(logits, [1 - blend, blend]) for blend in {0, 1, *blends}}
    usual, needed, folds = blends[0], SURE_GAIN / max(1, truth.nnz) ** 0.5, sample.fold[rows]
    ranking = {blend: mean_average_precision(mixed[blend], truth, folds) for blend in blends}
    good = [blend for blend in blends if ranking[blend] >= ranking[usual] - MAP_GIVEN_UP]
    blend = max(good, key=lambda b: accuracy(mixed[b], truth, folds) + needed * (b == usual))
    # Shown to users, so ranked as one set: within a small fold, any tag is easy to rank.
    shown = {"csgm-lda": 0, "ridge": 1, "blend": blend}
    by_part = {name: accuracy(mixed[weight], truth) for name, weight in shown.items()}
    held_out = {"held_rows": rows, "held_scores": mixed[blend]}
    return blend, by_part, curves, held_out


class Auto(Method):
    Settings = Settings
    DIMENSIONS: ClassVar = {
        **csgm_lda.METHOD.DIMENSIONS,
        **ridge.METHOD.DIMENSIONS,
        **{f"{name}-curve": (f"{name}-number",) for name in MEMBERS},
    }

    def fit(
        self, engine: Engine, data: TrainingSet, sample: Delayed, settings: Any, saved: Checkpoints
    ) -> Fitted:
        settings = settings.having(**{name: settings.value(name) for name in UNSEARCHED})
        own = saved.inside("ridge")
        found = ridge.METHOD.on_sample(data, sample, ridge.Settings.part_of(settings))
        found = found if own.state else engine.begin(found)
        topics = csgm_lda.METHOD.fit(
            engine, data, sample, csgm_lda.Settings.part_of(settings), saved.inside("csgm-lda")
        )
        regression = ridge.METHOD.finish(engine, data, sample, found, own)
        blends = BLENDS if settings.blend is None else (settings.blend,)
        held_outs = (
            fitted.held_out for fitted in (topics, regression) if fitted.held_out is not None
        )
        (chosen,) = engine.persist(task(_choose_blend, sample, *held_outs, blends=blends))
        blend, by_part = engine.compute(pick(chosen, 0), pick(chosen, 1))
        return Fitted(
            topics.parts | regression.parts | {"curves": pick(chosen, 2)},
            Settings(**dict(topics.settings) | dict(regression.settings), blend=blend),
            pick(chosen, 3),
            topics.report | {"accuracy_by_part": by_part},
        )

    def make_scorer(self, parts: dict[str, Arrays], settings: Any) -> Scorer:
        weights = {"csgm-lda": 1 - settings.blend, "ridge": settings.blend}
        weights = {name: weight for name, weight in weights.items() if weight}
        members = [
            (
                MEMBERS[name].make_scorer(parts, settings),
                Calibration.from_array(parts["curves"][f"{name}-curve"]),
            )
            for name in weights
        ]

        def log_odds(features: np.ndarray) -> np.ndarray:
            logits = [curve.logits(score(features)) for score, curve in members]
            return _mix(logits, list(weights.values()))

        return log_odds

    def make_topics(self, parts: dict[str, Arrays], settings: Any) -> Topics | None:
        return csgm_lda.METHOD.make_topics(parts, settings)


METHOD = Auto()
