"""The features of pictures that show nothing, by which a model knows such pictures."""

import numpy as np

from distlda.descriptors.encoder import load_encoders
from distlda.descriptors.pretrained import cache
from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.features.in_memory import encode_images
from distlda.storage.descriptor import SavedDescriptor

_COLOURS = ((0, 0, 0), (128, 128, 128), (255, 255, 255), (40, 90, 220), (220, 60, 40))


def blank_features(engine: Engine, descriptor: SavedDescriptor) -> np.ndarray | None:
    """None unless the descriptor is one network that gives a vector."""
    if descriptor.spec.layout.forms != ("dense",) or descriptor.graphs[0] is None:
        return None

    def encode() -> bytes:
        return engine.compute(task(_encode, descriptor=descriptor))[0].tobytes()

    # Kept, because loading the encoder would be much of a training from stored features.
    data = cache.remember("blanks", [descriptor.to_json(), _COLOURS], encode)
    return np.frombuffer(data, np.float32).reshape(len(_COLOURS) + 1, -1)


def _encode(descriptor: SavedDescriptor) -> np.ndarray:
    pictures = [np.full((224, 224, 3), colour, np.uint8) for colour in _COLOURS]
    pictures.append(np.random.default_rng(0).integers(0, 256, (224, 224, 3), np.uint8))
    (features,) = encode_images(descriptor.spec, load_encoders(descriptor), [*enumerate(pictures)])
    return features.astype(np.float32)
