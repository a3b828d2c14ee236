"""From scores to the tags that an image is given."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distlda.errors import UsageError
from distlda.evaluation.metrics import best_tags
from distlda.keywords.hierarchy import is_under
from distlda.methods.curve import Calibration
from distlda.sources.tags import find_tags
from distlda.storage.arrays import read_group
from distlda.storage.model import ModelFolder
from distlda.training.calibration import DECISIONS
from distlda.training.thresholds import thresholds_for


@dataclass(frozen=True)
class Rule:
    top_k: int | None
    thresholds: np.ndarray | None  # for each of the model's tags; None leaves it to `top_k`
    columns: np.ndarray | None  # the tags that may be given, or None for all
    best_only: bool = False  # a class that may be given is given only where no other scores higher

    @classmethod
    def of(
        cls,
        folder: ModelFolder,
        top_k: int | None = None,
        threshold: float | None = None,
        precision: float | None = None,
        only_tags: Sequence[str] = (),
        skip_tags: Sequence[str] = (),
        by_tag: Mapping[str, float] | None = None,
    ) -> "Rule":
        tags = folder.model["tags"]

        def under(asked: Sequence[str]) -> list[int]:
            branches = [tags[at] for at in find_tags(asked, tags, folder.url)]
            return [at for at, tag in enumerate(tags) if any(is_under(tag, b) for b in branches)]

        kept = under(only_tags) if only_tags else range(len(tags))
        if top_k is None and not only_tags:
            kept = np.flatnonzero(~np.isin(tags, folder.model.get("held_back", []))).tolist()
        columns = np.setdiff1d(kept, under(skip_tags)).astype(int)
        if len(columns) == 0:
            raise UsageError("--only-tags and --skip-tags leave no tag.")
        calibration, limits = Calibration(**folder.model["calibration"]), threshold
        if precision is not None:
            url = folder.group_urls.get(DECISIONS)
            limits = thresholds_for(precision, read_group(url)) if url else precision  # type: ignore[assignment]
        best_only = calibration.is_exclusive and top_k is None and threshold is None
        if best_only:
            top_k = 1
        elif top_k is None and limits is None:
            limits = calibration.threshold
        thresholds = None
        if limits is not None or by_tag:
            thresholds = np.zeros(len(tags)) + (0 if limits is None else limits)
            for tag, own in (by_tag or {}).items():
                thresholds[find_tags([tag], tags, folder.url)] = own
        return cls(top_k, thresholds, columns if len(columns) < len(tags) else None, best_only)

    @property
    def threshold(self) -> float | None:
        """The lowest that any tag has."""
        if self.thresholds is None:
            return None
        return float(
            self.thresholds[slice(None) if self.columns is None else self.columns].min(initial=1)
        )

    def describe(self, tags: Sequence[str]) -> dict[str, Any]:
        """For a summary, where the tags' thresholds differ. One that cannot be given has None."""
        if self.thresholds is None or (len(set(self.thresholds)) == 1 and self.thresholds[0] <= 1):
            return {}
        columns = range(len(tags)) if self.columns is None else self.columns
        own = {tags[at]: float(self.thresholds[at]) for at in columns}
        return {"thresholds": {tag: limit if limit <= 1 else None for tag, limit in own.items()}}

    def choose(self, scores: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The row, rank (from 1) and column of each tag to give, by row and then by rank."""
        allowed = slice(None) if self.columns is None else self.columns
        every, scores = scores, scores[:, allowed]
        if self.thresholds is None:
            best = best_tags(scores, self.top_k or 1)
            rows, chosen = np.repeat(np.arange(len(scores)), best.shape[1]), best.ravel()
        else:
            passes = scores >= self.thresholds[allowed].astype(scores.dtype)
            # Several times as fast as `nonzero` in two dimensions.
            rows, chosen = np.divmod(np.flatnonzero(passes), scores.shape[1])
            chosen = chosen[np.lexsort((-scores[rows, chosen], rows))]
        ranks = np.arange(len(rows)) - np.searchsorted(rows, rows) + 1
        if self.top_k is not None:
            kept = ranks <= self.top_k
            if self.best_only:
                kept &= scores[rows, chosen] == every.max(axis=1)[rows]
            rows, ranks, chosen = rows[kept], ranks[kept], chosen[kept]
        return rows, ranks, chosen if self.columns is None else self.columns[chosen]
