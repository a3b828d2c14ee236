"""A transformer's layers, with their weights laid out for the kernels."""

from collections.abc import Sequence
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

import numpy as np

from distlda.descriptors.pretrained import arithmetic
from distlda.descriptors.pretrained.vnni import kernels
from distlda.descriptors.pretrained.vnni.instructions import LANES, PANEL, TILE_ROWS

# GELU is x * sigmoid(x p(x^2)). The tanh form is exactly that, and the other is within 3e-5.
CURVES = {"FastGelu": (1.5957691, 0.0713548, 0.0), "Gelu": (1.5949869, 0.0740375, -0.0007073)}


def gelu_curve(activation: str) -> np.ndarray:
    return (-np.log2(np.e) * np.array(CURVES[activation])).astype(np.float32)


def aligned(*shape: int, dtype: Any = np.float32) -> np.ndarray:
    """Zeros that start on a cache line, so that no register's worth lies across two."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    raw = np.zeros(size + 64, np.uint8)
    return raw[-raw.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


class Product(NamedTuple):
    """As `kernels.multiply` takes them."""

    panels: np.ndarray
    terms: np.ndarray

    @classmethod
    def of(
        cls, weights: np.ndarray, scale: np.ndarray, bias: np.ndarray, zero: int, room: np.ndarray
    ) -> "Product":
        """`zero` is the level that stands for 0 in its input. The weights are put in `room`."""
        depth, columns = weights.shape
        panels = room.reshape(columns // PANEL, depth // 4, PANEL, 4)
        for part in range(4):
            panels[..., part] = weights[part::4].reshape(depth // 4, -1, PANEL).swapaxes(0, 1)
        terms = aligned(3, columns)
        terms[0].view(np.int32)[:] = -zero * weights.sum(axis=0, dtype=np.int32)
        terms[1:] = scale, bias
        return cls(panels.view(np.int32)[..., 0], terms)


class Layer(NamedTuple):
    attention_in: Product  # the queries, keys and values side by side
    attention_out: Product
    mlp_in: Product
    mlp_out: Product


def head_buffers(tokens: int) -> kernels.HeadBuffers:
    keys = -(-tokens // LANES) * LANES
    key_terms, value_terms = aligned(3, keys), aligned(3, kernels.HEAD)
    key_terms[1] = value_terms[1] = 1
    key_terms[2, tokens:] = -1e30  # No token attends to the padding.
    return kernels.HeadBuffers(
        shorts=aligned(tokens + 1, kernels.HEAD, dtype=np.int16),
        peaks=aligned(kernels.HEAD),
        keys=aligned(-(-keys // PANEL), kernels.HEAD // 2, PANEL, dtype=np.int32),
        key_terms=key_terms,
        scores=aligned(tokens, keys),
        shares=aligned(tokens, keys, dtype=np.int16),
        values=aligned(1, -(-tokens // 2), PANEL, dtype=np.int32),
        value_terms=value_terms,
    )


def _buffers(rows: int, width: int, hidden: int) -> kernels.Buffers:
    return kernels.Buffers(
        head=head_buffers(rows),
        x=aligned(rows, width),
        added=aligned(rows, width),
        steps=aligned(rows),
        projected=aligned(rows, 3 * width),
        hidden=aligned(rows, hidden),
        rounded=aligned(rows, width, dtype=np.uint8),
        activated=aligned(rows, hidden, dtype=np.uint8),
    )


class Layers:
    """What `Stream.run_layers` writes as a graph."""

    def __init__(self, layers: Sequence[Layer], epsilon: float, activation: str) -> None:
        self._layers = tuple(layers)
        self._rounding = kernels.Rounding(
            epsilon,
            arithmetic.NORMALISED_STEP,
            arithmetic.LEAST_SIGNED_STEP,
            (gelu_curve(activation), arithmetic.NEGATIVE_LEVELS, arithmetic.LEAST_ACTIVATED_STEP),
        )
        # Buffers are lent to one thread at a time, and kept: fresh memory is slow to touch.
        self._idle: SimpleQueue[kernels.Buffers] = SimpleQueue()

    def run(self, x: np.ndarray) -> None:
        """Overwrites `x`, which is the tokens of one picture or one text."""
        assert len(x) >= TILE_ROWS
        try:
            own = self._idle.get_nowait()
        except Empty:
            own = _buffers(len(x), x.shape[1], self._layers[0].mlp_in.terms.shape[1])
        own.x[:], own.added[:] = x, 0
        kernels.run_layers(self._layers, self._rounding, own)
        np.add(own.x, own.added, out=x)
        self._idle.put(own)
