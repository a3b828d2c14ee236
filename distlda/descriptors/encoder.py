"""A descriptor's first stage, loaded on a worker."""

import json
import threading

from distlda.descriptors.interface import Encoder
from distlda.descriptors.registry import find_descriptor
from distlda.storage.descriptor import SavedDescriptor

_loaded: dict[str, list[Encoder]] = {}
_loading = threading.Lock()


def load_encoders(descriptor: SavedDescriptor, provider: str = "cpu") -> list[Encoder]:
    """One for each block. A process keeps those of the last descriptor."""
    key = json.dumps([descriptor.to_json(), provider])
    with _loading:
        if key not in _loaded:
            _loaded.clear()
            _loaded[key] = [
                find_descriptor(spec.name).make_encoder(spec, descriptor.read_graph(at), provider)
                for at, spec in enumerate(descriptor.spec.blocks)
            ]
        return _loaded[key]
