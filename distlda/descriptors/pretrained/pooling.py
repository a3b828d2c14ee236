"""From a vision tower's last tokens (batch, tokens, width) to what is stored.

The tokens are normalised, in the stream's axes. `final` maps them to the model's own outputs.
"""

import numpy as np

from distlda.descriptors.pretrained.arithmetic import Network
from distlda.descriptors.pretrained.graph import RUNTIME, Graph
from distlda.descriptors.pretrained.layout import PATCH_SHARE, REGIONS
from distlda.descriptors.pretrained.stream import rotation
from distlda.descriptors.pretrained.transformer import Affine, PoolingHead, Transformer, VisionTower

# Chosen on training folds of Corel-5K and MIRFlickr.
POOLING_RIDGE = 3.0
_SOLVER_STEPS = 12
_DEVIATIONS_KEPT = 5


def summarise(network: Network, tower: VisionTower, tokens: str, final: Affine) -> str:
    count, width = tower.grid**2, tower.body.width
    if isinstance(tower.summary, PoolingHead):
        summary = _attention_pool(network, tower.body, tower.summary, tokens, final)
    else:
        summary = network.exact(network.take(tokens, [0], axis=1), final)
        tokens = network.take(tokens, np.arange(1, count + 1), axis=1)
    outputs = network.linear("Normalised", network.reshape(tokens, -1, width), final)
    patches = _pool_evenly(network, network.reshape(outputs, -1, count, width), count)
    halves = network.unit(network.op("Concat", summary, patches, axis=1))
    lengths = network.constant(np.sqrt([[1 - PATCH_SHARE], [PATCH_SHARE]]))
    return network.reshape(network.op("Mul", halves, lengths), 0, -1)


def _pool_evenly(graph: Graph, tokens: str, count: int) -> str:
    """Generalised max pooling: the vector that is about as similar to each token as to any other.

    A mean is mostly sky and wall. Here a small object counts nearly as much as a large one.
    With U the unit tokens it is 1^T (U U^T + ridge I)^-1 U.
    """
    units = graph.unit(tokens)
    system = graph.op("Add", graph.dot(units, units), graph.constant(POOLING_RIDGE * np.eye(count)))
    ones = graph.constant(np.ones((1, 1, count)))
    return graph.op("MatMul", _solve(graph, system, ones), units)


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
    network: Network, model: Transformer, head: PoolingHead, tokens: str, final: Affine
) -> str:
    """With one fixed query, no token needs a key or a value of its own.

    The query moves into the keys' matrix, and each head's tokens are averaged before the values'.
    """
    width, heads = model.width, model.heads
    keys, values = (final.then(affine) for affine in (head.key, head.value))
    queries = (keys.matrix * head.query).reshape(width, heads, -1).sum(axis=2).T
    scores = network.dot(network.constant(queries / np.sqrt(width // heads)), tokens)
    means = network.op("MatMul", network.op("Softmax", scores), tokens)
    by_head = values.matrix.reshape(width, heads, -1).transpose(1, 0, 2)
    mixed = network.op("MatMul", network.reshape(means, 0, heads, 1, -1), network.constant(by_head))
    mixed = network.op("Add", network.reshape(mixed, 0, 1, -1), network.constant(values.bias))

    x, ones = network.exact(mixed, head.attention_out), network.constant(np.ones(width))
    normed = network.op("LayerNormalization", x, ones, epsilon=model.epsilon, axis=-1)
    hidden = network.exact(normed, head.mlp_norm.then(head.mlp_in))
    hidden = network.op(model.activation, hidden, domain=RUNTIME)
    return network.op("Add", x, network.exact(hidden, head.mlp_out))


def local_features(network: Network, tower: VisionTower, tokens: str, final: Affine) -> str:
    """int8 (batch, regions, width): each region's mean token, rotated to fill the range."""
    width = tower.body.width
    along = np.arange(tower.grid) * REGIONS // tower.grid == np.arange(REGIONS)[:, None]
    pooling = np.kron(along, along).astype(float)
    pooling /= pooling.sum(axis=1, keepdims=True)
    if not isinstance(tower.summary, PoolingHead):
        pooling = np.pad(pooling, ((0, 0), (1, 0)))
    x = network.op("MatMul", network.constant(pooling), tokens)
    x = network.unit(network.exact(x, final.times(rotation(width))))
    step = network.constant(_DEVIATIONS_KEPT / 127 / width**0.5)
    return network.op("QuantizeLinear", x, step, network.constant(0, np.int8))
