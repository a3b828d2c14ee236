"""From features to log-odds: one of the two scoring rules, and what names add to it."""

from typing import NamedTuple

import numpy as np

from distlda.methods.csgm_lda import naming
from distlda.methods.csgm_lda.odds import OddsScorer
from distlda.methods.csgm_lda.parameters import Parameters, project
from distlda.methods.csgm_lda.settings import TEMPERATURES, Settings
from distlda.methods.interface import Model
from distlda.methods.names import name_log_odds
from distlda.storage.arrays import Arrays


class Images(NamedTuple):
    """Images as scoring takes them."""

    v: np.ndarray  # (images, components)
    prior: np.ndarray | None  # (images, tags): the log-odds by the tags' names, if there are any

    @classmethod
    def of(cls, features: np.ndarray, model: Model) -> "Images":
        prior = name_log_odds(model["names"], features) if "names" in model else None
        return cls(project(features, model["projection"]), prior)


class Scoring:
    """`model` is None if there was no tagged image. Only `SCORING_SETTINGS` may differ by call."""

    def __init__(self, model: Parameters | None, settings: Settings) -> None:
        self._model, self._odds = model, None
        if model is not None and settings.scoring == "odds":
            self._odds = OddsScorer(model, settings.value("tag_smoothing"), settings.scored_pairs)
            # The scorer has its own copy of the pairs' Gaussians, which are most of a large model.
            self._model = model._replace(
                mean=model.mean[:0].copy(), precision=model.mean[:0].copy()
            )

    def absorb(self, projection: Arrays) -> Arrays:
        """What is left of `projection` to apply, once the scorer has taken over what it can."""
        if self._odds is not None and self._odds.absorb(projection["basis"]):
            return {"centre": projection["centre"]}
        return projection

    def __call__(
        self, images: Images, settings: Settings, untagged: Arrays | None = None
    ) -> np.ndarray:
        if images.prior is None:
            return self._by_examples(images.v, settings)
        weight, share = naming.name_weights(self._model, settings)
        added = images.prior - share
        if untagged is not None:
            added += settings.untagged_weight * naming.untagged_log_ratio(images.v, untagged)
        if self._model is None:
            return added
        return self._by_examples(images.v, settings) + weight * added

    def _by_examples(self, v: np.ndarray, settings: Settings) -> np.ndarray:
        if self._odds is not None:
            return self._odds(v, *map(settings.value, TEMPERATURES))
        from distlda.methods.csgm_lda.monte_carlo import draw_thetas, monte_carlo_log_odds

        assert self._model is not None
        thetas = draw_thetas(self._model.alpha, settings.samples, settings.seed)
        return monte_carlo_log_odds(self._model, v, thetas, settings.value("temperature"))
