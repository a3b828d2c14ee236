"""What fitting any kind of method gives, before its scores are calibrated."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
from dask.delayed import Delayed

from distlda.engine.checkpoints import Groups
from distlda.storage.arrays import Arrays

HELD_OUT_DIMENSIONS = {"held_rows": ("held",), "held_scores": ("held", "tag")}


@dataclass(frozen=True)
class Fitted:
    groups: Groups
    settings: Any  # with every choice filled in
    held_out: Delayed | None  # gives `held_out_scores`; None if nothing could be held out
    report: dict[str, Any] = field(default_factory=dict)


def held_out_scores(rows: np.ndarray, scores: np.ndarray) -> Arrays:
    """The scores of these rows of the sample, from a fit that did not see them."""
    return {"held_rows": rows, "held_scores": scores}
