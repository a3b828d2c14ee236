import numpy as np
import pytest
import scipy.linalg
from dask_ml.model_selection import GridSearchCV as DaskSearch
from scipy.sparse import csr_array
from sklearn.kernel_approximation import Nystroem
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model import Ridge as LinearRidge
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier

from distlda import Auto, Ridge
from distlda.engine.linalg import solve_positive
from distlda.evaluation.metrics import measure
from distlda.methods import ridge
from distlda.methods.sphere import on_sphere
from tests.support.generated import planted

X, Y, _ = planted(3000, spread=1.0)
TRAIN, TEST = slice(0, 800), slice(800, None)


def outputs(model):
    return ridge.predict(model.arrays_["ridge"], X[TEST], ridge.Settings(**model.settings_))


def test_the_blocked_solver_agrees_with_scipy():
    rng = np.random.default_rng(0)
    half, targets = rng.normal(size=(900, 900)), rng.normal(size=(900, 3))
    matrix = half @ half.T + np.eye(900)
    np.testing.assert_allclose(
        solve_positive(np.tril(matrix), targets), scipy.linalg.solve(matrix, targets), atol=1e-9
    )


def test_with_every_image_a_landmark_it_is_scikit_learns_kernel_ridge():
    model = Ridge(ridge=0.3, sharpness=2).fit(X[TRAIN], Y[TRAIN])
    points, share = on_sphere(X, model.arrays_["ridge"]), Y[TRAIN].mean(axis=0)
    peer = KernelRidge(0.3, kernel="rbf", gamma=1).fit(points[TRAIN], Y[TRAIN] - share)
    np.testing.assert_allclose(outputs(model), peer.predict(points[TEST]) + share, atol=2e-3)


def test_with_fewer_it_is_ridge_on_scikit_learns_nystrom_features():
    model = Ridge(ridge=0.3, sharpness=2, landmarks=100).fit(X[TRAIN], Y[TRAIN])
    arrays = model.arrays_["ridge"]
    mapped = Nystroem(gamma=1).fit(arrays["landmarks"]).transform(on_sphere(X, arrays))
    peer = LinearRidge(0.3, fit_intercept=False).fit(mapped[TRAIN], Y[TRAIN] - arrays["tag_share"])
    np.testing.assert_allclose(
        outputs(model), peer.predict(mapped[TEST]) + arrays["tag_share"], atol=5e-3
    )


@pytest.mark.parametrize(
    "options",
    [{}, {"tags": 30, "topics": 2}, {"tags": 40, "topics": 20, "spread": 0.3, "width": 60}],
    ids=["usual", "ten tags a picture", "fine-grained"],
)
def test_the_default_is_calibrated_and_about_as_good_as_a_probe_on_linear_data(options):
    features, tags, _ = planted(2000, **{"spread": 1.0} | options)
    model = Auto().fit(features[:500], tags[:500])
    found = measure(model.predict_proba(features[500:]), csr_array(tags[500:]), 0.5)
    probe = GridSearchCV(
        OneVsRestClassifier(LogisticRegression(max_iter=500)),
        {"estimator__C": [0.03, 0.3]},
        scoring="average_precision",
        cv=2,
    )
    theirs = probe.fit(features[:500], tags[:500]).predict_proba(features[500:])
    assert found["map"] > average_precision_score(tags[500:], theirs) - 0.015
    assert found["calibration_error"] < 0.04
    parts = model.report_["accuracy_by_part"]
    assert parts["blend"] >= min(parts["ridge"], parts["csgm-lda"])


def test_a_set_larger_than_the_sample_is_still_calibrated(monkeypatch):
    monkeypatch.setattr("distlda.training.data.SAMPLE_ROWS", 1500)
    features, tags, _ = planted(12_000, topics=1, tags=20, width=100)
    scores = (
        Auto(landmarks=300).fit(features[:10_000], tags[:10_000]).predict_proba(features[10_000:])
    )
    assert measure(scores, csr_array(tags[10_000:]), 0.5)["calibration_error"] < 0.06


@pytest.mark.parametrize("images", [2, 3, 12])
def test_tiny_and_identical_sets(images):
    for features in (X[:images], np.ones((images, 4))):
        scores = Auto().fit(features, Y[:images]).predict_proba(features)
        assert ((scores >= 0) & (scores <= 1)).all()


@pytest.mark.parametrize("search", [GridSearchCV, DaskSearch])
def test_the_estimators_work_inside_searches(search):
    found = search(Ridge(sharpness=1), {"ridge": [1e-4, 1.0]}, cv=2).fit(
        X[TRAIN], Y[TRAIN].astype(int)
    )
    assert found.best_params_ == {"ridge": 1.0}


def test_rare_tags_do_not_push_the_search_to_a_ridge_that_is_worse_on_new_images():
    rng = np.random.default_rng(0)
    tags = np.eye(100, dtype=bool)[rng.integers(100, size=3400)]
    features = tags @ rng.normal(size=(100, 30)) + 1.5 * rng.normal(size=(3400, 30))

    def on_new_images(**settings):
        model = Ridge(sharpness=1.3, **settings).fit(features[:400], tags[:400])
        return model.score(features[400:], tags[400:])

    assert on_new_images() >= on_new_images(ridge=0.3) > on_new_images(ridge=0.03) + 0.01
