"""Assembles a vision transformer's ONNX graph, with int8 matrix products, from its weights.

Quantising an activation takes one scale for the whole tensor, and a few channels of a ViT are far
larger than the rest. So the residual stream is kept centred and rotated, which spreads them out and
changes nothing in exact arithmetic: LayerNorm becomes an RMS norm, which commutes with a rotation,
and its gain and bias move into the next matrix.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import onnx
import scipy.fft
from onnx import TensorProto, helper, numpy_helper

# Seven bits. Without VNNI, x86 adds pairs of uint8 x int8 products in 16 bits, and saturates; with
# these it cannot, so the CPUs of a mixed cluster differ only by rounding.
WEIGHT_RANGE = 63


class Affine(NamedTuple):
    """x @ matrix + bias."""

    matrix: np.ndarray
    bias: np.ndarray

    def then(self, other: "Affine") -> "Affine":
        return Affine(self.matrix @ other.matrix, self.bias @ other.matrix + other.bias)

    def times(self, matrix: np.ndarray) -> "Affine":
        return Affine(self.matrix @ matrix, self.bias @ matrix)


@dataclass(frozen=True)
class Layer:
    """A pre-norm block. The norms are given as their gain and bias."""

    attention_norm: Affine
    query: Affine
    key: Affine
    value: Affine
    attention_out: Affine
    mlp_norm: Affine
    mlp_in: Affine
    mlp_out: Affine


@dataclass(frozen=True)
class Transformer:
    patch: int
    grid: int  # patches along each side
    embed: Affine  # from a patch's (row, column, channel) bytes; the bias has a row for each patch
    class_token: np.ndarray
    layers: list[Layer]
    final_norm: Affine
    heads: int
    epsilon: float


class _Graph:
    def __init__(self, quantise: bool) -> None:
        self.quantise = quantise
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[TensorProto] = []

    def constant(self, values: Any, dtype: type = np.float32) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        name = f"{kind}{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, inputs, [name], **attributes))
        return name

    def reshape(self, x: str, *shape: int) -> str:
        return self.op("Reshape", x, self.constant(shape, np.int64))

    def exact(self, x: str, affine: Affine) -> str:
        product = self.op("MatMul", x, self.constant(affine.matrix))
        return self.op("Add", product, self.constant(affine.bias))

    def linear(self, x: str, affine: Affine) -> str:
        if not self.quantise:
            return self.exact(x, affine)
        scale = np.maximum(np.abs(affine.matrix).max(axis=0) / WEIGHT_RANGE, 1e-12)
        weights = self.constant(np.round(affine.matrix / scale), np.int8)
        inputs = (x, weights, self.constant(scale), "", self.constant(affine.bias))
        return self.op("DynamicQuantizeMatMul", *inputs, domain="com.microsoft")


def _rotation(size: int) -> np.ndarray:
    return scipy.fft.dct(np.eye(size), norm="ortho", axis=1)


def build_graph(model: Transformer, quantise: bool = True) -> bytes:
    """uint8 `pixels` (height, width, 3) to `features`: the class token and the patches' mean.

    Each half has length 1/sqrt(2). One image a call: a batch would share its quantisation scales.
    """
    graph = _Graph(quantise)
    width, grid, patch = len(model.class_token), model.grid, model.patch
    rotation = _rotation(width)
    into_stream = (np.eye(width) - 1 / width) @ rotation
    from_stream = Affine(rotation.T, np.zeros(width))
    per_head = np.kron(np.eye(model.heads), _rotation(width // model.heads))
    ones = graph.constant(np.ones(width))

    def normalise(x: str) -> str:
        return graph.op("SimplifiedLayerNormalization", x, ones, epsilon=model.epsilon, axis=-1)

    x = graph.op(
        "Transpose", graph.reshape("pixels", grid, patch, grid, patch * 3), perm=[0, 2, 1, 3]
    )
    x = graph.op("Cast", graph.reshape(x, 1, grid * grid, -1), to=TensorProto.FLOAT)
    x = graph.exact(x, model.embed.times(into_stream))
    x = graph.op("Concat", graph.constant([[model.class_token @ into_stream]]), x, axis=1)
    for layer in model.layers:
        normed, before = normalise(x), from_stream.then(layer.attention_norm)
        projections = (layer.query, layer.key, layer.value.times(per_head))
        heads = (graph.linear(normed, before.then(projection)) for projection in projections)
        mixed = graph.op(
            "MultiHeadAttention", *heads, num_heads=model.heads, domain="com.microsoft"
        )
        out = Affine(per_head.T, np.zeros(width)).then(layer.attention_out).times(into_stream)
        x = graph.op("Add", x, graph.linear(mixed, out))

        hidden = graph.linear(normalise(x), from_stream.then(layer.mlp_norm).then(layer.mlp_in))
        hidden = graph.op("Gelu", hidden, domain="com.microsoft")
        x = graph.op("Add", x, graph.linear(hidden, layer.mlp_out.times(into_stream)))

    pooling = np.zeros((2, 1 + grid * grid))
    pooling[0, 0], pooling[1, 1:] = 1, 1 / (grid * grid)
    x = graph.op("MatMul", graph.constant(pooling), normalise(x))
    x = graph.op("LpNormalization", graph.exact(x, from_stream.then(model.final_norm)), axis=-1)
    x = graph.op("Mul", graph.reshape(x, -1), graph.constant(0.5**0.5))
    graph.nodes.append(helper.make_node("Identity", [x], ["features"]))

    side = grid * patch
    pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, [side, side, 3])
    features = helper.make_tensor_value_info("features", TensorProto.FLOAT, [2 * width])
    body = helper.make_graph(graph.nodes, "vit", [pixels], [features], graph.constants)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(body, opset_imports=opsets, ir_version=9).SerializeToString()
