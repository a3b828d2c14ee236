"""From a pretrained encoder's weights to its spec and its graph."""

from types import ModuleType

from distlda.descriptors.catalogue import CHECKPOINTS, PATCHES
from distlda.descriptors.pretrained import cache, dinov2, siglip
from distlda.descriptors.pretrained.layout import REGIONS
from distlda.descriptors.pretrained.settings import PretrainedSettings
from distlda.descriptors.pretrained.transformer import VisionTower
from distlda.descriptors.pretrained.weights import Weights, open_weights, read_config
from distlda.errors import DistldaError, UsageError
from distlda.storage.specs import BlockSpec, Encoding, FramesSpec, VectorSpec

# Raise one when old and new features would no longer be comparable, so that they never mix.
RECIPE, PATCHES_RECIPE = 2, 1
_FAMILIES = {"dinov2": dinov2, "siglip": siglip}
_SIGLIP2_WORD_PIECES = 256_000


def identify(name: str, folder: str | None, settings: PretrainedSettings) -> BlockSpec:
    with open_weights(CHECKPOINTS[name.removesuffix(PATCHES)], folder) as weights:
        return _spec(name, weights, _grid(name, weights, settings))


def build(name: str, folder: str | None, settings: PretrainedSettings) -> tuple[BlockSpec, bytes]:
    with open_weights(CHECKPOINTS[name.removesuffix(PATCHES)], folder) as weights:
        grid = _grid(name, weights, settings)

        def assemble() -> bytes:
            from distlda.descriptors.pretrained.towers import vision_graph

            return vision_graph(read_tower(name, weights, grid), patches=name.endswith(PATCHES))

        key = [name, weights.digest, weights.config, grid, cache.code_digest()]
        return _spec(name, weights, grid), cache.remember("graphs", key, assemble)


def read_tower(name: str, weights: Weights, grid: int) -> VisionTower:
    with weights.reading() as file:
        return _family(name).read_vision(file, weights.config, grid)


def name_of(folder: str) -> str | None:
    """The descriptor whose weights are in a folder, if its configuration says so."""
    try:
        config = read_config(folder)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        return None
    if siglip.sizes(config):
        word_pieces = config.get("text_config", {}).get("vocab_size")
        return "siglip2" if word_pieces == _SIGLIP2_WORD_PIECES else "siglip"
    return "dinov2" if dinov2.sizes(config) else None


def _family(name: str) -> ModuleType:
    return _FAMILIES[CHECKPOINTS[name.removesuffix(PATCHES)].family]


def _grid(name: str, weights: Weights, settings: PretrainedSettings) -> int:
    """Patches along each side of the picture."""
    sizes = _family(name).sizes(weights.config)
    if sizes is None:
        raise DistldaError(f"{weights.origin} is not {_family(name).SUPPORTED}. Check --weights.")
    patch, usual_grid, _ = sizes
    if settings.resolution is None:
        return usual_grid
    grid = round(settings.resolution / patch)
    if grid < REGIONS:
        raise UsageError(f"{name} needs a resolution of at least {REGIONS * patch}.")
    return grid


def _spec(name: str, weights: Weights, grid: int) -> BlockSpec:
    patch, usual_grid, width = _family(name).sizes(weights.config)
    side, is_local = grid * patch, name.endswith(PATCHES)
    settings = {} if grid == usual_grid else {"resolution": side}
    encoding = Encoding(
        PATCHES_RECIPE if is_local else RECIPE, (side, side), weights.digest, settings
    )
    if is_local:
        return FramesSpec(name, REGIONS**2, width, encoding, "int8")
    return VectorSpec(name, 2 * width, encoding)
