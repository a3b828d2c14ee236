"""LGUTV as the registry sees it. A store holds pixels, and the fit belongs to the model."""

from typing import Any

import numpy as np
from dask.delayed import Delayed

from distlda.descriptors.interface import Encoder, Transform, one_at_a_time
from distlda.descriptors.lgutv.parts import DIMENSIONS, bases_of, scaling_of
from distlda.descriptors.lgutv.projection import describe
from distlda.descriptors.lgutv.settings import Settings
from distlda.descriptors.registry import Images
from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.storage.arrays import Arrays
from distlda.storage.specs import BlockSpec, Encoding, PixelsSpec

__all__ = ["DIMENSIONS", "build", "fit", "identify", "make_encoder", "make_transform"]

# Raise this when old and new pixels would no longer be comparable.
RECIPE = 1


def identify(name: str, weights: str | None, settings: Settings) -> BlockSpec:
    sides = {"height": settings.height, "width": settings.width}
    return PixelsSpec("lgutv", Encoding(RECIPE, (settings.width, settings.height), settings=sides))


def build(name: str, weights: str | None, settings: Settings) -> tuple[BlockSpec, None]:
    return identify(name, weights, settings), None


def make_encoder(spec: BlockSpec, graph: None, provider: str) -> Encoder:
    return one_at_a_time(np.asarray)


def fit(
    engine: Engine, images: Images, settings: Settings, saved: Checkpoints
) -> tuple[Delayed, dict[str, Any]]:
    from distlda.descriptors.lgutv import fitting

    return fitting.fit(engine, images, settings, saved)


def make_transform(arrays: Arrays) -> Transform:
    scaling, bases = scaling_of(arrays), bases_of(arrays)

    def transform(pixels: np.ndarray) -> np.ndarray:
        cores = describe(pixels, scaling, bases)
        # A descriptor's length is mostly the picture's contrast, which says little of its tags.
        return cores / np.maximum(np.linalg.norm(cores, axis=1, keepdims=True), 1e-3)

    return transform
