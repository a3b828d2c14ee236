"""Left-out outputs against fits that really leave each family out."""

import numpy as np
import pytest
from sklearn.kernel_ridge import KernelRidge

from distlda.methods import nystrom
from distlda.methods.data import Examples
from distlda.methods.leave_out import solve_leaving_out
from distlda.methods.sphere import fit_sphere, on_sphere
from tests.support.generated import as_rows, planted

X, Y, _ = planted(90, width=6)
FAMILY = np.random.default_rng(0).integers(60, size=90)


def test_the_exact_solution_leaves_each_family_out():
    points = on_sphere(X, fit_sphere(X))
    kernel, targets = np.exp(points @ points.T - 1), Y.astype(np.float32)
    _, found = solve_leaving_out(kernel.copy(), 0.2, targets, FAMILY)
    for out in (family == FAMILY for family in set(FAMILY)):
        peer = KernelRidge(0.2, kernel="precomputed").fit(kernel[~out][:, ~out], targets[~out])
        np.testing.assert_allclose(found[out], peer.predict(kernel[out][:, ~out]), atol=1e-3)


def test_the_solution_from_sums_leaves_each_family_out():
    rows, share = as_rows(X, Y), np.r_[1e-4, Y.mean(axis=0)[1:]]  # so that rows differ in weight
    start = fit_sphere(X) | {"tag_share": share}
    start |= nystrom.choose_landmarks(rows, start, 30)

    def solve(which):
        some = Examples(rows, FAMILY, None, rows).take(which)
        sums = nystrom.statistics(start, some.rows, lambda r: r.tags.toarray() - share, 1.0)
        return nystrom.solve(start, sums, some, lambda r: r.tags.toarray() - share, 0.2, 1.0)

    _, found = solve(np.ones(90, bool))
    for out in (family == FAMILY for family in FAMILY[:12]):
        model, points = solve(~out)[0], on_sphere(X[out], start)
        curved = np.exp(points @ model["landmarks"].T - 1) @ model["weights"]
        np.testing.assert_allclose(found[out], curved + points @ model["linear_weights"], atol=1e-3)


@pytest.mark.parametrize("landmarks", [7, 8])
def test_the_solution_from_sums_is_exact_if_every_row_is_a_landmark(landmarks):
    """An odd and an even number are packed differently."""
    rows = as_rows(X[:landmarks], Y[:landmarks])
    start = fit_sphere(X) | {"tag_share": Y.mean(axis=0)}
    start |= nystrom.choose_landmarks(rows, start, landmarks)
    sums = nystrom.statistics(start, rows, lambda r: 1.0 * r.tags.toarray(), 1.0)
    seen = Examples(rows, np.arange(landmarks), None, rows)
    model, _ = nystrom.solve(start, sums, seen, lambda r: 1.0 * r.tags.toarray(), 0.2, 1.0)
    points = on_sphere(X, start)
    kernel = np.exp(points @ points[:landmarks].T - 1)
    peer = KernelRidge(0.2, kernel="precomputed").fit(kernel[:landmarks], 1.0 * Y[:landmarks])
    found = np.exp(points @ model["landmarks"].T - 1) @ model["weights"]
    np.testing.assert_allclose(found, peer.predict(kernel), atol=1e-3)
