"""Corr-LDA's start, E-step, M-step and scoring."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from distlda.methods.corr_lda.inference import infer, smoothed
from distlda.methods.corr_lda.start import cluster_items, counts_by_topic
from distlda.methods.data import Rows
from distlda.methods.dirichlet import fit_alpha
from distlda.methods.topic_model import TopicMethod, TopicSettings, TopicSteps
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block

FIRST_ALPHA = 0.1


class Settings(TopicSettings):
    SEARCHED: ClassVar = {
        "scoring_alpha": (0.5, 1.6),
        "word_smoothing": (0.02, 4.0),
        "tag_smoothing": (0.01, 4.0),
        "rarity": (0.15, 1.7),
    }

    alpha_cap: float = Field(
        0.1, ge=1e-5, description="The largest value of the Dirichlet prior on topic shares."
    )
    scoring_alpha: float | None = Field(
        None, gt=0, description="The mean of the Dirichlet prior in scoring."
    )
    word_smoothing: float | None = Field(
        None, ge=0, description="The prior count added to a topic's codewords."
    )


class CorrLdaSteps(TopicSteps):
    def seed(self, rows: Rows) -> Arrays:
        members = cluster_items(self.settings.topics, rows.features, rows.tags)
        return {
            "alpha": np.full(self.settings.topics, min(self.settings.alpha_cap, FIRST_ALPHA)),
            "word_counts": counts_by_topic(members, rows.features),
            "tag_counts": counts_by_topic(members, rows.tags),
        }

    def assemble(self, *groups: Arrays) -> Arrays:
        (model,) = groups
        return model | {
            "pi": self.word_distributions(model),
            "beta": smoothed(model["tag_counts"], self.settings.value("tag_smoothing")),
        }

    def word_distributions(self, model: Arrays) -> np.ndarray:
        return smoothed(model["word_counts"], self.settings.value("word_smoothing"))

    def statistics(self, model: Arrays, rows: Rows) -> tuple[float, list[np.ndarray]]:
        alpha, log_beta = model["alpha"], np.log(model["beta"])
        found = infer(rows.features, model["pi"], alpha, rows.tags, log_beta, sums=True)
        return found.bounds.sum(), [found.word_sums, found.tag_sums, found.log_theta(alpha)]

    def shapes(self, earlier: Arrays) -> list[tuple[int, ...]]:
        return [earlier[name].shape for name in ("word_counts", "tag_counts", "alpha")]

    def maximise(self, earlier: Arrays, items: int, *sums: np.ndarray) -> Arrays:
        words, tags, log_theta = sums
        return {
            "alpha": fit_alpha(earlier["alpha"], log_theta / items, self.settings.alpha_cap),
            "word_counts": words.astype(np.float32),
            "tag_counts": tags.astype(np.float32),
        }

    def topic_shares(self, model: Arrays, features: Block) -> np.ndarray:
        # Under training's small alpha, an item would bet all on one or two topics.
        alpha = model["alpha"] * (self.settings.value("scoring_alpha") / model["alpha"].mean())
        return infer(features, model["pi"], alpha).shares(alpha)


class CorrLda(TopicMethod):
    Settings = Settings
    Steps = CorrLdaSteps
    INPUT = "counts"


METHOD = CorrLda()
