"""Kernel ridge for more images than landmarks, from sums over the images.

The kernel's linear part is kept whole, since it carries most of a tag and is cheap to score. Only
the rest is approximated on landmarks. An image's *basis* is its point on the sphere, followed by
that rest against each landmark. The landmarks are in order of use, so any first few make a model.
"""

from collections.abc import Callable

import numpy as np

from distlda.evaluation.metrics import mean_average_precision
from distlda.methods.data import Examples, Rows, example_ranks
from distlda.methods.leave_out import factorise, leave_families_out
from distlda.methods.sphere import kernel, on_sphere
from distlda.storage.arrays import Arrays

_ROWS_AT_ONCE = 1024
_BAND = 512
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


def statistics(start: Arrays, rows: Rows, targets: Targets, sharpness: float) -> list[np.ndarray]:
    """With b an image's basis and y its targets, the weighted sums of b b^T and b y^T."""
    size = len(start["landmarks"]) + start["linear_width"][0]
    products, moments = np.zeros((size, size)), np.zeros((size, rows.tags.shape[1]))
    for at in range(0, len(rows.identity), _ROWS_AT_ONCE):
        some = rows.take(slice(at, at + _ROWS_AT_ONCE))
        scale = _row_scales(start, some)
        basis = scale * _basis(start, some.features, sharpness)
        for first in range(0, size, _BAND):  # the upper triangle is all that is read
            band = slice(first, first + _BAND)
            products[band, first:] += basis[:, band].T @ basis[:, first:]
        moments += basis.T @ (scale * targets(some))
    return [products, moments]


def solve(
    start: Arrays,
    sums: tuple[list[np.ndarray], ...],
    seen: Examples,
    targets: Targets,
    ridge: float,
    sharpness: float,
) -> tuple[Arrays, np.ndarray]:
    """The model, and the left-out outputs of `seen`, which must be among the rows summed."""
    from scipy.linalg import solve_triangular

    linear, matrix = start["linear_width"][0], _penalty(start, sharpness)
    matrix *= ridge
    for products, _ in sums:
        matrix += products
    factor = factorise(matrix, ridge * _JITTER)

    def divide(values: np.ndarray) -> np.ndarray:
        return solve_triangular(factor, values, lower=True, check_finite=False)

    moments = divide(np.sum([moments for _, moments in sums], axis=0))
    scale, wanted = _row_scales(start, seen.rows), targets(seen.rows)
    whitened = divide((scale * _basis(start, seen.rows.features, sharpness)).T).T

    def left_out(size: int) -> np.ndarray:
        own = whitened[:, :size]

        def block(members: np.ndarray) -> np.ndarray:
            return np.eye(len(members)) - own[members] @ own[members].T

        residuals = scale * wanted - own @ moments[:size]
        diagonal = 1 - np.einsum("nb,nb->n", own, own)
        errors = leave_families_out(residuals, seen.family, diagonal, block)
        return (wanted - errors / scale).astype(np.float32)

    prior = seen.rows.tags.toarray() - wanted
    count, outputs = _fewest_landmarks(
        len(start["landmarks"]), lambda count: left_out(linear + count), prior, seen.rows
    )
    size = linear + count
    solution = solve_triangular(factor[:size, :size], moments[:size], lower=True, trans="T")
    return _as_model(start, solution, sharpness), outputs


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


def _basis(start: Arrays, features: np.ndarray, sharpness: float) -> np.ndarray:
    points = on_sphere(features, start)
    rest = _rest(start, points @ start["landmarks"].T, sharpness)
    return np.concatenate([points[:, : start["linear_width"][0]], rest], axis=1, dtype=np.float64)


def _penalty(start: Arrays, sharpness: float) -> np.ndarray:
    linear, landmarks = start["linear_width"][0], start["landmarks"].astype(np.float64)
    penalty = np.zeros((linear + len(landmarks),) * 2)
    penalty[range(linear), range(linear)] = 1 / _slope(sharpness)
    penalty[linear:, linear:] = _rest(start, landmarks @ landmarks.T, sharpness)
    return penalty


def _row_scales(start: Arrays, rows: Rows) -> np.ndarray:
    """(rows, 1): the root of each row's weight, which its rarest tag decides."""
    weights = np.ones(len(rows.identity))
    images, tags = rows.tags.nonzero()
    np.maximum.at(weights, images, _RARE_SHARE / start["tag_share"][tags])
    return np.sqrt(np.minimum(weights, _MOST_WEIGHT))[:, None]
