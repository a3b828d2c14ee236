"""The default: kernel ridge, blended with csGM-LDA unless the tags' names do better."""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from distlda.methods import ridge
from distlda.methods.csgm_lda import method as csgm_lda
from distlda.methods.curve import CURVES, Calibration, mix_logits
from distlda.methods.data import Size
from distlda.methods.interface import Blend, Method, Model, Scorer, Topics
from distlda.methods.settings import MethodSettings

MEMBERS: dict[str, Method] = {"csgm-lda": csgm_lda.METHOD, "ridge": ridge.METHOD}
# Searching these takes half of csGM-LDA's time, and seldom moves them.
UNSEARCHED = ("offset_prior", "variance_prior", "tag_smoothing")


class Settings(csgm_lda.Settings, ridge.Settings):
    SEARCHED: ClassVar = csgm_lda.Settings.SEARCHED | ridge.Settings.SEARCHED

    blend: float | None = Field(None, ge=0, le=1, description="Ridge's weight in the blend.")


class Auto(Blend):
    MEMBERS = MEMBERS
    READS_NAMES = True
    THRESHOLD = ridge.METHOD.THRESHOLD
    # With thousands of images, 0.25 ranked better than 0 on folds.
    BLENDS = (0.85, 0.7, 0.5, 0.25, 1.0, 0.0)
    Settings = Settings
    DIMENSIONS: ClassVar = {
        **csgm_lda.METHOD.DIMENSIONS,
        **ridge.METHOD.DIMENSIONS,
        **{f"{name}-curve": (f"{name}-number",) for name in MEMBERS},
    }

    def member_settings(self, member: Method, settings: Any) -> Any:
        fixed = settings.having(**{name: settings.value(name) for name in UNSEARCHED})
        return super().member_settings(member, fixed)

    def may_skip_second(self, settings: Any, size: Size) -> bool:
        return settings.blend is None and not settings.all_images and not size.has_names

    def needs_first(self, settings: Any, size: Size, report: dict[str, Any]) -> bool:
        """Beside names that describe most tags, csGM-LDA adds nothing for its time."""
        fields = csgm_lda.Settings.model_fields
        own = fields.keys() - MethodSettings.model_fields.keys()
        if any(getattr(settings, key) != fields[key].default for key in own):
            return True
        if settings.blend is not None:
            return settings.blend < 1
        doubted = report.get("doubted_names")
        return doubted is None or 2 * len(doubted) > int(np.count_nonzero(size.tag_images))

    def make_scorer(self, model: Model, settings: Any) -> Scorer:
        if CURVES not in model:
            alone = ridge.METHOD if ridge.METHOD.GROUP in model else csgm_lda.METHOD
            return alone.make_scorer(model, settings)
        weights = {"csgm-lda": 1 - settings.blend, "ridge": settings.blend}
        weights = {name: weight for name, weight in weights.items() if weight}
        members = [
            (
                MEMBERS[name].make_scorer(model, settings),
                Calibration.from_array(model[CURVES][f"{name}-curve"]),
            )
            for name in weights
        ]

        def log_odds(features: np.ndarray) -> np.ndarray:
            logits = [curve.logits(score(features)) for score, curve in members]
            return mix_logits(logits, list(weights.values())) if len(logits) > 1 else logits[0]

        return log_odds

    def make_topics(self, model: Model, settings: Any) -> Topics | None:
        return csgm_lda.METHOD.make_topics(model, settings) if "shared" in model else None


METHOD = Auto()
