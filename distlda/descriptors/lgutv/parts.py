"""LGUTV's arrays, as they are saved."""

from collections.abc import Sequence

import numpy as np

from distlda.descriptors.lgutv.projection import Basis, Scaling
from distlda.storage.arrays import Arrays

_FACTORS = ("channel_factor", "y_factor", "x_factor")
DIMENSIONS = {
    "mean": ("channel", "y", "x"),
    "gain": ("channel",),
    "channel_factor": ("group", "channel", "core_channel"),
    "y_factor": ("group", "y", "core_y"),
    "x_factor": ("group", "x", "core_x"),
    # In checkpoints only.
    "neighbour": ("image", "rank"),
    "group_of": ("image",),
}


def pack_bases(bases: Sequence[Basis]) -> Arrays:
    return {name: np.stack([basis[mode] for basis in bases]) for mode, name in enumerate(_FACTORS)}


def bases_of(arrays: Arrays) -> list[Basis]:
    return list(zip(*(arrays[name] for name in _FACTORS), strict=True))


def scaling_of(arrays: Arrays) -> Scaling:
    return Scaling(arrays["mean"], arrays["gain"])
