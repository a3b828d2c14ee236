"""PLSA-WORDS (Monay and Gatica-Perez): topics come from the tags alone, and codewords follow."""

from typing import ClassVar

import numpy as np
from pydantic import Field

from distlda.methods.corr_lda.inference import infer
from distlda.methods.corr_lda.method import CorrLdaSteps
from distlda.methods.corr_lda.start import cluster_items, counts_by_topic
from distlda.methods.data import Rows
from distlda.methods.topic_model import TopicMethod, TopicSettings
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block

# pLSA has no prior on theta. This much keeps its logarithm finite.
NO_PRIOR = 1e-7


class Settings(TopicSettings):
    SEARCHED: ClassVar = {
        "folding_rounds": (2, 2.0),
        "word_smoothing": (0.02, 4.0),
        "tag_smoothing": (0.01, 4.0),
        "rarity": (0.15, 1.7),
    }

    folding_rounds: int | None = Field(
        None, ge=1, description="Rounds of inference for a new item's topic shares."
    )
    word_smoothing: float | None = Field(
        None, ge=0, description="The prior count added to a topic's codewords."
    )


class PlsaSteps(CorrLdaSteps):
    def seed(self, rows: Rows) -> Arrays:
        members = cluster_items(self.settings.topics, rows.tags)
        return {
            "alpha": np.full(self.settings.topics, NO_PRIOR),
            "word_counts": counts_by_topic(members, rows.features),
            "tag_counts": counts_by_topic(members, rows.tags),
        }

    def statistics(self, model: Arrays, rows: Rows) -> tuple[float, list[np.ndarray]]:
        alpha = model["alpha"]
        tags = infer(rows.tags.astype(np.float32), model["beta"], alpha, sums=True, point=True)
        # One round leaves theta as the tags made it.
        words = infer(
            rows.features,
            model["pi"],
            alpha,
            rounds=1,
            warm_gamma=tags.gamma,
            sums=True,
            point=True,
        )
        return tags.bounds.sum() + words.bounds.sum(), [words.word_sums, tags.word_sums]

    def shapes(self, earlier: Arrays) -> list[tuple[int, ...]]:
        return super().shapes(earlier)[:2]

    def maximise(self, earlier: Arrays, items: int, *sums: np.ndarray) -> Arrays:
        return {"word_counts": sums[0].astype(np.float32), "tag_counts": sums[1].astype(np.float32)}

    def topic_shares(self, model: Arrays, features: Block) -> np.ndarray:
        alpha, rounds = model["alpha"], self.settings.value("folding_rounds")
        return infer(features, model["pi"], alpha, point=True, rounds=rounds).shares(alpha)


class Plsa(TopicMethod):
    Settings = Settings
    Steps = PlsaSteps
    INPUT = "counts"


METHOD = Plsa()
