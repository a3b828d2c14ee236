"""What Corr-LDA and the baseline topic models share: all but their E-steps and M-steps."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from distlda.engine.sums import Sums
from distlda.errors import DistldaError
from distlda.methods.data import Examples, Rows, Size
from distlda.methods.interface import EmMethod, Model, Scorer, Topics, Trial
from distlda.methods.settings import MAX_TOPICS, MethodSettings, topic_counts
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block

MOST_PARAMETERS = 100_000_000
# An item's gamma has a value for each topic.
GAMMAS_AT_ONCE = 2**24
DIMENSIONS = {
    "alpha": ("topic",),
    "word_counts": ("codeword", "topic"),  # expected counts, from which pi is smoothed
    "tag_counts": ("tag", "topic"),  # the same for beta
}


class TopicSettings(MethodSettings):
    TUNED: ClassVar = {"topics": (64, 256, 1024)}

    topics: int | None = Field(
        None,
        ge=1,
        le=MAX_TOPICS,
        description="The number of topics, K. If None, it is chosen on held-out rows.",
    )
    iterations: int | None = Field(
        None,
        ge=0,
        description="Run exactly this many iterations. If None, EM ends when it stops gaining.",
    )
    keep: Literal["best", "last"] = Field(
        "best", description="Keep the iteration that is best on held-out rows, or the last."
    )
    tag_smoothing: float | None = Field(
        None, ge=0, description="The prior count added to a topic's tags."
    )
    rarity: float | None = Field(
        None, ge=0, description="A score is divided by the frequency of its tag to this power."
    )


@dataclass(frozen=True)
class TopicSteps:
    """The `Steps` of a model that is one group. Its statistics are a few dense arrays."""

    settings: Any
    ranges: ClassVar[int] = 0

    def seed(self, rows: Rows) -> Arrays:
        raise NotImplementedError

    def assemble(self, *groups: Arrays) -> Arrays:
        """The saved arrays, and the distributions that they stand for."""
        raise NotImplementedError

    def statistics(self, model: Arrays, rows: Rows) -> tuple[float, list[np.ndarray]]:
        """The bound, and arrays that add up over rows."""
        raise NotImplementedError

    def shapes(self, earlier: Arrays) -> list[tuple[int, ...]]:
        """Those of the statistics."""
        raise NotImplementedError

    def maximise(self, earlier: Arrays, items: int, *sums: np.ndarray) -> Arrays:
        raise NotImplementedError

    def topic_shares(self, model: Arrays, features: Block) -> np.ndarray:
        """(items, K), from the features alone."""
        raise NotImplementedError

    def log_tag_shares(self, model: Arrays, features: Block) -> np.ndarray:
        """Corr-LDA's Eq. 3.9, over the item's length."""
        return np.log(self.topic_shares(model, features) @ model["beta"].T)

    def score(self, model: Arrays, features: Block) -> np.ndarray:
        return self.favour_rare(model, self.log_tag_shares(model, features))

    def favour_rare(self, model: Arrays, log_shares: np.ndarray) -> np.ndarray:
        uses = np.log(model["tag_counts"].sum(axis=1) + 0.5)
        return (log_shares - self.settings.value("rarity") * uses).astype(np.float32)

    def expect(self, model: Arrays, rows: Rows) -> list[Sums]:
        bound, arrays = self.statistics(model, rows)
        pieces = [np.array([bound, len(rows.identity)]), *(array.ravel() for array in arrays)]
        return [Sums(np.zeros(1, np.int64), np.concatenate(pieces, dtype=np.float64)[None])]

    def maximise_shared(self, sums: Sums, earlier: Arrays) -> Arrays:
        shapes = self.shapes(earlier)
        pieces = np.split(sums.rows[0, 2:], np.cumsum([math.prod(s) for s in shapes[:-1]]))
        arrays = (piece.reshape(shape) for piece, shape in zip(pieces, shapes, strict=True))
        return earlier | self.maximise(earlier, int(sums.rows[0, 1]), *arrays)

    def maximise_range(self, sums: Sums, shared: Arrays, index: int) -> Arrays:
        raise NotImplementedError("there are no ranges of tags")

    def objective(self, sums: Sums) -> float:
        return float(sums.rows[0, 0] / sums.rows[0, 1])


class TopicMethod(EmMethod):
    Steps: ClassVar[type[TopicSteps]]
    DIMENSIONS = DIMENSIONS
    TOPIC_COUNTS: ClassVar[Sequence[int]] = (16, 64, 256, 1024, MAX_TOPICS)
    IMAGES_PER_TOPIC: ClassVar[int] = 2

    def parameters_per_topic(self, size: Size) -> int:
        return size.width + size.tags

    def candidates(self, size: Size, settings: Any) -> list[Any]:
        counts = topic_counts(size, settings.topics, self.TOPIC_COUNTS, self.IMAGES_PER_TOPIC)
        most = MOST_PARAMETERS // self.parameters_per_topic(size)
        if counts[0] > most:
            raise DistldaError(
                f"{counts[0]:,} topics would pass the limit of {MOST_PARAMETERS:,} parameters. "
                f"Use at most {most:,}, or fewer codewords or tags."
            )
        return [settings.having(topics=count) for count in counts if count <= most]

    def make_trial(
        self, examples: Examples, prepared: Any, fit: np.ndarray, judge: np.ndarray, settings: Any
    ) -> Trial:
        """The model is EM's start, which costs one pass."""
        steps = self.Steps(settings)
        rows, held = examples.rows.take(fit), examples.rows.features[judge]
        seed = steps.seed(rows)
        start = steps.maximise_shared(steps.expect(steps.assemble(seed), rows)[0], seed)
        inferred: dict[Any, np.ndarray] = {}

        def score(tried: Any) -> np.ndarray:
            changed, key = replace(steps, settings=tried), tried.having(rarity=None)
            if key not in inferred:
                inferred.clear()
                inferred[key] = changed.log_tag_shares(changed.assemble(start), held)
            return changed.favour_rare(start, inferred[key])

        return score

    def start(
        self, examples: Examples, size: Size, prepared: Any, fit: np.ndarray, settings: Any
    ) -> Model:
        return {"shared": self.Steps(settings).seed(examples.rows.take(fit))}

    def steps(self, size: Size, settings: Any) -> TopicSteps:
        return self.Steps(settings)

    def partition_rows(self, size: Size, settings: Any, slots: int) -> int:
        most_rows = min(GAMMAS_AT_ONCE // settings.topics, 2**26 // size.row_bytes)
        return size.even_rows(most_rows, slots)

    def make_scoring_trial(
        self, fixed: Model, assembled: Any, features: Block, settings: Any
    ) -> Trial:
        return lambda tried: self.Steps(tried).score(assembled, features)

    def make_scorer(self, model: Model, settings: Any) -> Scorer:
        steps = self.Steps(settings)
        return partial(steps.score, steps.assemble(model["shared"]))

    def make_topics(self, model: Model, settings: Any) -> Topics | None:
        steps = self.Steps(settings)
        arrays = steps.assemble(model["shared"])
        uses = arrays["tag_counts"].sum(axis=0)
        return Topics(uses / uses.sum(), arrays["beta"].T, partial(steps.topic_shares, arrays))
