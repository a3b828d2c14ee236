"""The pretrained descriptors as the registry sees them. `NAME-patches` gives local features."""

import threading
from collections.abc import Sequence
from contextlib import nullcontext

import numpy as np

from distlda.descriptors.interface import Encoder, one_at_a_time
from distlda.descriptors.pretrained.checkpoints import build, identify
from distlda.descriptors.pretrained.runtime import DEVICE_BATCH, is_cpu, start_session
from distlda.storage.specs import BlockSpec

__all__ = ["build", "identify", "make_encoder"]


def make_encoder(spec: BlockSpec, graph: bytes, provider: str) -> Encoder:
    if is_cpu(provider):
        from distlda.descriptors.pretrained.vnni.splitting import with_kernels

        encode = with_kernels(graph)
        return one_at_a_time(encode) if encode else from_graph(graph, provider, batch_size=1)
    from distlda.descriptors.pretrained.arithmetic import in_half_precision

    return from_graph(in_half_precision(graph), provider, DEVICE_BATCH)


def from_graph(graph: bytes, provider: str, batch_size: int) -> Encoder:
    session = start_session(graph, provider)
    # Threads take turns on a device, so that its memory holds one batch at a time.
    turn = nullcontext() if is_cpu(provider) else threading.Lock()

    def run(pixels: np.ndarray) -> np.ndarray:
        with turn:
            return session.run(None, {"pixels": pixels})[0]

    if len(session.get_inputs()[0].shape) == 3:  # Graphs saved by 0.3 and before take no batch.
        return one_at_a_time(run)

    def encode(pictures: Sequence[np.ndarray]) -> np.ndarray:
        return run(np.stack(pictures))

    return Encoder(encode, batch_size)
