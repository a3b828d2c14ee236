"""A network's matrix products, in int8 for CPUs and in half precision for other devices.

The network calls them as ONNX functions. So one saved graph serves every device: the network and
its weights stay, and only the functions' bodies are replaced. Each function takes the rows to
multiply, int8 weights, each column's scale, and a bias.
"""

from collections.abc import Callable
from typing import Literal

import numpy as np
import onnx
from onnx import TensorProto

from distlda.descriptors.pretrained.graph import OWN, RUNTIME, Graph
from distlda.descriptors.pretrained.transformer import Affine

# What is known of a product's input, which decides how it is rounded to eight bits.
Rows = Literal["Normalised", "Signed", "Activated"]
_INPUTS = ("x", "weights", "scale", "bias")
# Normalised and rotated rows are close to standard normal, so they can share this range.
NORMALISED_STEP = 4.25 / 127
LEAST_SIGNED_STEP = 1e-12
# GELU never goes below -0.17, so nearly all of the 256 levels are left for positive values.
NEGATIVE_LEVELS = 20
LEAST_ACTIVATED_STEP = 0.17 / NEGATIVE_LEVELS


class Network(Graph):
    """With `quantise` off, every product is float32. That is the reference for int8."""

    def __init__(self, quantise: bool) -> None:
        super().__init__()
        self.quantise = quantise

    def exact(self, x: str, affine: Affine) -> str:
        product = self.op("MatMul", x, self.constant(affine.matrix))
        return self.op("Add", product, self.constant(affine.bias))

    def linear(self, rows: Rows, x: str, affine: Affine) -> str:
        """`x` has two dimensions. Each row is rounded by itself, so no batch can change it."""
        if not self.quantise:
            return self.exact(x, affine)
        weights, scale = round_weights(affine.matrix)
        inputs = self.constant(weights, np.int8), self.constant(scale), self.constant(affine.bias)
        return self.op(f"{rows}Linear", x, *inputs, domain=OWN)

    def finish(self, given: onnx.ValueInfoProto, result: str) -> bytes:
        return self.as_model(given, result, int8_functions())


def int8_functions() -> list[onnx.FunctionProto]:
    bodies = {"Normalised": _normalised, "Signed": _signed, "Activated": _activated}
    return [_define(f"{rows}Linear", body) for rows, body in bodies.items()]


def round_weights(matrix: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The finest int8 weights that give the same sums on every CPU, and each column's scale.

    Without VNNI, x86 adds the products of rows 0 and 1, 2 and 3 and so on in 16 bits, which
    saturate unless the two weights add up to 128 at most.
    """
    pairs = matrix[0:-1:2] + matrix[1::2]
    largest = np.max([matrix.max(0), -matrix.min(0), pairs.max(0), -pairs.min(0)], axis=0)
    scale = np.maximum(largest / 127, 1e-12)
    return np.rint(matrix / scale).astype(np.int8), scale


def in_half_precision(graph: bytes) -> bytes:
    """The same network, with its int8 products replaced by float16 ones."""
    model = onnx.load_from_string(graph)
    for function in model.functions:
        function.CopyFrom(_define(function.name, _half))
    return model.SerializeToString()


def _define(name: str, body: Callable[[Graph], str]) -> onnx.FunctionProto:
    graph = Graph()
    return graph.as_function(name, _INPUTS, body(graph))


def _normalised(graph: Graph) -> str:
    step, zero = graph.constant(NORMALISED_STEP), graph.constant(128, np.uint8)
    inputs = (graph.op("QuantizeLinear", "x", step, zero), "weights", step, "scale", zero)
    return graph.op("MatMulIntegerToFloat", *inputs, "", "bias", domain=RUNTIME)


def _signed(graph: Graph) -> str:
    largest = graph.op("ReduceMax", graph.op("Abs", "x"), axes=[1], keepdims=0)
    return _scaled_by_row(graph, largest, 128, LEAST_SIGNED_STEP)


def _activated(graph: Graph) -> str:
    largest = graph.op("ReduceMax", "x", axes=[1], keepdims=0)
    return _scaled_by_row(graph, largest, NEGATIVE_LEVELS, LEAST_ACTIVATED_STEP)


def _scaled_by_row(graph: Graph, largest: str, zero_level: int, least_step: float) -> str:
    """A few tokens are hundreds of times larger than the rest, so each has a step of its own."""
    steps = graph.op("Mul", largest, graph.constant(1 / (255 - zero_level)))
    steps = graph.op("Max", steps, graph.constant(least_step))
    zero = graph.constant(zero_level, np.uint8)
    zeros = graph.op("Expand", zero, graph.op("Shape", steps))
    rounded = graph.op("QuantizeLinear", "x", steps, zeros, axis=0)
    inputs = (rounded, "weights", graph.constant(1), "scale", zero)
    product = graph.op("MatMulIntegerToFloat", *inputs, domain=RUNTIME)
    return graph.op("Add", graph.op("Mul", product, graph.reshape(steps, -1, 1)), "bias")


def _half(graph: Graph) -> str:
    # ONNX Runtime works the matrix out once, when it starts, since its inputs are constants.
    matrix = graph.op("Mul", graph.op("Cast", "weights", to=TensorProto.FLOAT), "scale")
    halves = (graph.op("Cast", x, to=TensorProto.FLOAT16) for x in ("x", matrix, "bias"))
    return graph.op("Cast", graph.op("Gemm", *halves), to=TensorProto.FLOAT)
