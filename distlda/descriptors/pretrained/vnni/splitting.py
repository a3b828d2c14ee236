"""Taking the layers out of a saved graph. ONNX Runtime still runs what comes before and after."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from distlda.descriptors.interface import Transform
from distlda.descriptors.pretrained.arithmetic import NEGATIVE_LEVELS, int8_functions
from distlda.descriptors.pretrained.graph import OWN
from distlda.descriptors.pretrained.runtime import start_session
from distlda.descriptors.pretrained.vnni.instructions import PANEL, is_supported
from distlda.descriptors.pretrained.vnni.kernels import HEAD
from distlda.descriptors.pretrained.vnni.layers import CURVES, Layer, Layers, Product

Nodes = Sequence[onnx.NodeProto]


def with_kernels(graph: bytes) -> Transform | None:
    """From one picture to its features. None unless the kernels suit this CPU and this graph."""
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
    after, name = _part(model, nodes[last:], tokens, "features"), tokens.name

    def encode(pixels: np.ndarray) -> np.ndarray:
        (x,) = before.run(None, {"pixels": pixels[None]})
        return after.run(None, {name: layers(x)})[0][0]

    return encode


def _read_layers(model: onnx.ModelProto, nodes: Nodes) -> Layers | None:
    constants = {constant.name: constant for constant in model.graph.initializer}
    by_kind = {node.op_type: node for node in nodes}
    products = [node for node in nodes if node.domain == OWN]

    def read(*side_by_side: onnx.NodeProto, zero: int = 128) -> Product:
        names = zip(*(node.input[1:] for node in side_by_side), strict=True)
        parts = (np.hstack([numpy_helper.to_array(constants[n]) for n in own]) for own in names)
        return Product.of(next(parts), next(parts), next(parts), zero)

    def layer(query: Any, key: Any, value: Any, out: Any, mlp_in: Any, mlp_out: Any) -> Layer:
        return Layer(
            read(query, key, value), read(out), read(mlp_in), read(mlp_out, zero=NEGATIVE_LEVELS)
        )

    hidden, width = constants[by_kind["ActivatedLinear"].input[1]].dims
    heads = helper.get_node_attr_value(by_kind["MultiHeadAttention"], "num_heads")
    if width != heads * HEAD or hidden % PANEL:
        return None
    return Layers(
        [layer(*products[at : at + 6]) for at in range(0, len(products), 6)],
        helper.get_node_attr_value(nodes[0], "epsilon"),
        next(kind for kind in CURVES if kind in by_kind),
    )


def _part(model: onnx.ModelProto, nodes: Nodes, given: onnx.ValueInfoProto, result: str) -> Any:
    """A session for these nodes alone."""
    used = {name for node in nodes for name in node.input}
    constants = [constant for constant in model.graph.initializer if constant.name in used]
    output = helper.make_empty_tensor_value_info(result)
    part = helper.make_model(
        helper.make_graph(nodes, "part", [given], [output], constants),
        opset_imports=model.opset_import,
        ir_version=model.ir_version,
        functions=model.functions,
    )
    return start_session(part.SerializeToString(), "cpu")
