"""A transformer's layers as a graph. Images and texts both go through this.

A few channels of a transformer are far larger than the rest, and rounding to int8 would lose the
others. So the residual stream is kept centred and rotated, which spreads them out and changes
nothing in exact arithmetic: LayerNorm becomes an RMS norm, which commutes with a rotation, and its
gain and bias move into the next matrix.
"""

import functools

import numpy as np
import scipy.fft

from distlda.descriptors.pretrained.arithmetic import Network
from distlda.descriptors.pretrained.graph import RUNTIME
from distlda.descriptors.pretrained.transformer import Affine, Layer, Transformer


@functools.cache
def rotation(size: int) -> np.ndarray:
    """Spreads a few large channels over all of them."""
    return scipy.fft.dct(np.eye(size, dtype=np.float32), norm="ortho", axis=1)


class Stream:
    """Values are (batch * tokens, width), in the stream's own axes."""

    def __init__(self, network: Network, model: Transformer) -> None:
        self._network, self._model = network, model
        turn = rotation(model.width)
        self.entrance = turn - turn.mean(axis=0)  # from the model's axes to the stream's
        self._exit = Affine(turn.T, np.zeros(model.width, np.float32))
        self.final = self._exit.then(model.final_norm)  # from `normalise` to the model's output

    def normalise(self, x: str) -> str:
        ones, epsilon = self._network.constant(np.ones(self._model.width)), self._model.epsilon
        return self._network.op("SimplifiedLayerNormalization", x, ones, epsilon=epsilon, axis=-1)

    def run_layers(self, x: str, tokens: int) -> str:
        for layer in self._model.layers:
            x = self._add_mlp(self._add_attention(x, layer, tokens), layer)
        return x

    def _add_attention(self, x: str, layer: Layer, tokens: int) -> str:
        network, width, heads = self._network, self._model.width, self._model.heads
        # Each head's values are rotated too, and turned back by the matrix that follows.
        per_head = np.kron(np.eye(heads, dtype=np.float32), rotation(width // heads))
        normed, before = self.normalise(x), self._exit.then(layer.attention_norm)
        inputs = (
            network.reshape(network.linear("Normalised", normed, before.then(a)), -1, tokens, width)
            for a in (layer.query, layer.key, layer.value.times(per_head))
        )
        mixed = network.op("MultiHeadAttention", *inputs, num_heads=heads, domain=RUNTIME)
        out = Affine(per_head.T @ layer.attention_out.matrix, layer.attention_out.bias)
        added = network.linear(
            "Signed", network.reshape(mixed, -1, width), out.times(self.entrance)
        )
        return network.op("Add", x, added)

    def _add_mlp(self, x: str, layer: Layer) -> str:
        network, into = self._network, self._exit.then(layer.mlp_norm).then(layer.mlp_in)
        hidden = network.linear("Normalised", self.normalise(x), into)
        hidden = network.op(self._model.activation, hidden, domain=RUNTIME)
        added = network.linear("Activated", hidden, layer.mlp_out.times(self.entrance))
        return network.op("Add", x, added)
