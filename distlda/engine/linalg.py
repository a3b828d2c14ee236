"""Solving a large system on a thread. SciPy's Cholesky holds the GIL, and stalls the others."""

import numpy as np
from scipy.linalg import get_lapack_funcs

BLOCK = 192


def solve_positive(matrix: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """Cholesky's method in blocks, so that nearly all the work is NumPy's matrix products.

    Only the lower triangle of `matrix` is read, and it is overwritten.
    """
    invert = get_lapack_funcs("trtri", (matrix,))
    solution, inverses = targets.astype(matrix.dtype), {}
    for start in range(0, len(matrix), BLOCK):
        here, below = slice(start, start + BLOCK), slice(start + BLOCK, None)
        matrix[start:, here] -= matrix[start:, :start] @ matrix[here, :start].T
        inverse = inverses[start] = invert(np.linalg.cholesky(matrix[here, here]), lower=True)[0]
        matrix[below, here] = matrix[below, here] @ inverse.T
        solution[here] = inverse @ (solution[here] - matrix[here, :start] @ solution[:start])
    for start, inverse in reversed(inverses.items()):
        here, below = slice(start, start + BLOCK), slice(start + BLOCK, None)
        solution[here] = inverse.T @ (solution[here] - matrix[below, here].T @ solution[below])
    return solution
