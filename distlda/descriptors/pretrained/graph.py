"""Writing an ONNX graph, with int8 matrix products."""

from typing import Any

import numpy as np
import onnx
import scipy.fft
from onnx import TensorProto, helper, numpy_helper

from distlda.descriptors.pretrained.transformer import Affine

# Seven bits. Without VNNI, x86 adds pairs of uint8 x int8 products in 16 bits, and saturates; with
# these it cannot, so the CPUs of a mixed cluster differ only by rounding.
WEIGHT_RANGE = 63


class Graph:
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

    def indices(self, start: int, stop: int) -> str:
        return self.constant(np.arange(start, stop), np.int64)

    def dot(self, these: str, those: str) -> str:
        """Each row of the first with each row of the second."""
        return self.op("FusedMatMul", these, those, transB=1, domain="com.microsoft")

    def unit(self, x: str) -> str:
        return self.op("LpNormalization", x, axis=-1)

    def attend(self, *query_key_value: str, heads: int) -> str:
        return self.op(
            "MultiHeadAttention", *query_key_value, num_heads=heads, domain="com.microsoft"
        )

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


def rotation(size: int) -> np.ndarray:
    """Spreads a few large channels over all of them."""
    return scipy.fft.dct(np.eye(size, dtype=np.float32), norm="ortho", axis=1)
