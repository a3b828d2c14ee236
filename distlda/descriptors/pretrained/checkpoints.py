"""From a published checkpoint to its identity and its graph."""

from types import ModuleType
from typing import Any

import safetensors

from distlda.descriptors.pretrained import dinov2, siglip
from distlda.descriptors.pretrained.pooling import REGIONS
from distlda.descriptors.pretrained.transformer import Transformer
from distlda.descriptors.pretrained.vit import build_graph
from distlda.descriptors.pretrained.weights import Weights, open_weights
from distlda.descriptors.registry import PATCHES
from distlda.errors import DistldaError

# Raise one when old and new features would no longer be comparable, so that they never mix.
RECIPE, PATCHES_RECIPE = 2, 1


def identify(name: str, weights: str | None) -> dict[str, Any]:
    with open_weights(_family(name).REPOSITORY, weights) as found:
        return _identity(name, found)


def build(name: str, weights: str | None) -> tuple[dict[str, Any], bytes]:
    with open_weights(_family(name).REPOSITORY, weights) as found:
        identity, model = _identity(name, found), read_transformer(name, found)
    return identity, build_graph(model, patches=name.endswith(PATCHES))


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


def _identity(name: str, weights: Weights) -> dict[str, Any]:
    sizes = _family(name).sizes(weights.config)
    if sizes is None:
        raise DistldaError(f"{weights.origin} is not {_family(name).SUPPORTED}. Check --weights.")
    side, width = sizes
    identity = {"name": name, "recipe": RECIPE, "weights": weights.digest(), "size": [side, side]}
    if name.endswith(PATCHES):
        return identity | {"recipe": PATCHES_RECIPE, "shape": [REGIONS**2, width], "dtype": "int8"}
    return identity | {"shape": [2 * width], "dtype": "float32"}
