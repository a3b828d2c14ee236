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
SOLVER_TOLERANCE = 1e-8

Half = tuple[np.ndarray, np.ndarray]  # partly projected images, and their places
Solved = tuple[np.ndarray, float]  # the cores, and how much they explain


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


def _leading(scatter: np.ndarray, rank: int) -> np.ndarray:
    factor = np.linalg.eigh(scatter)[1][:, : -rank - 1 : -1]
    # A sign of its own, so that rounding in the sums cannot flip it.
    return (factor * np.copysign(1, np.cos(np.arange(len(factor))) @ factor)).astype(np.float32)


def hosvd(scatters: Sequence[np.ndarray], ranks: Sequence[int]) -> Basis:
    return [_leading(scatter, rank) for scatter, rank in zip(scatters, ranks, strict=True)]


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
) -> Half:
    return half_residuals(block.pixels, scaling, earlier, basis, fixed), block.places


def _project(half: Half, basis: Basis, fixed: int) -> Half:
    return multiply_all(half[0], only(basis, *others(fixed))), half[1]


def in_place_order(*blocks: Half) -> np.ndarray:
    """Joins blocks of (values, places)."""
    values, places = (np.concatenate(column) for column in zip(*blocks, strict=True))
    return values[np.argsort(places)]


def _solve(graph: csr_array, *blocks: Half, smoothness: float) -> Solved:
    """The cores, and by how much they lower the objective from the residuals' squared norm."""
    projected = in_place_order(*blocks).astype(np.float64)
    flat = projected.reshape(len(projected), -1)
    cores = smooth_cores(flat, graph, smoothness)
    return cores.reshape(projected.shape), float(np.vdot(cores, flat))


def _scatter(
    half: Half,
    solved: Solved,
    basis: Basis,
    fixed: int,
    mode: int,
) -> list[np.ndarray]:
    """One block's share of Phi_X in Eq. 10."""
    partial = multiply_all(half[0], only(basis, *others(fixed, mode)))
    return [_unfold(partial, mode).astype(np.float64) @ _unfold(solved[0][half[1]], mode).T]


def _replace(basis: Basis, mode: int, factor: np.ndarray) -> Basis:
    return [factor if m == mode else other for m, other in enumerate(basis)]


def _update(scatter: list[np.ndarray], basis: Basis, mode: int) -> Basis:
    return _replace(basis, mode, nearest_orthonormal(scatter[0]))


def _plain_scatter(half: Half, basis: Basis, mode: int) -> list[np.ndarray]:
    unfolded = _unfold(multiply_all(half[0], only(basis, CHANNEL)), mode).astype(np.float64)
    return [unfolded @ unfolded.T]


def _leap(scatter: list[np.ndarray], basis: Basis, mode: int) -> Basis:
    """The best factor for lambda = 0. Eq. 11 is a power step, slow where eigenvalues are close."""
    return _replace(basis, mode, _leading(scatter[0], basis[mode].shape[1]))


def _better(
    basis: Basis, solved: Solved, rival: Basis, rival_solved: Solved
) -> tuple[Basis, Solved]:
    return (rival, rival_solved) if rival_solved[1] > solved[1] * (1 + 1e-6) else (basis, solved)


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
    plain = [task(_plain_scatter, half, current, mode=free) for half in halves]
    leap = task(_leap, tree_reduce(add_arrays, plain), current, mode=free)
    best = task(_better, current, solve(current), leap, solve(leap))
    current, solved = pick(best, 0), pick(best, 1)
    for mode in (free, CHANNEL):
        shares = [task(_scatter, half, solved, current, fixed=fixed, mode=mode) for half in halves]
        current = task(_update, tree_reduce(add_arrays, shares), current, mode=mode)
    updated, explained = engine.compute(current, pick(solve(current), 1))
    return updated, explained
