"""What `annotate` says of the images that it scored: how unlike the training images they are, and
how each tag's rate among them differs from its rate before.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.methods.familiarity import Likeness
from distlda.models.rule import Rule
from distlda.storage import files
from distlda.storage.arrays import read_group
from distlda.storage.model import ModelFolder
from distlda.storage.tables import read_parquet
from distlda.training.calibration import DECISIONS, LEVELS

# A rate has moved if it differs by this factor, and by more than chance would make it.
MOVED_FACTOR, MOVED_STANDARD_ERRORS = 1.5, 4


class Rates(NamedTuple):
    images: int
    tags: Mapping[str, int]  # how many of them have each


class Sighting(NamedTuple):
    """Sums over images that were scored."""

    images: int = 0
    tags: Counter[str] = Counter()
    unlikeness: float = 0.0
    unusual: int = 0
    doubted: int = 0

    @classmethod
    def of(cls, images: int, given: pa.ChunkedArray, likeness: Likeness | None) -> "Sighting":
        if likeness is None:
            return cls(images, _count(given))
        counts = (int(mask.sum()) for mask in (likeness.is_unusual, likeness.is_doubted))
        return cls(images, _count(given), float(likeness.unlikeness.sum()), *counts)

    def plus(self, other: "Sighting") -> "Sighting":
        return Sighting(*(a + b for a, b in zip(self, other, strict=True)))  # type: ignore[operator]


def _count(tags: pa.ChunkedArray) -> Counter[str]:
    found = pc.value_counts(tags)
    return Counter(dict(zip(*(column.to_pylist() for column in found.flatten()), strict=True)))


def count_tags(
    engine: Engine, before: Rates | None, changes: str, parts: Sequence[str]
) -> Counter[str]:
    """Over a whole result. From the run's `changes` if it can be, so that the cost follows them."""
    total = Counter(before.tags if before else {})
    urls = [f"{changes}/{name}" for name in files.entries(changes)] if before else parts
    counting = _count_changes if before else _count_part
    for _, counts in engine.stream(task(counting, url=u) for u in urls if u.endswith(".parquet")):
        total.update(counts)
    return +total


def _count_part(url: str) -> Counter[str]:
    return _count(read_parquet(url, ["tag"])["tag"])


def _count_changes(url: str) -> Counter[str]:
    table = read_parquet(url, ["tag", "change"])
    is_added = pc.equal(table["change"], "added")
    counts = _count(table["tag"].filter(is_added))
    counts.subtract(_count(table["tag"].filter(pc.invert(is_added))))
    return counts


def training_rates(folder: ModelFolder, rule: Rule) -> Rates | None:
    """What the rule would have given the held-out training images, where that is on record."""
    if DECISIONS not in folder.group_urls or (rule.top_k and not rule.best_only):
        return None
    decisions, tags = read_group(folder.group_urls[DECISIONS]), folder.model["tags"]
    counts = decisions.get("examples", np.zeros(len(tags), int))
    if rule.thresholds is not None:
        levels = np.abs(LEVELS - rule.thresholds.clip(0, 1)[:, None]).argmin(axis=1)
        counts = decisions["given"][np.arange(len(tags)), levels] * (rule.thresholds <= 1)
    has_record = decisions["given"][:, 0] > 0
    columns = range(len(tags)) if rule.columns is None else rule.columns
    known = {tags[at]: int(counts[at]) for at in columns if has_record[at]}
    return Rates(folder.model["training"]["held_out"]["images"], known)


def describe_drift(
    seen: Sighting, total: Counter[str], earlier: Rates | None, trained: Rates | None
) -> dict[str, Any]:
    """For the summary. Rates are compared with the `earlier` result's, or else with training's."""
    before, rates, moved = earlier or trained, {}, {}
    for tag in sorted({*total, *(before.tags if before else ())}):
        now = seen.tags[tag] / seen.images if seen.images else None
        is_known = before and before.images and (earlier or tag in before.tags)
        then = before.tags.get(tag, 0) / before.images if before and is_known else None
        rates[tag] = {"images": total[tag], "before": then, "now": now}
        if before and now is not None and then is not None:
            # On this scale a share's standard error does not depend on the share.
            gap = abs(np.arcsin(np.sqrt(now)) - np.arcsin(np.sqrt(then)))
            errors = 2 * gap / np.sqrt(1 / seen.images + 1 / before.images)
            if errors > MOVED_STANDARD_ERRORS and max(now, then) > MOVED_FACTOR * min(now, then):
                moved[tag] = errors
    summary: dict[str, Any] = {
        "tag_rates": rates,
        "moved_tags": sorted(moved, key=lambda t: -moved[t]),
    }
    summary["rates_before"] = "result" if earlier else "training" if trained else None
    if seen.unlikeness:
        summary.update(unusual=seen.unusual, doubted=seen.doubted)
        summary["unlikeness"] = seen.unlikeness / seen.images
    return summary
