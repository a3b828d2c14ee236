"""Plain LDA: Corr-LDA's steps on items with no tags. Its topics take the tags' place."""

from functools import partial
from typing import Any

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array

from distlda.methods.corr_lda.inference import infer
from distlda.methods.corr_lda.method import CorrLda, CorrLdaSteps
from distlda.methods.interface import Model, Scorer, Topics
from distlda.methods.settings import MAX_TOPICS, MethodSettings
from distlda.storage.arrays import Arrays


class Settings(MethodSettings):
    topics: int = Field(20, ge=1, le=MAX_TOPICS, description="The number of topics.")
    iterations: int | None = Field(
        None,
        ge=0,
        description="Run exactly this many iterations. If None, EM ends when it stops gaining.",
    )
    alpha_cap: float = Field(
        1.0, ge=1e-5, description="The largest value of the Dirichlet prior on topic shares."
    )
    word_smoothing: float = Field(
        0.02, ge=0, description="The prior count added to a topic's codewords."
    )


class LdaSteps(CorrLdaSteps):
    def assemble(self, *groups: Arrays) -> Arrays:
        (model,) = groups
        return model | {"pi": self.word_distributions(model), "beta": model["tag_counts"]}

    def topic_shares(self, model: Arrays, features: csr_array) -> np.ndarray:
        """The posterior mean of theta."""
        gamma = infer(features, model["pi"], model["alpha"]).gamma
        return gamma / gamma.sum(axis=1, keepdims=True)

    def bound(self, model: Arrays, features: csr_array) -> float:
        return float(infer(features, model["pi"], model["alpha"]).bounds.sum())


class Lda(CorrLda):
    Settings = Settings  # type: ignore[assignment]
    Steps = LdaSteps
    USES_TAGS = False
    CONVERGED = 2e-4

    def most_iterations(self, settings: Any) -> int:
        return 50

    def make_scorer(self, model: Model, settings: Any) -> Scorer:
        shares = self.make_topics(model, settings).of_items

        def log_odds(features: csr_array) -> np.ndarray:
            theta = shares(features)
            return np.log(theta / np.maximum(1 - theta, 1e-7))

        return log_odds

    def make_topics(self, model: Model, settings: Any) -> Topics:
        steps = LdaSteps(settings)
        arrays = steps.assemble(model["shared"])
        sizes = arrays["word_counts"].sum(axis=0) + 1e-30
        return Topics(sizes / sizes.sum(), arrays["pi"].T, partial(steps.topic_shares, arrays))


METHOD = Lda()
