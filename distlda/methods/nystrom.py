"""Kernel ridge for more images than landmarks, from sums over the images.

The kernel's linear part is kept whole, since it carries most of a tag and is cheap to score. Only
the rest is approximated on landmarks. An image's *basis* is its point on the sphere, followed by
that rest against each landmark. The landmarks are in order of use, so any first few make a model.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from distlda.evaluation.metrics import mean_average_precision
from distlda.methods.data import Examples, Rows, example_ranks
from distlda.methods.leave_out import leave_families_out
from distlda.methods.sphere import kernel, on_sphere
from distlda.storage.arrays import Arrays

_ROWS_AT_ONCE = 512
_BAND = 256
_JITTER = 1e-4
# An example of a tag that is rarer than this counts for more, or the other images would drown it.
_RARE_SHARE, _MOST_WEIGHT = 1 / 600, 50
# Scoring takes time in proportion to the landmarks, so they are halved while that costs less mAP.
MAP_GIVEN_UP = 0.001
FEWEST_LANDMARKS = 200

Targets = Callable[[Rows], np.ndarray]


def choose_landmarks(rows: Rows, model: Arrays, landmarks: int) -> Arrays:
    """Each tag's first example, then each one's second, and so on.

    The linear part takes the place of as many landmarks, if that leaves at least half of them.
    """
    width = len(model["centre"]) + 1
    linear = width if 2 * width <= landmarks else 0
    chosen = np.argsort(example_ranks(rows.tags), kind="stable")[: landmarks - linear]
    points = on_sphere(rows.features[chosen], model)
    return {"landmarks": points, "linear_width": np.array([linear])}


def basis_bytes(size: int) -> int:
    """What it takes to make the basis of the rows that are handled at once."""
    return 24 * _ROWS_AT_ONCE * size


def statistics(start: Arrays, rows: Rows, targets: Targets, sharpness: float) -> list[np.ndarray]:
    """With b an image's basis and y its targets, the weighted sums of b b^T and b y^T.

    The first is one triangle, in LAPACK's rectangular full packed form, which takes half the space.
    """
    size = len(start["landmarks"]) + start["linear_width"][0]
    products, moments = np.zeros(size * (size + 1) // 2), np.zeros((size, rows.tags.shape[1]))
    for at in range(0, len(rows.identity), _ROWS_AT_ONCE):
        some = rows.take(slice(at, at + _ROWS_AT_ONCE))
        basis = _scaled_basis(start, some, sharpness)
        _add_packed(products, size, partial(_products, basis))
        moments += basis.T @ (_row_scales(start, some) * targets(some))
    return [products, moments]


def _products(basis: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    return basis[:, rows].T @ basis[:, columns]


def _add_packed(packed: np.ndarray, size: int, block: Callable[[slice, slice], np.ndarray]) -> None:
    """Adds a symmetric matrix, whose rows and columns `block` gives, a band at a time.

    The packed form holds the first half of the columns, and above them the rest as rows. SciPy's
    `dsfrk` would add products in this form, but it holds the GIL, so that threads take turns.
    """
    half, odd = (size + 1) // 2, size % 2
    table = packed.reshape(half, -1)
    for top in range(0, half, _BAND):
        rows = slice(top, min(top + _BAND, half))
        band = block(rows, slice(top, size))
        band[np.tril_indices(len(band), -1)] = 0
        table[rows, top + 1 - odd :] += band
    for top in range(half, size, _BAND):
        stop = min(top + _BAND, size)
        band = block(slice(top, stop), slice(half, stop))
        band[:, top - half :][np.triu_indices(len(band), 1)] = 0
        table[top - half + odd : stop - half + odd, : stop - half] += band


def solve(
    start: Arrays,
    sums: list[np.ndarray],
    seen: Examples,
    targets: Targets,
    ridge: float,
    sharpness: float,
) -> tuple[Arrays, np.ndarray]:
    """The model, and the left-out outputs of `seen`, which must be among the rows summed."""
    from scipy.linalg.lapack import dtfsm

    linear, factor = start["linear_width"][0], _factorise(start, sums[0], ridge, sharpness)
    moments = dtfsm(1, factor, sums[1], uplo="L")
    scale, wanted = _row_scales(start, seen.rows).astype(np.float32), targets(seen.rows)
    whitened = np.empty((len(wanted), len(moments)), np.float32)
    for at in range(0, len(wanted), _ROWS_AT_ONCE):
        some = slice(at, at + _ROWS_AT_ONCE)
        basis = _scaled_basis(start, seen.rows.take(some), sharpness)
        whitened[some] = dtfsm(1, factor, basis.T, uplo="L", overwrite_b=True).T

    def left_out(size: int) -> np.ndarray:
        own = whitened[:, :size]

        def block(members: np.ndarray) -> np.ndarray:
            theirs = own[members].astype(np.float64)
            return np.eye(len(members)) - theirs @ theirs.T

        residuals = scale * wanted - own @ moments[:size].astype(np.float32)
        diagonal = 1 - np.einsum("nb,nb->n", own, own, dtype=np.float64)
        errors = leave_families_out(residuals, seen.family, diagonal, block)
        return (wanted - errors / scale).astype(np.float32)

    prior = seen.rows.tags.toarray() - wanted
    count, outputs = _fewest_landmarks(
        len(start["landmarks"]), lambda count: left_out(linear + count), prior, seen.rows
    )
    moments[linear + count :] = 0  # so that the first rows are solved as if there were no others
    solution = dtfsm(1, factor, moments, uplo="L", trans="T", overwrite_b=True)[: linear + count]
    return _as_model(start, solution, sharpness), outputs


def _factorise(start: Arrays, products: np.ndarray, ridge: float, sharpness: float) -> np.ndarray:
    """The packed lower Cholesky factor of the products plus the penalty."""
    from scipy.linalg.lapack import dpftrf

    size, matrix = len(start["landmarks"]) + start["linear_width"][0], products.copy()
    # The floor keeps rounding from making the matrix indefinite.
    jitter = max(ridge * _JITTER, np.spacing(products.max()) * size)

    def penalty(rows: slice, columns: slice) -> np.ndarray:
        band = ridge * _penalty(start, sharpness, rows)
        band[np.arange(len(band)), np.arange(size)[rows]] += jitter
        return band[:, columns]

    _add_packed(matrix, size, penalty)
    factor, failed = dpftrf(size, matrix, uplo="L", overwrite_a=True)
    if failed:
        raise np.linalg.LinAlgError("The kernel's sums are not positive definite.")
    return factor


def _fewest_landmarks(
    count: int, left_out: Callable[[int], np.ndarray], prior: np.ndarray, rows: Rows
) -> tuple[int, np.ndarray]:
    outputs = left_out(count)
    needed = mean_average_precision(outputs + prior, rows.tags) - MAP_GIVEN_UP
    # Every tag that has an example among the landmarks keeps one.
    fewest = max(FEWEST_LANDMARKS, int((example_ranks(rows.tags) == 0).sum()))
    while count > fewest:
        fewer = max(fewest, count // 2)
        found = left_out(fewer)
        if mean_average_precision(found + prior, rows.tags) < needed:
            break
        count, outputs = fewer, found
    return count, outputs


def _as_model(start: Arrays, solution: np.ndarray, sharpness: float) -> Arrays:
    """Scoring uses the whole kernel, so its linear part is taken back out of the linear weights."""
    linear = start["linear_width"][0]
    landmarks, weights = start["landmarks"][: len(solution) - linear], solution[linear:]
    model = {name: array for name, array in start.items() if name != "linear_width"}
    if linear:
        on_points = solution[:linear] - _slope(sharpness) * landmarks.T @ weights
        model["linear_weights"] = on_points.astype(np.float32)
    return model | {"landmarks": landmarks, "weights": weights.astype(np.float32)}


def _slope(sharpness: float) -> float:
    """Of the kernel in the cosine, at zero."""
    return float(sharpness * np.exp(-sharpness))


def _rest(start: Arrays, cosines: np.ndarray, sharpness: float) -> np.ndarray:
    straight = _slope(sharpness) * cosines if start["linear_width"][0] else 0
    return kernel(cosines, sharpness) - straight


def _scaled_basis(start: Arrays, rows: Rows, sharpness: float) -> np.ndarray:
    points = on_sphere(rows.features, start)
    rest = _rest(start, points @ start["landmarks"].T, sharpness)
    basis = np.concatenate([points[:, : start["linear_width"][0]], rest], axis=1, dtype=np.float64)
    basis *= _row_scales(start, rows)
    return basis


def _penalty(start: Arrays, sharpness: float, rows: slice) -> np.ndarray:
    """Some rows of it, because the whole matrix would not fit on a small worker."""
    linear, landmarks = start["linear_width"][0], start["landmarks"].astype(np.float64)
    places = np.arange(linear + len(landmarks))[rows]
    band, is_linear = np.zeros((len(places), linear + len(landmarks))), places < linear
    band[is_linear, places[is_linear]] = 1 / _slope(sharpness)
    cosines = landmarks[places[~is_linear] - linear] @ landmarks.T
    band[~is_linear, linear:] = _rest(start, cosines, sharpness)
    return band


def _row_scales(start: Arrays, rows: Rows) -> np.ndarray:
    """(rows, 1): the root of each row's weight, which its rarest tag decides."""
    weights = np.ones(len(rows.identity))
    images, tags = rows.tags.nonzero()
    np.maximum.at(weights, images, _RARE_SHARE / start["tag_share"][tags])
    return np.sqrt(np.minimum(weights, _MOST_WEIGHT))[:, None]
