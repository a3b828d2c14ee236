"""A checkpoint's tensors, as the `transformers` library names and lays them out."""

from collections.abc import Mapping

import numpy as np

from distlda.descriptors.pretrained.transformer import Affine


class Tensors:
    def __init__(self, named: Mapping[str, np.ndarray], prefix: str = "") -> None:
        self._named = named
        self._prefix = prefix

    def __getitem__(self, name: str) -> np.ndarray:
        return self._named[self._prefix + name]

    def linear(self, name: str) -> Affine:
        return Affine(self[f"{name}.weight"].T, self[f"{name}.bias"])

    def norm(self, name: str) -> Affine:
        return Affine(np.diag(self[f"{name}.weight"]), self[f"{name}.bias"])

    def patch_embedding(
        self, name: str, mean: np.ndarray, deviation: np.ndarray, positions: np.ndarray
    ) -> Affine:
        """Scaling the pixels is linear, so it moves into the embedding."""
        kernel = self[f"{name}.weight"].transpose(2, 3, 1, 0)
        matrix = (kernel / (255 * deviation[:, None])).reshape(-1, kernel.shape[-1])
        bias = self[f"{name}.bias"] - np.einsum("hwcd,c->d", kernel, mean / deviation)
        return Affine(matrix, bias + positions)
