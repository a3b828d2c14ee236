"""The images to train on, as tasks that read them."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from dask.delayed import Delayed

from distlda.engine.tasks import constant, task
from distlda.errors import DistldaError
from distlda.methods.data import Rows, Size
from distlda.methods.familiarity import Strangers
from distlda.methods.interface import Method
from distlda.storage.blocks import TYPICAL_ENTRIES

SAMPLE_ROWS = 10_000


class Selection(NamedTuple):
    """Some of the images, chosen before their features are read."""

    keeps: Delayed  # gives a function from `Rows`, which may lack their features, to a mask
    share: float  # about how many pass


class Partitions(Protocol):
    def __call__(self, most_rows: int, selection: Selection | None = None) -> list[Delayed]:
        """Tasks that each give `Rows`, about this many at most."""


def _no_partitions(most_rows: int, selection: Selection | None = None) -> list[Delayed]:
    return []


@dataclass(frozen=True)
class TrainingSet:
    partitions: Partitions
    images: int
    width: int
    tag_images: np.ndarray  # (tags,): how many of the images have each, which may be none
    row_bytes: int
    # float32 (tags, width): `features @ names.T` is each image's cosine with each tag's name.
    names: np.ndarray | None = None
    # Images whose tags are unknown. They are not among `images`.
    untagged_images: int = 0
    untagged_partitions: Partitions = _no_partitions
    # `partitions` with no columns of features, for a source that can spare reading those.
    index: Partitions | None = None
    exclusive: bool | None = None  # whether the tags are exclusive classes; None to find out
    strangers: Strangers | None = None  # where the descriptor is an encoder

    @property
    def size(self) -> Size:
        counts = (self.images, self.width, self.tag_images, self.row_bytes, self.untagged_images)
        return Size(*counts, min(self.images, SAMPLE_ROWS), has_names=self.names is not None)

    @property
    def is_sampled(self) -> bool:
        return self.size.is_sampled

    def changed(self, change: Callable[[Delayed], Delayed]) -> "TrainingSet":
        """The set with each partition put through `change`."""

        def partitions(most_rows: int, selection: Selection | None = None) -> list[Delayed]:
            return [change(rows) for rows in self.partitions(most_rows, selection)]

        return replace(self, partitions=partitions)

    def has_names_for(self, method: Method) -> bool:
        return method.READS_NAMES and self.names is not None

    def check_trainable(self, method: Method) -> None:
        if self.has_names_for(method) and len(self.tag_images):
            if self.images + self.untagged_images == 0:
                raise DistldaError("Training needs at least one usable image.")
        elif method.USES_TAGS:
            check_tagged(self.images, self.size.tag_uses)


def check_tagged(images: int, tag_uses: int) -> None:
    if images < 2 or tag_uses == 0:
        raise DistldaError("Training needs at least two usable images with tags. Tag more of them.")


def in_partitions(rows: Rows) -> Partitions:
    """For rows that are in memory."""

    def partitions(most_rows: int) -> list[Delayed]:
        starts = range(0, len(rows.identity), most_rows)
        return [constant(rows.take(slice(start, start + most_rows))) for start in starts]

    return selecting(partitions)


def selecting(whole: Callable[[int], list[Delayed]]) -> Partitions:
    """For a source that has to read its rows in order to choose among them."""

    def partitions(most_rows: int, selection: Selection | None = None) -> list[Delayed]:
        if selection is None:
            return whole(most_rows)
        return [task(_select, rows, selection.keeps) for rows in whole(most_rows)]

    return partitions


def _select(rows: Rows, keeps: Callable[[Rows], np.ndarray]) -> Rows:
    return rows.take(keeps(rows))


def sparse_row_bytes(width: int) -> int:
    return 8 * min(width, TYPICAL_ENTRIES)
