"""A ridge regression's errors on rows that it has not seen, exactly, from its one fit to them all.

With H the matrix that takes targets to fitted values, leaving out the rows F turns their residuals
r into (I - H)[F, F]^-1 r.
"""

from collections.abc import Callable

import numpy as np


def leave_families_out(
    residuals: np.ndarray,
    family: np.ndarray,
    diagonal: np.ndarray,
    block: Callable[[np.ndarray], np.ndarray],
) -> np.ndarray:
    """`diagonal` is that of I - H, and `block` gives its rows and columns at some positions.

    All three may share one factor, which cancels.
    """
    errors = residuals / diagonal[:, None].astype(residuals.dtype)
    order = np.argsort(family, kind="stable")
    _, starts, sizes = np.unique(family[order], return_index=True, return_counts=True)
    for start, size in zip(starts[sizes > 1], sizes[sizes > 1], strict=True):
        members = order[start : start + size]
        errors[members] = np.linalg.solve(block(members), residuals[members])
    return errors


def solve_leaving_out(
    kernel: np.ndarray, ridge: float, targets: np.ndarray, family: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Kernel ridge's weights, and each row's output from a fit without its family.

    Overwrites `kernel`. Here I - H is ridge (K + ridge I)^-1, and the residuals ridge * weights.
    """
    from scipy.linalg import get_blas_funcs, get_lapack_funcs

    if len(kernel) == 0:
        return targets, targets
    factor = factorise(kernel, ridge)
    inverse, _ = get_lapack_funcs("trtri", (factor,))(factor, lower=True, overwrite_c=True)
    multiply = get_blas_funcs("trmm", (inverse,))
    halfway = multiply(1, inverse, targets.T, side=1, lower=True, trans_a=True)
    weights = multiply(1, inverse, halfway, side=1, lower=True, overwrite_b=True).T

    def block(members: np.ndarray) -> np.ndarray:
        columns = inverse[:, members].astype(np.float64)
        return columns.T @ columns

    diagonal = np.einsum("ij,ij->j", inverse, inverse)
    return weights, targets - leave_families_out(weights, family, diagonal, block)


def factorise(matrix: np.ndarray, ridge: float) -> np.ndarray:
    """The lower Cholesky factor of matrix + ridge I, from its upper triangle. Overwrites it."""
    from scipy.linalg import cholesky

    # The floor keeps the rounding of a kernel of near-duplicates from making it indefinite.
    matrix.flat[:: len(matrix) + 1] += max(ridge, 4 * np.finfo(matrix.dtype).eps * matrix.trace())
    return cholesky(matrix.T, lower=True, overwrite_a=True, check_finite=False)
