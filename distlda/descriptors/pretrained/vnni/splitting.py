"""Taking the layers out of a saved graph. ONNX Runtime still runs what comes before and after."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from distlda.descriptors.interface import Transform
from distlda.descriptors.pretrained.arithmetic import NEGATIVE_LEVELS, int8_functions
from distlda.descriptors.pretrained.graph import OWN
from distlda.descriptors.pretrained.runtime import load_graph
from distlda.descriptors.pretrained.vnni.instructions import PANEL, is_supported
from distlda.descriptors.pretrained.vnni.kernels import HEAD
from distlda.descriptors.pretrained.vnni.layers import CURVES, Layer, Layers, Product, aligned

Nodes = Sequence[onnx.NodeProto]


def with_kernels(graph: bytes) -> Transform | None:
    """The graph as a function of a batch. None unless the kernels suit it and this CPU."""
    if not is_supported():
        return None
    model = onnx.load_from_string(graph)
    if list(model.functions) != int8_functions():
        return None
    nodes = list(model.graph.node)
    # The layers reach from the first of these norms to the last.
    first, *_, last = (
        at for at, node in enumerate(nodes) if node.op_type == "SimplifiedLayerNormalization"
    )
    layers = _read_layers(model, nodes[first:last])
    if layers is None:
        return None
    tokens = helper.make_tensor_value_info(nodes[last].input[0], TensorProto.FLOAT, None)
    before = _part(model, nodes[:first], model.graph.input[0], nodes[first].input[0])
    after = _part(model, nodes[last:], tokens, "features")

    def run(batch: np.ndarray) -> np.ndarray:
        x = before(batch)
        for own in np.split(x, len(batch)):
            layers.run(own)
        return after(x)

    return run


def _read_layers(model: onnx.ModelProto, nodes: Nodes) -> Layers | None:
    constants = {constant.name: constant for constant in model.graph.initializer}
    by_kind = {node.op_type: node for node in nodes}
    products = [node for node in nodes if node.domain == OWN]
    hidden, width = constants[by_kind["ActivatedLinear"].input[1]].dims
    heads = helper.get_node_attr_value(by_kind["MultiHeadAttention"], "num_heads")
    if width != heads * HEAD or hidden % PANEL:
        return None
    # In one array and in the order of their use, so that each product fetches the next one's start.
    size = sum(math.prod(constants[node.input[1]].dims) for node in products)
    free = aligned(size, dtype=np.int8)

    def read(*side_by_side: onnx.NodeProto, zero: int = 128) -> Product:
        nonlocal free
        names = zip(*(node.input[1:] for node in side_by_side), strict=True)
        weights, scale, bias = (
            np.hstack([numpy_helper.to_array(constants[name]) for name in own]) for own in names
        )
        room, free = np.split(free, [weights.size])
        return Product.of(weights, scale, bias, zero, room)

    def layer(query: Any, key: Any, value: Any, out: Any, mlp_in: Any, mlp_out: Any) -> Layer:
        return Layer(
            read(query, key, value), read(out), read(mlp_in), read(mlp_out, zero=NEGATIVE_LEVELS)
        )

    return Layers(
        [layer(*products[at : at + 6]) for at in range(0, len(products), 6)],
        helper.get_node_attr_value(nodes[0], "epsilon"),
        next(kind for kind in CURVES if kind in by_kind),
    )


def _part(
    model: onnx.ModelProto, nodes: Nodes, given: onnx.ValueInfoProto, result: str
) -> Transform:
    """Runs these nodes alone."""
    used = {name for node in nodes for name in node.input}
    constants = [constant for constant in model.graph.initializer if constant.name in used]
    output = helper.make_empty_tensor_value_info(result)
    part = helper.make_model(
        helper.make_graph(nodes, "part", [given], [output], constants),
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
        functions=model.functions,
    )
    return load_graph(part.SerializeToString(), "cpu")
