"""The Laplacian-regularised Tucker factorisation of one group (Eq. 5 to 11), over blocks.

With one spatial mode projected, an image shrinks thirtyfold. So each pass over the pixels keeps
those halves on the workers, and from them updates the cores and the other two factors.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, diags_array

from distlda.descriptors.lgutv.projection import (
    CHANNEL,
    Basis,
    Scaling,
    X,
    Y,
    explicit_residual,
    half_residuals,
    multiply_all,
    only,
    others,
)
from distlda.engine.engine import Engine
from distlda.engine.tasks import add_arrays, constant, pick, task, tree_reduce

START_IMAGES = 64
UPDATES_PER_PASS = 2
SOLVER_TOLERANCE = 1e-8


class Block(NamedTuple):
    """Some of a group's images, and the place of each in the group's graph."""

    pixels: np.ndarray
    places: np.ndarray


def _unfold(tensors: np.ndarray, mode: int) -> np.ndarray:
    return np.moveaxis(tensors, mode - 3, 0).reshape(tensors.shape[mode - 3], -1)


def mode_scatters(block: Block, scaling: Scaling, earlier: Sequence[Basis]) -> list[np.ndarray]:
    """For HOSVD: the sum over images of R(k) R(k)^T, for each mode k of the residual."""
    scatters = [np.zeros((size, size)) for size in scaling.mean.shape]
    for pixels in block.pixels:
        residual = explicit_residual(scaling.tensor(pixels), earlier)
        for mode, scatter in enumerate(scatters):
            unfolded = _unfold(residual, mode)
            scatter += unfolded @ unfolded.T
    return scatters


def hosvd(scatters: Sequence[np.ndarray], ranks: Sequence[int]) -> Basis:
    basis = []
    for scatter, rank in zip(scatters, ranks, strict=True):
        factor = np.linalg.eigh(scatter)[1][:, : -rank - 1 : -1]
        # A sign of its own, so that rounding in the sums cannot flip it.
        basis.append(
            (factor * np.copysign(1, np.cos(np.arange(len(factor))) @ factor)).astype("f4")
        )
    return basis


def start_basis(
    blocks: Sequence[Delayed], scaling: Delayed, earlier: Sequence[Basis], ranks: Sequence[int]
) -> Delayed:
    scatters = [task(mode_scatters, block, scaling, earlier=earlier) for block in blocks]
    return task(hosvd, tree_reduce(add_arrays, scatters), ranks=ranks)


def smooth_cores(projected: np.ndarray, graph: csr_array, smoothness: float) -> np.ndarray:
    """Eq. 7: solves (I + lambda L) G = Y by conjugate gradients, for every column at once."""
    system = diags_array(1 + smoothness * graph.sum(axis=1)) - smoothness * graph
    cores, residual = np.zeros_like(projected), projected.copy()
    direction, size = residual.copy(), np.einsum("nj,nj->j", residual, residual)
    enough = SOLVER_TOLERANCE**2 * size.sum()
    while size.sum() > enough:
        moved = system @ direction
        step = size / np.maximum(np.einsum("nj,nj->j", direction, moved), 1e-300)
        cores += step * direction
        residual -= step * moved
        earlier, size = size, np.einsum("nj,nj->j", residual, residual)
        direction = residual + size / np.maximum(earlier, 1e-300) * direction
    return cores


def nearest_orthonormal(scatter: np.ndarray) -> np.ndarray:
    """Eq. 11 under its constraint: P Q^T, from the thin SVD of Phi_X."""
    left, _, right = np.linalg.svd(scatter, full_matrices=False)
    return (left @ right).astype(np.float32)


def _halve(
    block: Block, scaling: Scaling, earlier: Sequence[Basis], basis: Basis, fixed: int
) -> tuple[np.ndarray, np.ndarray]:
    return half_residuals(block.pixels, scaling, earlier, basis, fixed), block.places


def _project(
    half: tuple[np.ndarray, np.ndarray], basis: Basis, fixed: int
) -> tuple[np.ndarray, np.ndarray]:
    return multiply_all(half[0], only(basis, *others(fixed))), half[1]


def in_place_order(*blocks: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    """Joins blocks of (values, places)."""
    values, places = (np.concatenate(column) for column in zip(*blocks, strict=True))
    return values[np.argsort(places)]


def _solve(
    graph: csr_array, *blocks: tuple[np.ndarray, np.ndarray], smoothness: float
) -> tuple[np.ndarray, float]:
    """The cores, and by how much they lower the objective from the residuals' squared norm."""
    projected = in_place_order(*blocks).astype(np.float64)
    flat = projected.reshape(len(projected), -1)
    cores = smooth_cores(flat, graph, smoothness)
    return cores.reshape(projected.shape), float(np.vdot(cores, flat))


def _scatter(
    half: tuple[np.ndarray, np.ndarray],
    solved: tuple[np.ndarray, float],
    basis: Basis,
    fixed: int,
    mode: int,
) -> list[np.ndarray]:
    """One block's share of Phi_X in Eq. 10."""
    partial = multiply_all(half[0], only(basis, *others(fixed, mode)))
    return [_unfold(partial, mode).astype(np.float64) @ _unfold(solved[0][half[1]], mode).T]


def _update(scatter: list[np.ndarray], basis: Basis, mode: int) -> Basis:
    return [nearest_orthonormal(scatter[0]) if m == mode else f for m, f in enumerate(basis)]


def run_pass(
    engine: Engine,
    blocks: Sequence[Delayed],
    scaling: Delayed,
    graph: Delayed,
    earlier: Sequence[Basis],
    basis: Basis,
    number: int,
    smoothness: float,
) -> tuple[Basis, float]:
    """One pass over the pixels. Returns the new basis, and how much of the group it explains.

    The objective is the residuals' squared norm, a constant, less that amount.
    """
    fixed, free = (X, Y) if number % 2 == 0 else (Y, X)
    halves = [task(_halve, b, scaling, earlier=earlier, basis=basis, fixed=fixed) for b in blocks]

    def solve(current: Delayed) -> Delayed:
        projected = (task(_project, half, current, fixed=fixed) for half in halves)
        return task(_solve, graph, *projected, smoothness=smoothness)

    current = constant(basis)
    for _ in range(UPDATES_PER_PASS):
        solved = solve(current)
        for mode in (free, CHANNEL):
            shares = [task(_scatter, h, solved, current, fixed=fixed, mode=mode) for h in halves]
            current = task(_update, tree_reduce(add_arrays, shares), current, mode=mode)
    updated, explained = engine.compute(current, pick(solve(current), 1))
    return updated, explained
