"""Choosing between the two scoring rules."""

from functools import partial

from distlda.methods.csgm_lda.odds import OddsScorer
from distlda.methods.csgm_lda.parameters import Parameters
from distlda.methods.csgm_lda.settings import Settings
from distlda.methods.interface import Scorer


def scorer_for(model: Parameters, settings: Settings) -> Scorer:
    """From projected features to log-odds."""
    temperature = settings.value("temperature")
    if settings.scoring == "odds":
        odds = OddsScorer(model, settings.value("tag_smoothing"))
        topic_temperature = settings.value("topic_temperature")
        return partial(odds, temperature=temperature, topic_temperature=topic_temperature)
    from distlda.methods.csgm_lda.monte_carlo import draw_thetas, monte_carlo_log_odds

    thetas = draw_thetas(model.alpha, settings.samples, settings.seed)
    return partial(monte_carlo_log_odds, model, thetas=thetas, temperature=temperature)
