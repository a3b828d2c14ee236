"""A transformer's weights, whichever checkpoint they came from."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Affine(NamedTuple):
    """x @ matrix + bias."""

    matrix: np.ndarray
    bias: np.ndarray

    def then(self, other: "Affine") -> "Affine":
        return Affine(self.matrix @ other.matrix, self.bias @ other.matrix + other.bias)

    def times(self, matrix: np.ndarray) -> "Affine":
        return Affine(self.matrix @ matrix, self.bias @ matrix)


@dataclass(frozen=True)
class Layer:
    """A pre-norm block. The norms are given as their gain and bias."""

    attention_norm: Affine
    query: Affine
    key: Affine
    value: Affine
    attention_out: Affine
    mlp_norm: Affine
    mlp_in: Affine
    mlp_out: Affine


@dataclass(frozen=True)
class PoolingHead:
    """One learnt query attends to the patch tokens, and an MLP follows."""

    query: np.ndarray
    key: Affine
    value: Affine
    attention_out: Affine
    mlp_norm: Affine
    mlp_in: Affine
    mlp_out: Affine


@dataclass(frozen=True)
class Transformer:
    layers: list[Layer]
    final_norm: Affine
    heads: int
    epsilon: float
    activation: str  # ONNX Runtime's operator

    @property
    def width(self) -> int:
        return len(self.final_norm.bias)


@dataclass(frozen=True)
class VisionTower:
    patch: int
    grid: int  # patches along each side
    embed: Affine  # from a patch's (row, column, channel) bytes; the bias has a row for each patch
    summary: np.ndarray | PoolingHead  # a class token, or what stands in for one
    body: Transformer


@dataclass(frozen=True)
class TextTower:
    """Without its table of word pieces. The last token, through `head`, stands for the text."""

    positions: np.ndarray  # (tokens, width)
    head: Affine
    body: Transformer
