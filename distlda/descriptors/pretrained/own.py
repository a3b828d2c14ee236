"""`onnx:PATH`: the user's own encoder, which takes one picture and gives a vector or tokens."""

import hashlib
from typing import Any

import numpy as np

from distlda.descriptors.interface import Encoder, one_at_a_time
from distlda.descriptors.pretrained.runtime import start_session
from distlda.descriptors.pretrained.settings import OnnxSettings
from distlda.descriptors.registry import path_of
from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.specs import BlockSpec, Encoding, VectorSpec

RECIPE = 1
_TYPES = {"tensor(float)": "float32", "tensor(float16)": "float16", "tensor(uint8)": "uint8"}


def identify(name: str, weights: str | None, settings: OnnxSettings) -> BlockSpec:
    return build(name, weights, settings)[0]


def build(name: str, weights: str | None, settings: OnnxSettings) -> tuple[BlockSpec, bytes]:
    url = files.to_url(path_of(name))
    try:
        graph = _read_graph(url)
        call = _Call(start_session(graph, "cpu"), settings)
        width = len(call(np.zeros((*call.size[::-1], 3), np.uint8)))
    except DistldaError:
        raise
    except Exception as error:  # ONNX Runtime's errors share no narrower base.
        raise DistldaError(f"{url} cannot be used as an image encoder: {error}") from None
    digest, size = hashlib.sha256(graph).hexdigest(), (call.size[0], call.size[1])
    return VectorSpec("onnx", width, Encoding(RECIPE, size, digest, settings.model_dump())), graph


def make_encoder(spec: BlockSpec, graph: bytes | None, provider: str) -> Encoder:
    assert spec.encoding is not None
    return one_at_a_time(
        _Call(start_session(graph, provider), OnnxSettings(**spec.encoding.settings))
    )


def _read_graph(url: str) -> bytes:
    """With any weights that lie in files beside it, as PyTorch's exporter leaves them."""
    import onnx

    if files.is_local(url):
        return onnx.load(url, format="protobuf").SerializeToString()
    return files.read(url)


class _Call:
    def __init__(self, session: Any, settings: OnnxSettings) -> None:
        inputs, outputs = session.get_inputs(), session.get_outputs()
        shape = inputs[0].shape if len(inputs) == 1 else []
        if len(shape) not in (3, 4) or inputs[0].type not in _TYPES:
            raise ValueError("it must have one input, a picture as float or uint8")
        self._session, self._input, self._settings = session, inputs[0], settings
        self._channels_last = shape[-1] == 3 and shape[-3] != 3
        sides = shape[-3:-1] if self._channels_last else shape[-2:]
        self.size = [side if isinstance(side, int) else settings.input_size for side in sides[::-1]]
        self._output = settings.output or min(outputs, key=lambda output: len(output.shape)).name

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        kind = _TYPES[self._input.type]
        if kind != "uint8":
            pixels = (pixels / 255 - self._settings.input_mean) / self._settings.input_std
        pixels = pixels if self._channels_last else pixels.transpose(2, 0, 1)
        batch = np.ascontiguousarray(pixels[None] if len(self._input.shape) == 4 else pixels, kind)
        (found,) = self._session.run([self._output], {self._input.name: batch})
        # Tokens and feature maps are averaged. Only a map's channels may come first.
        if found.ndim == 4 and not self._channels_last:
            found = np.moveaxis(found, 1, -1)
        return found.reshape(-1, found.shape[-1]).mean(axis=0, dtype=np.float32)
