"""The descriptors by name: building one once, and loading it on a worker."""

import os
import threading
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from distlda.storage.descriptor import SavedDescriptor
from distlda.validation import unknown

DEFAULT = "dinov2"
_MODULES = {"dinov2": "distlda.descriptors.pretrained.dinov2"}

Encoder = Callable[[np.ndarray], np.ndarray]
_loaded: dict[str | None, Encoder] = {}
_loading = threading.Lock()


def _module(name: str) -> ModuleType:
    if name not in _MODULES:
        raise unknown("descriptor", name, _MODULES)
    return import_module(_MODULES[name])


def identify(name: str, weights: str | None) -> dict[str, Any]:
    return _module(name).identify(weights)


def build(name: str, weights: str | None) -> tuple[dict[str, Any], bytes]:
    """A descriptor's identity and its graph."""
    return _module(name).build(weights)


def load_encoder(descriptor: SavedDescriptor) -> Encoder:
    """From uint8 pixels (height, width, 3) to float32 features. A process keeps the last one."""
    with _loading:
        if descriptor.graph not in _loaded:
            _loaded.clear()
            _loaded[descriptor.graph] = _onnx_encoder(descriptor.read_graph())
        return _loaded[descriptor.graph]


def _onnx_encoder(graph: bytes | None) -> Encoder:
    # Official builds report usage to their maker unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1  # Dask supplies the threads.
    session = onnxruntime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    return lambda pixels: session.run(None, {"pixels": pixels})[0]
