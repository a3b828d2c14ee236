"""tr-mmLDA (Putthividhya et al. 2010): codewords and tags have topics of their own.

With z the shares of an image's topics, its caption's are softmax(x), and x ~ N(A z + mu, noise).
"""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array
from scipy.special import softmax

from distlda.methods.corr_lda import method as corr_lda
from distlda.methods.corr_lda.inference import infer
from distlda.methods.corr_lda.start import cluster_items, counts_by_topic
from distlda.methods.data import Rows
from distlda.methods.topic_model import DIMENSIONS, TopicMethod
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block

NOISE = 400.0
CAPTION_ROUNDS = 12
RIDGE = 0.03


class Settings(corr_lda.Settings):
    SEARCHED: ClassVar = {"temperature": (1.0, 1.4)} | corr_lda.Settings.SEARCHED

    caption_topics: int = Field(256, ge=1, le=2000, description="The number of topics for tags.")
    temperature: float | None = Field(
        None, gt=0, description="Divides log-likelihoods in scoring. Larger is softer."
    )


def _with_one(shares: np.ndarray) -> np.ndarray:
    return np.column_stack([shares, np.ones(len(shares), np.float32)])


def fit_captions(mean: np.ndarray, tags: csr_array, beta: np.ndarray) -> tuple[Any, ...]:
    """The most likely x for each image, by damped Newton steps, and its tags' posterior."""
    x, tags, alpha = mean.copy(), tags.astype(np.float32), np.full(mean.shape[1], 1e-9)
    uses = tags.sum(axis=1)[:, None]
    for done in range(CAPTION_ROUNDS + 1):
        theta, last = softmax(x, axis=1), done == CAPTION_ROUNDS
        found = infer(tags, beta, alpha, sums=last, point=True, rounds=1, warm_gamma=theta)
        if not last:
            gradient = found.gamma - uses * theta - (x - mean) / NOISE
            x += np.clip(0.7 * gradient / (uses * theta + 1 / NOISE), -1, 1)
    return x, found


class TrMmLdaSteps(corr_lda.CorrLdaSteps):
    def seed(self, rows: Rows) -> Arrays:
        captions = min(self.settings.caption_topics, self.settings.topics, rows.tags.shape[1])
        return super().seed(rows) | {
            "tag_counts": counts_by_topic(cluster_items(captions, rows.tags), rows.tags),
            "regression": np.zeros((self.settings.topics + 1, captions), np.float32),
        }

    def statistics(self, model: Arrays, rows: Rows) -> tuple[float, list[np.ndarray]]:
        alpha = model["alpha"]
        words = infer(rows.features, model["pi"], alpha, sums=True)
        z = _with_one(words.shares(alpha))
        mean = z @ model["regression"]
        x, tags = fit_captions(mean, rows.tags, model["beta"])
        bound = words.bounds.sum() + tags.bounds.sum() - np.square(x - mean).sum() / (2 * NOISE)
        z = z.astype(np.float64)
        return bound, [words.word_sums, tags.word_sums, words.log_theta(alpha), z.T @ z, z.T @ x]

    def shapes(self, earlier: Arrays) -> list[tuple[int, ...]]:
        regression = earlier["regression"].shape
        return [*super().shapes(earlier), (regression[0],) * 2, regression]

    def maximise(self, earlier: Arrays, items: int, *sums: np.ndarray) -> Arrays:
        regression = np.linalg.solve(sums[3] + RIDGE * np.eye(len(sums[3])), sums[4])
        maximised = super().maximise(earlier, items, *sums[:3])
        return maximised | {"regression": regression.astype(np.float32)}

    def topic_shares(self, model: Arrays, features: Block) -> np.ndarray:
        """Those of the caption."""
        x = _with_one(super().topic_shares(model, features)) @ model["regression"]
        return softmax(x / self.settings.value("temperature"), axis=1)


class TrMmLda(TopicMethod):
    Settings = Settings
    Steps = TrMmLdaSteps
    INPUT = "counts"
    DIMENSIONS = DIMENSIONS | {
        "tag_counts": ("tag", "caption_topic"),
        "regression": ("regressor", "caption_topic"),
    }


METHOD = TrMmLda()
