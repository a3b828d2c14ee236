"""GM-LDA (Blei and Jordan 2003): an image's regions are Gaussian, and its tags multinomial.

Each run of a descriptor's numbers is a region. With its densities as the likelihoods of a codeword
of its own, a region goes through LDA's kernel.
"""

from collections.abc import Iterator
from typing import Any, ClassVar

import numpy as np
import scipy.sparse
from pydantic import Field
from scipy.sparse import csr_array

from distlda.engine import kmeans
from distlda.methods.corr_lda.inference import LEAST_LIKELIHOOD, Posterior, infer, smoothed
from distlda.methods.corr_lda.method import FIRST_ALPHA
from distlda.methods.corr_lda.start import ROUNDS, counts_by_topic
from distlda.methods.data import Rows
from distlda.methods.dirichlet import fit_alpha
from distlda.methods.topic_model import DIMENSIONS, TopicMethod, TopicSettings, TopicSteps
from distlda.storage.arrays import Arrays

_ROWS_AT_ONCE = 512


class RegionSettings(TopicSettings):
    regions: int = Field(
        5, ge=1, le=64, description="How many runs of features an image is cut into."
    )
    temperature: float | None = Field(
        None, gt=0, description="Divides log-likelihoods in scoring. Larger is softer."
    )


class Settings(RegionSettings):
    SEARCHED: ClassVar = {
        "temperature": (20.0, 1.7),
        "scoring_alpha": (1.5, 1.6),
        "tag_smoothing": (0.01, 4.0),
        "rarity": (0.15, 1.7),
    }

    alpha_cap: float = Field(
        0.1, ge=1e-5, description="The largest value of the Dirichlet prior on topic shares."
    )
    scoring_alpha: float | None = Field(
        None, gt=0, description="The mean of the Dirichlet prior in scoring."
    )


class GmLdaSteps(TopicSteps):
    def first_alpha(self) -> float:
        return min(self.settings.alpha_cap, FIRST_ALPHA)

    def regions(self, width: int) -> list[slice]:
        count = min(self.settings.regions, width)
        return [slice(width * i // count, width * (i + 1) // count) for i in range(count)]

    def seed(self, rows: Rows) -> Arrays:
        topics, x = self.settings.topics, rows.features
        means = kmeans.cluster(x, topics, ROUNDS)
        labels = kmeans.nearest(x, means)
        # Topics share each region's variance. Clusters of one or two images would make it zero.
        spread = np.square(x - means[labels]).mean(axis=0) + 0.1 * x.var(axis=0) + 1e-12
        return {
            "alpha": np.full(topics, self.first_alpha()),
            "means": means,
            "variances": np.array([spread[region].mean() for region in self.regions(x.shape[1])]),
            "tag_counts": counts_by_topic(kmeans.members(labels, topics), rows.tags),
        }

    def assemble(self, *groups: Arrays) -> Arrays:
        beta = smoothed(groups[0]["tag_counts"], self.settings.value("tag_smoothing"))
        return groups[0] | {"beta": beta}

    def densities(self, model: Arrays, x: np.ndarray, temperature: float) -> tuple[Any, ...]:
        """Each region as a codeword, its likelihoods, and the logarithm of what scaled them."""
        tables = []
        for region, variance in zip(self.regions(x.shape[1]), model["variances"], strict=True):
            middle = model["means"][:, region].mean(axis=0)
            some, means = x[:, region] - middle, model["means"][:, region] - middle
            squares = np.square(some).sum(axis=1)[:, None] + np.square(means).sum(axis=1)
            tables.append((some @ means.T - squares / 2) / np.float32(variance * temperature))
        table = np.stack(tables, axis=1).reshape(len(x) * len(tables), -1)
        peak = table.max(axis=1, keepdims=True)
        starts = np.arange(len(x) + 1) * len(tables)
        bags = csr_array((np.ones(len(table), np.float32), np.arange(len(table)), starts))
        return (
            bags,
            np.exp(np.maximum(table - peak, np.log(np.float32(LEAST_LIKELIHOOD)))),
            peak.sum(),
        )

    def explain(self, model: Arrays, rows: Rows) -> tuple[Posterior, float]:
        """`word_sums` has the regions' rows, and then the tags'."""
        bags, table, scale = self.densities(model, rows.features, 1.0)
        both = scipy.sparse.hstack([bags, rows.tags], format="csr")
        return infer(both, np.vstack([table, model["beta"]]), model["alpha"], sums=True), scale

    def statistics(self, model: Arrays, rows: Rows) -> tuple[float, list[np.ndarray]]:
        bound, regions = 0.0, self.regions(rows.features.shape[1])
        sums = mass, first, tags, log_theta = [np.zeros(shape) for shape in self.shapes(model)]
        for span in _spans(len(rows.identity)):
            some = Rows(*(column[span] for column in rows))
            found, scale = self.explain(model, some)
            shares = found.word_sums[: -len(tags)].reshape(len(some.identity), len(regions), -1)
            for number, region in enumerate(regions):
                first[:, region] += shares[:, number].T @ some.features[:, region]
                mass[:, region] += shares[:, number].sum(axis=0)[:, None]
            tags += found.word_sums[-len(tags) :]
            log_theta += found.log_theta(model["alpha"])
            bound += found.bounds.sum() + scale
        return bound, sums

    def shapes(self, earlier: Arrays) -> list[tuple[int, ...]]:
        return [earlier[name].shape for name in ("means", "means", "tag_counts", "alpha")]

    def maximise(self, earlier: Arrays, items: int, *sums: np.ndarray) -> Arrays:
        mass, first, tags, log_theta = sums
        means = (first + 1e-3 * earlier["means"]) / (mass + 1e-3)
        return {
            "alpha": self.next_alpha(earlier["alpha"], log_theta / items),
            "means": means.astype(np.float32),
            "tag_counts": tags.astype(np.float32),
        }

    def next_alpha(self, alpha: np.ndarray, mean_log_theta: np.ndarray) -> np.ndarray:
        return fit_alpha(alpha, mean_log_theta, self.settings.alpha_cap)

    def fold_in(self, model: Arrays, bags: csr_array, table: np.ndarray) -> np.ndarray:
        alpha = model["alpha"] * (self.settings.value("scoring_alpha") / model["alpha"].mean())
        return infer(bags, table, alpha).shares(alpha)

    def topic_shares(self, model: Arrays, features: np.ndarray) -> np.ndarray:
        temperature = self.settings.value("temperature")
        tables = (self.densities(model, features[s], temperature) for s in _spans(len(features)))
        return np.concatenate([self.fold_in(model, bags, table) for bags, table, _ in tables])


def _spans(rows: int) -> Iterator[slice]:
    return (slice(start, start + _ROWS_AT_ONCE) for start in range(0, rows, _ROWS_AT_ONCE))


class GmLda(TopicMethod):
    Settings: ClassVar[Any] = Settings
    Steps = GmLdaSteps
    DIMENSIONS = DIMENSIONS | {"means": ("topic", "feature"), "variances": ("region",)}


METHOD = GmLda()
