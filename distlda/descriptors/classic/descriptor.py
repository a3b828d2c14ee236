"""The classic descriptors as the registry sees them. Local ones go through the shared codebook."""

from importlib import import_module
from typing import Any

from distlda.descriptors.registry import Encoder
from distlda.storage.specs import BlockSpec, Encoding, FramesSpec, VectorSpec

# Raise this when old and new features would no longer be comparable, so that they never mix.
RECIPE = 1
SIDE = 160
# Each one's function, the shape that it gives (for frames, about), and its type.
_DESCRIPTORS = {
    "colour": ("histograms.colour_histograms", [144], "float32"),
    "lbp": ("histograms.binary_patterns", [590], "float32"),
    "dense-sift": ("sift.dense_sift", [320, 128], "uint8"),
    "harris-sift": ("sift.harris_laplace_sift", [200, 128], "uint8"),
    "cpam-achromatic": ("cpam.achromatic_patterns", [1600, 16], "uint8"),
    "cpam-chromatic": ("cpam.chromatic_patterns", [1600, 8], "int8"),
}


def identify(name: str, weights: str | None, settings: Any) -> BlockSpec:
    _, shape, dtype = _DESCRIPTORS[name]
    encoding = Encoding(RECIPE, (SIDE, SIDE))
    if len(shape) == 2:
        return FramesSpec(name, shape[0], shape[1], encoding, dtype)
    return VectorSpec(name, shape[0], encoding, dtype)


def build(name: str, weights: str | None, settings: Any) -> tuple[BlockSpec, None]:
    return identify(name, weights, settings), None


def make_encoder(spec: BlockSpec, graph: None, provider: str) -> Encoder:
    import cv2

    cv2.setNumThreads(1)  # Dask supplies the threads.
    module, _, function = _DESCRIPTORS[spec.name][0].partition(".")
    return getattr(import_module(f"{__package__}.{module}"), function)
