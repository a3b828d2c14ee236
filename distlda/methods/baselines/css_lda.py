"""css-LDA (Rasiwasia and Vasconcelos 2013): each tag has an LDA of its own, and Bayes' rule scores.

Codeword r under tag c is the row c * codewords + r of one table, so LDA's kernel serves every tag.
"""

from typing import Any, ClassVar

import numpy as np
from pydantic import Field
from scipy.sparse import csr_array
from scipy.special import log_softmax

from distlda.methods.corr_lda.inference import LEAST_LIKELIHOOD, infer
from distlda.methods.corr_lda.start import cluster_items, counts_by_topic
from distlda.methods.data import Rows, Size
from distlda.methods.interface import Model
from distlda.methods.topic_model import TopicMethod, TopicSettings, TopicSteps
from distlda.storage.arrays import Arrays

ALPHA = 0.1
SCORING_ROUNDS = 5
_ENTRIES_AT_ONCE = 2**22


class Settings(TopicSettings):
    SEARCHED: ClassVar = {
        "temperature": (8.0, 1.7),
        "word_smoothing": (0.005, 4.0),
        "rarity": (0.15, 1.7),
    }
    TUNED: ClassVar = {"topics": (1, 4, 16)}

    temperature: float | None = Field(
        None, gt=0, description="Divides log-likelihoods in scoring. Larger is softer."
    )
    word_smoothing: float | None = Field(
        None, ge=0, description="The prior count added to a topic's codewords."
    )


def _under_tags(counts: csr_array, items: np.ndarray, tags: np.ndarray, size: int) -> csr_array:
    """A bag for each pair of an item and a tag."""
    bags = counts[items]
    columns = bags.indices + np.repeat(
        tags.astype(np.int64) * counts.shape[1], np.diff(bags.indptr)
    )
    return csr_array((bags.data, columns, bags.indptr), (len(items), size * counts.shape[1]))


class CssLdaSteps(TopicSteps):
    def seed(self, rows: Rows) -> Arrays:
        topics, (items, tags) = self.settings.topics, rows.tags.nonzero()
        members = cluster_items(topics, rows.features)[:, items]
        bags = _under_tags(rows.features, items, tags, rows.tags.shape[1])
        return {
            "alpha": np.full(topics, ALPHA),
            "word_counts": counts_by_topic(members, bags),
            "tag_counts": rows.tags.sum(axis=0)[:, None].astype(np.float32),
        }

    def assemble(self, *groups: Arrays) -> Arrays:
        (model,) = groups
        counts = model["word_counts"].reshape(len(model["tag_counts"]), -1, len(model["alpha"]))
        overall = counts.sum(axis=0).sum(axis=1) + 1e-6
        prior = self.settings.value("word_smoothing") * (1 + overall / overall.mean()) / 2 + 1e-20
        pi = counts + prior[:, None].astype(np.float32)
        pi /= pi.sum(axis=1, keepdims=True)
        return model | {"pi": np.maximum(pi, LEAST_LIKELIHOOD).reshape(-1, pi.shape[2])}

    def statistics(self, model: Arrays, rows: Rows) -> tuple[float, list[np.ndarray]]:
        items, tags = rows.tags.nonzero()
        bags = _under_tags(rows.features, items, tags, rows.tags.shape[1])
        found = infer(bags, model["pi"], model["alpha"], sums=True)
        return found.bounds.sum(), [found.word_sums, rows.tags.sum(axis=0)]

    def shapes(self, earlier: Arrays) -> list[tuple[int, ...]]:
        return [earlier["word_counts"].shape, earlier["tag_counts"].shape]

    def maximise(self, earlier: Arrays, items: int, *sums: np.ndarray) -> Arrays:
        return {"word_counts": sums[0].astype(np.float32), "tag_counts": sums[1].astype(np.float32)}

    def log_tag_shares(self, model: Arrays, features: csr_array) -> np.ndarray:
        count, size = features.shape[0], len(model["tag_counts"])
        bounds = np.empty((count, size))
        step = max(1, _ENTRIES_AT_ONCE // max(1, features.nnz))
        # Tag after tag, so that one tag's topics stay in the cache.
        for first in range(0, size, step):
            tags = np.arange(first, min(size, first + step))
            bags = _under_tags(
                features, np.tile(np.arange(count), len(tags)), tags.repeat(count), size
            )
            found = infer(bags, model["pi"], model["alpha"], rounds=SCORING_ROUNDS)
            bounds[:, tags] = found.bounds.reshape(len(tags), count).T
        prior = np.log(model["tag_counts"][:, 0] + 0.5)
        return log_softmax(bounds / self.settings.value("temperature") + prior, axis=1)


class CssLda(TopicMethod):
    Settings = Settings
    Steps = CssLdaSteps
    INPUT = "counts"
    DIMENSIONS = TopicMethod.DIMENSIONS | {"tag_counts": ("tag", "one")}
    TOPIC_COUNTS = (1, 2, 4, 8, 16)

    def parameters_per_topic(self, size: Size) -> int:
        return size.width * size.tags

    def make_topics(self, model: Model, settings: Any) -> None:
        """Each topic belongs to one tag, so there is nothing to tell."""


METHOD = CssLda()
