"""Applying `methods.guards` to a training set, before a method sees it."""

from dataclasses import replace

import numpy as np
from dask.delayed import Delayed

from distlda.engine.fence import pull_in
from distlda.engine.tasks import task
from distlda.errors import DistldaError
from distlda.methods.data import Rows
from distlda.methods.guards import lack_counter_examples
from distlda.methods.interface import Method
from distlda.storage.arrays import Arrays
from distlda.training.data import TrainingSet


def keep_learnable_tags(data: TrainingSet, method: Method) -> tuple[TrainingSet, np.ndarray]:
    """The set without the examples of tags that cannot be learnt, and a mask of those that can."""
    one_sided = lack_counter_examples(data.tag_images, data.images)
    is_learnt = ~one_sided & ((data.tag_images > 0) | data.has_names_for(method))
    if not one_sided.any():
        return data, is_learnt
    if not is_learnt.any():
        raise DistldaError(
            "All the tagged images, or nearly all, have the same tags, so nothing shows what an "
            "image without them looks like. If the untagged images do not have these tags, pass "
            "--untagged-as-negative (untagged_as_negative=True in Python). Otherwise give some "
            "other images other tags."
        )
    cleared = data.changed(lambda rows: task(_clear_tags, rows, tags=one_sided))
    return replace(cleared, tag_images=data.tag_images * ~one_sided), is_learnt


def within_fence(data: TrainingSet, fence: Delayed) -> TrainingSet:
    return data.changed(lambda rows: task(_pull_in, rows, fence))


def _clear_tags(rows: Rows, tags: np.ndarray) -> Rows:
    kept = rows.tags.copy()
    kept.data[tags[kept.indices]] = False
    kept.eliminate_zeros()
    return rows._replace(tags=kept)


def _pull_in(rows: Rows, fence: Arrays) -> Rows:
    return rows._replace(features=pull_in(rows.features, fence))
