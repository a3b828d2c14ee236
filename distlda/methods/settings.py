"""What every method's settings share."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

from pydantic import Field, ValidationError

from distlda.methods.data import Size
from distlda.validation import Validated

MAX_TOPICS = 2000


class MethodSettings(Validated):
    # Left unset, each starts at its first number and moves by the second, a factor, for as long as
    # held-out accuracy rises.
    SEARCHED: ClassVar[dict[str, tuple[float, float]]] = {}
    # What `tune` tries when it is given nothing to try.
    TUNED: ClassVar[dict[str, tuple[Any, ...]]] = {}

    seed: int = Field(
        0, ge=0, lt=2**32, description="Decides the sample, the folds and any random start."
    )
    all_images: bool = Field(
        False, description="Fit every image of a large set, even where more of them add nothing."
    )

    def value(self, name: str) -> Any:
        """A searched setting: as it was set or chosen, or else where the search starts."""
        chosen = getattr(self, name)
        return self.SEARCHED[name][0] if chosen is None else chosen

    def left_open(self) -> tuple[str, ...]:
        return tuple(name for name in self.SEARCHED if getattr(self, name) is None)

    def having(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def is_valid(self) -> bool:
        """`having` checks nothing, and a search may step past a limit."""
        try:
            self.model_validate(dict(self))
        except ValidationError:
            return False
        return True

    def filled(self) -> Self:
        return self.having(**{name: self.value(name) for name in self.SEARCHED})

    @classmethod
    def taken_from(cls, settings: "MethodSettings") -> Self:
        return cls(**settings.model_dump(include=set(cls.model_fields)))


def topic_counts(size: Size, topics: int | None, counts: Sequence[int], least: int) -> list[int]:
    """`topics` if it was set, or else those of `counts` that leave a topic `least` images."""
    if topics is not None:
        return [max(1, min(topics, size.images))]
    most = max(1, size.sample_images // least)
    return [count for count in counts if count <= most] or [most]
