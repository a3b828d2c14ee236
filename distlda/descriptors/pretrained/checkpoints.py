"""From a published checkpoint to its spec and its graph."""

from types import ModuleType

import safetensors

from distlda.descriptors.pretrained import dinov2, siglip
from distlda.descriptors.pretrained.pooling import REGIONS
from distlda.descriptors.pretrained.transformer import Transformer
from distlda.descriptors.pretrained.vit import build_graph
from distlda.descriptors.pretrained.weights import Weights, open_weights
from distlda.descriptors.registry import PATCHES
from distlda.errors import DistldaError
from distlda.storage.specs import BlockSpec, Encoding, FramesSpec, VectorSpec

# Raise one when old and new features would no longer be comparable, so that they never mix.
RECIPE, PATCHES_RECIPE = 2, 1


def identify(name: str, weights: str | None) -> BlockSpec:
    with open_weights(_family(name).REPOSITORY, weights) as found:
        return _spec(name, found)


def build(name: str, weights: str | None) -> tuple[BlockSpec, bytes]:
    with open_weights(_family(name).REPOSITORY, weights) as found:
        spec, model = _spec(name, found), read_transformer(name, found)
    return spec, build_graph(model, patches=name.endswith(PATCHES))


def read_transformer(name: str, weights: Weights) -> Transformer:
    """Tensor by tensor, since over half of SigLIP's file is its text tower."""
    try:
        with safetensors.safe_open(weights.path, "numpy") as tensors:
            return _family(name).read_transformer(tensors.get_tensor, weights.config)
    except (safetensors.SafetensorError, KeyError) as error:
        raise DistldaError(
            f"The weights in {weights.origin} are incomplete ({error}). Download them again."
        ) from None


def _family(name: str) -> ModuleType:
    return {"dinov2": dinov2, "siglip": siglip}[name.removesuffix(PATCHES)]


def _spec(name: str, weights: Weights) -> BlockSpec:
    sizes = _family(name).sizes(weights.config)
    if sizes is None:
        raise DistldaError(f"{weights.origin} is not {_family(name).SUPPORTED}. Check --weights.")
    side, width = sizes
    if name.endswith(PATCHES):
        encoding = Encoding(PATCHES_RECIPE, (side, side), weights.digest())
        return FramesSpec(name, REGIONS**2, width, encoding, "int8")
    return VectorSpec(name, 2 * width, Encoding(RECIPE, (side, side), weights.digest()))
