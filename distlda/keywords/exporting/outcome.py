"""What an export did, in a form whose size does not grow with the number of images."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, Self

ACTIONS = ("created", "updated", "removed", "unchanged")
LISTED_PROBLEMS = 1000


@dataclass
class Outcome:
    counts: Counter[str] = field(default_factory=Counter)  # of sidecars, by action or "failed"
    problems: list[str] = field(default_factory=list)
    changes: list[dict[str, Any]] = field(default_factory=list)  # kept only by a dry run

    def fail(self, problem: str, sidecars: int = 1) -> None:
        self.counts["failed"] += sidecars
        if len(self.problems) < LISTED_PROBLEMS:
            self.problems.append(problem)

    def __iadd__(self, other: Self) -> Self:
        self.counts.update(other.counts)
        self.problems += other.problems[: LISTED_PROBLEMS - len(self.problems)]
        self.changes += other.changes
        return self
