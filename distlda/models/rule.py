"""From scores to the tags that an image is given."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from distlda.errors import UsageError
from distlda.evaluation.metrics import best_tags
from distlda.keywords.hierarchy import is_under
from distlda.sources.tags import find_tags
from distlda.storage.arrays import read_group
from distlda.storage.model import ModelFolder
from distlda.training.calibration import DECISIONS, threshold_for


@dataclass(frozen=True)
class Rule:
    top_k: int | None
    threshold: float | None
    columns: np.ndarray | None  # the tags that may be given, or None for all

    @classmethod
    def of(
        cls,
        folder: ModelFolder,
        top_k: int | None = None,
        threshold: float | None = None,
        precision: float | None = None,
        only_tags: Sequence[str] = (),
        skip_tags: Sequence[str] = (),
    ) -> "Rule":
        tags = folder.model["tags"]

        def under(asked: Sequence[str]) -> list[int]:
            branches = [tags[at] for at in find_tags(asked, tags, folder.url)]
            return [at for at, tag in enumerate(tags) if any(is_under(tag, b) for b in branches)]

        kept = under(only_tags) if only_tags else range(len(tags))
        columns = np.setdiff1d(kept, under(skip_tags)).astype(int)
        if len(columns) == 0:
            raise UsageError("--only-tags and --skip-tags leave no tag.")
        if precision is not None:
            url = folder.group_urls.get(DECISIONS)
            threshold = threshold_for(precision, read_group(url) if url else None, columns)
        elif top_k is None and threshold is None:
            threshold = folder.model["calibration"]["threshold"]
        return cls(top_k, threshold, columns if len(columns) < len(tags) else None)

    def choose(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, rank (from 1) and column of each tag to give, by row and then by rank."""
        scores = scores if self.columns is None else scores[:, self.columns]
        if self.top_k is not None:
            best = best_tags(scores, self.top_k)
            rows, chosen = np.repeat(np.arange(len(scores)), best.shape[1]), best.ravel()
        else:
            # Several times as fast as `nonzero` in two dimensions.
            rows, chosen = np.divmod(np.flatnonzero(scores >= self.threshold), scores.shape[1])
            chosen = chosen[np.lexsort((-scores[rows, chosen], rows))]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
        return rows, ranks, chosen if self.columns is None else self.columns[chosen]
