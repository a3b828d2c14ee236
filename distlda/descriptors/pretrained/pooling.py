"""From a transformer's last tokens to what is stored. `final` maps them to its own outputs."""

import numpy as np

from distlda.descriptors.pretrained.graph import Graph, rotation
from distlda.descriptors.pretrained.transformer import Affine, PoolingHead, Transformer

# Local features are the means of this many squares of patch tokens along each side.
REGIONS = 7
# Both were chosen on training folds of Corel-5K and MIRFlickr.
POOLING_RIDGE = 3.0
PATCH_SHARE = 2 / 3  # of the features' squared length
_SOLVER_STEPS = 8
_DEVIATIONS_KEPT = 5


def summarise(graph: Graph, model: Transformer, tokens: str, final: Affine) -> str:
    count = model.grid**2
    if isinstance(model.summary, PoolingHead):
        summary = _attention_pool(graph, model, model.summary, tokens, final)
    else:
        summary = graph.exact(graph.op("Gather", tokens, graph.indices(0, 1), axis=1), final)
        tokens = graph.op("Gather", tokens, graph.indices(1, count + 1), axis=1)
    patches = _pool_evenly(graph, graph.linear(tokens, final), count)
    halves = graph.unit(graph.op("Concat", summary, patches, axis=1))
    lengths = graph.constant(np.sqrt([[1 - PATCH_SHARE], [PATCH_SHARE]]))
    return graph.reshape(graph.op("Mul", halves, lengths), -1)


def _pool_evenly(graph: Graph, tokens: str, count: int) -> str:
    """Generalised max pooling: the vector that is about as similar to each token as to any other.

    A mean is mostly sky and wall. Here a small object counts nearly as much as a large one.
    With U the unit tokens it is 1^T (U U^T + ridge I)^-1 U.
    """
    units = graph.unit(tokens)
    system = graph.op("Add", graph.dot(units, units), graph.constant(POOLING_RIDGE * np.eye(count)))
    return graph.op("MatMul", _solve(graph, system, graph.constant(np.ones((1, count)))), units)


def _solve(graph: Graph, system: str, target: str) -> str:
    """Conjugate gradients for one row. ONNX Runtime's `Inverse` takes five times as long."""

    def ratio(above: str, below: str) -> str:
        # A flat picture is solved in one step, which leaves 0 / 0.
        return graph.op("Div", above, graph.op("Add", below, graph.constant(1e-12)))

    steps, residual, direction, error = [], target, target, graph.dot(target, target)
    for _ in range(_SOLVER_STEPS):
        image = graph.op("MatMul", direction, system)
        length = ratio(error, graph.dot(direction, image))
        steps.append(graph.op("Mul", length, direction))
        residual = graph.op("Sub", residual, graph.op("Mul", length, image))
        before, error = error, graph.dot(residual, residual)
        direction = graph.op("Add", residual, graph.op("Mul", ratio(error, before), direction))
    return graph.op("Sum", *steps)


def _attention_pool(
    graph: Graph, model: Transformer, head: PoolingHead, tokens: str, final: Affine
) -> str:
    key, value = (graph.linear(tokens, final.then(a)) for a in (head.key, head.value))
    mixed = graph.attend(graph.constant([[head.query]]), key, value, heads=model.heads)
    x = graph.exact(mixed, head.attention_out)
    ones = graph.constant(np.ones(model.width))
    normed = graph.op("LayerNormalization", x, ones, epsilon=model.epsilon, axis=-1)
    hidden = graph.exact(normed, head.mlp_norm.then(head.mlp_in))
    hidden = graph.op(model.activation, hidden, domain="com.microsoft")
    return graph.op("Add", x, graph.exact(hidden, head.mlp_out))


def local_features(graph: Graph, model: Transformer, tokens: str, final: Affine) -> str:
    """int8 (regions, width): each region's mean token, at one length, rotated to fill the range."""
    along = np.arange(model.grid) * REGIONS // model.grid == np.arange(REGIONS)[:, None]
    pooling = np.kron(along, along).astype(float)
    pooling /= pooling.sum(axis=1, keepdims=True)
    if not isinstance(model.summary, PoolingHead):
        pooling = np.pad(pooling, ((0, 0), (1, 0)))
    x = graph.op("MatMul", graph.constant(pooling), tokens)
    x = graph.unit(graph.exact(x, final.times(rotation(model.width))))
    step = graph.constant(_DEVIATIONS_KEPT / 127 / model.width**0.5)
    return graph.op(
        "QuantizeLinear", graph.reshape(x, REGIONS**2, -1), step, graph.constant(0, np.int8)
    )
