"""The classic descriptors as the registry sees them. Local ones go through the shared codebook."""

from typing import Any

from distlda.descriptors.catalogue import DESCRIPTORS
from distlda.descriptors.interface import Encoder, one_at_a_time
from distlda.descriptors.registry import import_named
from distlda.storage.specs import BlockSpec, Encoding, FramesSpec, VectorSpec

# Raise this when old and new features would no longer be comparable, so that they never mix.
RECIPE = 1
SIDE = 160


def identify(name: str, weights: str | None, settings: Any) -> BlockSpec:
    classic, encoding = DESCRIPTORS[name].classic, Encoding(RECIPE, (SIDE, SIDE))
    assert classic is not None
    if classic.frames:
        return FramesSpec(name, classic.frames, classic.width, encoding, classic.dtype)
    return VectorSpec(name, classic.width, encoding, classic.dtype)


def build(name: str, weights: str | None, settings: Any) -> tuple[BlockSpec, None]:
    return identify(name, weights, settings), None


def make_encoder(spec: BlockSpec, graph: None, provider: str) -> Encoder:
    import cv2

    cv2.setNumThreads(1)  # Dask supplies the threads.
    classic = DESCRIPTORS[spec.name].classic
    assert classic is not None
    return one_at_a_time(import_named(f"classic.{classic.function}"))
