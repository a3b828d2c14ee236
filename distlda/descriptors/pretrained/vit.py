"""Assembles a vision transformer's ONNX graph, with int8 matrix products, from its weights.

Quantising an activation takes one scale for the whole tensor, and a few channels of a ViT are far
larger than the rest. So the residual stream is kept centred and rotated, which spreads them out and
changes nothing in exact arithmetic: LayerNorm becomes an RMS norm, which commutes with a rotation,
and its gain and bias move into the next matrix.
"""

import numpy as np
from onnx import TensorProto, helper

from distlda.descriptors.pretrained.graph import Graph, rotation
from distlda.descriptors.pretrained.pooling import local_features, summarise
from distlda.descriptors.pretrained.transformer import Affine, PoolingHead, Transformer

_SPREAD_UNITS = 32


def build_graph(model: Transformer, quantise: bool = True, patches: bool = False) -> bytes:
    """uint8 `pixels` (height, width, 3) to `features`: the summary token and the pooled patches.

    The whole has length 1. With `patches` the output is the local features instead.
    One image a call: a batch would share its quantisation scales.
    """
    graph = Graph(quantise)
    tokens, final = _run_layers(graph, model)
    x = (local_features if patches else summarise)(graph, model, tokens, final)
    graph.nodes.append(helper.make_node("Identity", [x], ["features"]))

    side, kind = model.grid * model.patch, TensorProto.INT8 if patches else TensorProto.FLOAT
    pixels = helper.make_tensor_value_info("pixels", TensorProto.UINT8, [side, side, 3])
    features = helper.make_tensor_value_info("features", kind, None)
    body = helper.make_graph(graph.nodes, "vit", [pixels], [features], graph.constants)
    opsets = [helper.make_opsetid("", 17), helper.make_opsetid("com.microsoft", 1)]
    return helper.make_model(body, opset_imports=opsets, ir_version=9).SerializeToString()


def _run_layers(graph: Graph, model: Transformer) -> tuple[str, Affine]:
    """The last layer's normalised tokens, and the map from those to the model's own outputs."""
    width, grid, patch = model.width, model.grid, model.patch
    turn, zeros = rotation(width), np.zeros(width, np.float32)
    into_stream, from_stream = turn - turn.mean(axis=0), Affine(turn.T, zeros)
    per_head = np.kron(np.eye(model.heads, dtype=np.float32), rotation(width // model.heads))
    ones = graph.constant(np.ones(width))

    def normalise(x: str) -> str:
        return graph.op("SimplifiedLayerNormalization", x, ones, epsilon=model.epsilon, axis=-1)

    x = graph.op(
        "Transpose", graph.reshape("pixels", grid, patch, grid, patch * 3), perm=[0, 2, 1, 3]
    )
    x = graph.op("Cast", graph.reshape(x, 1, grid * grid, -1), to=TensorProto.FLOAT)
    x = graph.exact(x, model.embed.times(into_stream))
    if not isinstance(model.summary, PoolingHead):
        x = graph.op("Concat", graph.constant([[model.summary @ into_stream]]), x, axis=1)

    for layer in model.layers:
        normed, before = normalise(x), from_stream.then(layer.attention_norm)
        projections = (layer.query, layer.key, layer.value.times(per_head))
        heads = (graph.linear(normed, before.then(projection)) for projection in projections)
        out = Affine(per_head.T, zeros).then(layer.attention_out).times(into_stream)
        x = graph.op("Add", x, graph.linear(graph.attend(*heads, heads=model.heads), out))

        hidden = graph.linear(normalise(x), from_stream.then(layer.mlp_norm).then(layer.mlp_in))
        hidden = graph.op(model.activation, hidden, domain="com.microsoft")
        out = layer.mlp_out.times(into_stream)
        if model.spiky:
            hidden, out = _spread(graph, hidden, out)
        x = graph.op("Add", x, graph.linear(hidden, out))
    return normalise(x), from_stream.then(model.final_norm)


def _spread(graph: Graph, hidden: str, out: Affine) -> tuple[str, Affine]:
    """Rotates each run of hidden units, and undoes that in the matrix that follows."""
    turn, units = rotation(_SPREAD_UNITS), len(out.matrix)
    runs = graph.op("MatMul", graph.reshape(hidden, -1, _SPREAD_UNITS), graph.constant(turn))
    matrix = turn.T @ out.matrix.reshape(-1, _SPREAD_UNITS, len(out.bias))
    return graph.reshape(runs, 1, -1, units), Affine(matrix.reshape(units, -1), out.bias)
