"""Writing an ONNX graph, one operator at a time."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

RUNTIME, OWN = "com.microsoft", "distlda"  # the domains of ONNX Runtime's operators, and of ours
OPSETS = [helper.make_opsetid(*pair) for pair in (("", 17), (RUNTIME, 1), (OWN, 1))]


class Graph:
    """Each method adds a node or a constant, and returns the name of its value."""

    def __init__(self) -> None:
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def constant(self, values: Any, dtype: type = np.float32) -> str:
        name = f"constant{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(values, dtype), name))
        return name

    def op(self, kind: str, *inputs: str, **attributes: Any) -> str:
        return self.op_with_outputs(1, kind, *inputs, **attributes)[0]

    def op_with_outputs(self, count: int, kind: str, *inputs: str, **attributes: Any) -> list[str]:
        names = [f"{kind}{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(kind, inputs, names, **attributes))
        return names

    def reshape(self, x: str, *shape: int) -> str:
        """A 0 keeps that dimension, and -1 stands for the rest."""
        return self.op("Reshape", x, self.constant(shape, np.int64))

    def take(self, x: str, positions: Any, axis: int) -> str:
        return self.op("Gather", x, self.constant(positions, np.int64), axis=axis)

    def dot(self, these: str, those: str) -> str:
        """Each row of the first with each row of the second."""
        return self.op("FusedMatMul", these, those, transB=1, domain=RUNTIME)

    def unit(self, x: str) -> str:
        length = self.op("ReduceL2", x, axes=[-1])
        return self.op("Div", x, self.op("Max", length, self.constant(1e-12)))

    def as_function(self, name: str, inputs: Sequence[str], result: str) -> onnx.FunctionProto:
        constants = [helper.make_node("Constant", [], [c.name], value=c) for c in self.constants]
        return helper.make_function(OWN, name, inputs, [result], constants + self.nodes, OPSETS[:2])

    def as_model(
        self, given: onnx.ValueInfoProto, result: str, functions: Sequence[onnx.FunctionProto]
    ) -> bytes:
        """A model with one input, whose output is called `features`."""
        nodes = [*self.nodes, helper.make_node("Identity", [result], ["features"])]
        output = helper.make_empty_tensor_value_info("features")
        body = helper.make_graph(nodes, "encoder", [given], [output])
        model = helper.make_model(body, opset_imports=OPSETS, ir_version=9, functions=functions)
        model.graph.initializer.extend(self.constants)  # `make_model` would copy them once more.
        return model.SerializeToString()
