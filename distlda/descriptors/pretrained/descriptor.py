"""The pretrained descriptors as the registry sees them. `NAME-patches` gives local features."""

from distlda.descriptors.pretrained.runtime import start_session
from distlda.descriptors.registry import Encoder
from distlda.storage.specs import BlockSpec


def identify(name: str, weights: str | None, settings: object = None) -> BlockSpec:
    from distlda.descriptors.pretrained import checkpoints

    return checkpoints.identify(name, weights)


def build(name: str, weights: str | None, settings: object = None) -> tuple[BlockSpec, bytes]:
    # Imported late, so that encoding loads neither onnx nor scipy.fft.
    from distlda.descriptors.pretrained import checkpoints

    return checkpoints.build(name, weights)


def make_encoder(spec: BlockSpec, graph: bytes | None, provider: str) -> Encoder:
    session = start_session(graph, provider)
    return lambda pixels: session.run(None, {"pixels": pixels})[0]
