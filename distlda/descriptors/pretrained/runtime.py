"""Starting an ONNX Runtime session."""

import os
import threading
from contextlib import nullcontext
from typing import Any

import numpy as np

from distlda.descriptors.interface import Transform
from distlda.errors import DistldaError

DEVICE_BATCH = 32


def load_graph(graph: bytes, provider: str) -> Transform:
    """A graph with one input and one output, as a function."""
    session = start_session(graph, provider)
    (given,) = session.get_inputs()
    # Threads take turns on a device, so that its memory holds one batch at a time.
    turn = nullcontext() if is_cpu(provider) else threading.Lock()

    def run(values: np.ndarray) -> np.ndarray:
        with turn:
            if values.ndim > len(given.shape) > 0:  # Graphs saved by 0.3 and before take no batch.
                return np.stack([session.run(None, {given.name: one})[0] for one in values])
            return session.run(None, {given.name: values})[0]

    return run


def start_session(graph: bytes | None, provider: str) -> Any:
    """`provider` is an execution provider's name, whole or as short as `cuda`."""
    # Official builds report usage to their maker unless this is set before they load.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    import onnxruntime

    available = {_short(name): name for name in onnxruntime.get_available_providers()}
    wanted = available.get(_short(provider))
    if wanted is not None:
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1  # Dask supplies the threads.
        session = onnxruntime.InferenceSession(graph, options, providers=[wanted])
        # A provider that cannot start gives way to the CPU with only a warning.
        if wanted in session.get_providers():
            return session
    raise DistldaError(
        f"ONNX Runtime cannot use the provider {provider!r} here; its build has "
        f"{', '.join(available)}. Install the build and the drivers for it on every worker."
    )


def is_cpu(provider: str) -> bool:
    return _short(provider) == "cpu"


def _short(name: str) -> str:
    return name.lower().removesuffix("executionprovider")
