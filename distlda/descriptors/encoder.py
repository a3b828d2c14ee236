"""A descriptor's first stage, loaded on a worker."""

import os
import threading

import numpy as np

from distlda.descriptors.registry import Encoder
from distlda.storage.descriptor import SavedDescriptor

_loaded: dict[str, Encoder] = {}
_loading = threading.Lock()


def load_encoder(descriptor: SavedDescriptor) -> Encoder:
    """From uint8 pixels (height, width, 3) to the row to store. A process keeps the last one."""
    if descriptor.graph is None:
        return np.asarray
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
