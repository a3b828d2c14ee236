"""Projecting images on the groups' bases, each taking what the earlier ones leave.

A tensor is (channel, y, x). A basis is its three factors, each (size, rank) and orthonormal.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from distlda.descriptors.lgutv.channels import nine_channels

Basis = Sequence[np.ndarray]

CHANNEL, Y, X = 0, 1, 2
IMAGES_AT_ONCE = 32


class Scaling(NamedTuple):
    """The paper's tensor is (channels - mean) * gain, which gives each channel unit variance."""

    mean: np.ndarray  # (9, H, W)
    gain: np.ndarray  # (9,)

    def tensor(self, pixels: np.ndarray) -> np.ndarray:
        return (nine_channels(pixels) - self.mean) * self.gain[:, None, None]


def multiply(tensors: np.ndarray, matrix: np.ndarray, mode: int) -> np.ndarray:
    """The mode product of each tensor (..., channel, y, x) with `matrix` (old size, new size)."""
    if mode == X:
        flat = tensors.reshape(*tensors.shape[:-3], -1, tensors.shape[-1])
        return (flat @ matrix).reshape(*tensors.shape[:-1], -1)
    if mode == Y:
        return matrix.T @ tensors
    flat = tensors.reshape(*tensors.shape[:-2], -1)
    return (matrix.T @ flat).reshape(*tensors.shape[:-3], -1, *tensors.shape[-2:])


def multiply_all(tensors: np.ndarray, matrices: Sequence[np.ndarray | None]) -> np.ndarray:
    """None leaves a mode as it is. The modes that shrink most go first."""
    given = [(mode, matrix) for mode, matrix in enumerate(matrices) if matrix is not None]
    for mode, matrix in sorted(given, key=lambda item: item[1].shape[1] / item[1].shape[0]):
        tensors = multiply(tensors, matrix, mode)
    return tensors


def only(basis: Basis, *modes: int) -> list[np.ndarray | None]:
    return [factor if mode in modes else None for mode, factor in enumerate(basis)]


def others(*modes: int) -> list[int]:
    return [mode for mode in (CHANNEL, Y, X) if mode not in modes]


def _halves(
    pixels: np.ndarray, scaling: Scaling, bases: Sequence[Basis], mode: int
) -> Iterator[list[np.ndarray]]:
    """For a few images at a time, their tensors with `mode` projected on each basis.

    This is the only product that a whole tensor enters. Scaling is linear, and is applied after it.
    """
    stacked = np.hstack([basis[mode] for basis in bases])
    mean, tensor = multiply(scaling.mean, stacked, mode), np.empty_like(scaling.mean)
    for start in range(0, len(pixels), IMAGES_AT_ONCE):
        some = pixels[start : start + IMAGES_AT_ONCE]
        halves = np.stack([multiply(nine_channels(image, tensor), stacked, mode) for image in some])
        halves -= mean
        halves *= scaling.gain[:, None, None]
        yield np.split(halves, len(bases), axis=1 + mode)


def _cores(halves: Sequence[np.ndarray], bases: Sequence[Basis], mode: int) -> list[np.ndarray]:
    cores: list[np.ndarray] = []
    for half, basis in zip(halves, bases, strict=True):
        core = multiply_all(half, only(basis, *others(mode)))
        for earlier, its_core in zip(bases, cores, strict=False):
            core -= multiply_all(its_core, [a.T @ b for a, b in zip(earlier, basis, strict=True)])
        cores.append(core)
    return cores


def describe(pixels: np.ndarray, scaling: Scaling, bases: Sequence[Basis]) -> np.ndarray:
    """The descriptor: each image's cores, joined. Training and annotation both use this."""
    joined = (np.stack(_cores(h, bases, X), axis=1) for h in _halves(pixels, scaling, bases, X))
    return np.concatenate([cores.reshape(len(cores), -1) for cores in joined])


def half_residuals(
    pixels: np.ndarray, scaling: Scaling, earlier: Sequence[Basis], basis: Basis, mode: int
) -> np.ndarray:
    """What the `earlier` bases leave of each image, with `mode` projected on `basis`."""
    residuals = []
    for *halves, residual in _halves(pixels, scaling, [*earlier, basis], mode):
        for core, factors in zip(_cores(halves, earlier, mode), earlier, strict=True):
            back = [f.T @ basis[m] if m == mode else f.T for m, f in enumerate(factors)]
            residual = residual - multiply_all(core, back)
        residuals.append(residual)
    return np.concatenate(residuals)


def explicit_residual(tensor: np.ndarray, earlier: Sequence[Basis]) -> np.ndarray:
    for basis in earlier:
        tensor = tensor - multiply_all(multiply_all(tensor, basis), [factor.T for factor in basis])
    return tensor
