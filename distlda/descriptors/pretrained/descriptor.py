"""The pretrained descriptors as the registry sees them. `NAME-patches` gives local features."""

import numpy as np

from distlda.descriptors.interface import Encoder, Transform
from distlda.descriptors.pretrained.checkpoints import build, identify
from distlda.descriptors.pretrained.runtime import DEVICE_BATCH, is_cpu, load_graph
from distlda.storage.specs import BlockSpec

__all__ = ["build", "identify", "make_encoder"]

# The kernels take one picture at a time. A batch shares the reading of the pooling head's weights.
KERNEL_BATCH = 8


def make_encoder(spec: BlockSpec, graph: bytes, provider: str) -> Encoder:
    from distlda.descriptors.pretrained.arithmetic import in_half_precision
    from distlda.descriptors.pretrained.vnni.splitting import with_kernels

    if not is_cpu(provider):
        return from_graph(in_half_precision(graph), provider, DEVICE_BATCH)
    if run := with_kernels(graph):
        return _stacking(run, KERNEL_BATCH)
    # Here a batch gains nothing, because one picture's values already fill the caches.
    return from_graph(graph, provider, batch_size=1)


def from_graph(graph: bytes, provider: str, batch_size: int) -> Encoder:
    return _stacking(load_graph(graph, provider), batch_size)


def _stacking(run: Transform, batch_size: int) -> Encoder:
    return Encoder(lambda pictures: run(np.stack(pictures)), batch_size)
