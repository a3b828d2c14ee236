"""The features of pictures that are no photos, by which a model knows such pictures."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from distlda.descriptors.encoder import load_encoders
from distlda.descriptors.pretrained import cache
from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.features.in_memory import encode_images
from distlda.methods.familiarity import Strangers
from distlda.storage.descriptor import SavedDescriptor

_SIDE = 224
_COLOURS = ((0, 0, 0), (128, 128, 128), (255, 255, 255), (40, 90, 220), (220, 60, 40))
_SQUARES, _STRIPES, _LETTERS = (3, 20), (10,), (10, 18, 32)  # sizes, in pixels
_WORDS = (
    "This document describes the terms of the agreement between both parties, including any "
    "information, results, conditions and requirements that may be provided in the following "
    "section. Please read each page of the report before use, and keep a copy for your records."
)


def stranger_features(engine: Engine, descriptor: SavedDescriptor) -> Strangers | None:
    """None unless the descriptor is one network that gives a vector."""
    if descriptor.spec.layout.forms != ("dense",) or descriptor.graphs[0] is None:
        return None

    def encode() -> bytes:
        return engine.compute(task(_encode, descriptor=descriptor))[0].tobytes()

    # Kept, because loading the encoder would be much of a training from stored features.
    recipe = [descriptor.to_json(), _COLOURS, _SQUARES, _STRIPES, _LETTERS, _WORDS]
    data = np.frombuffer(cache.remember("strangers", recipe, encode), np.float32)
    features = data.reshape(-1, *descriptor.spec.blocks[0].shape)  # type: ignore[union-attr]
    return Strangers(*np.split(features, [len(_COLOURS) + 1]))


def _encode(descriptor: SavedDescriptor) -> np.ndarray:
    random, (y, x) = np.random.default_rng(0), np.mgrid[:_SIDE, :_SIDE]
    pictures = [np.full((_SIDE, _SIDE, 3), colour, np.uint8) for colour in _COLOURS]
    pictures.append(random.integers(0, 256, (_SIDE, _SIDE, 3), np.uint8))
    patterns = [*(x // side + y // side for side in _SQUARES), *(x // side for side in _STRIPES)]
    pictures += [np.dstack([255 * (pattern % 2)] * 3).astype(np.uint8) for pattern in patterns]
    pictures += [_page(size, random) for size in _LETTERS]
    (features,) = encode_images(descriptor.spec, load_encoders(descriptor), [*enumerate(pictures)])
    return features.astype(np.float32)


def _page(letter_size: int, random: np.random.Generator) -> np.ndarray:
    page = Image.new("RGB", (600, 800), "white")
    lines = (" ".join(random.choice(_WORDS.split(), 40)) for _ in range(800 // letter_size))
    font = ImageFont.load_default(letter_size)
    ImageDraw.Draw(page).text((30, 30), "\n".join(lines), "black", font, spacing=letter_size / 2)
    return np.asarray(page)
