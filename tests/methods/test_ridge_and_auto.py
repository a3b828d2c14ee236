import numpy as np
import pytest
from dask_ml.model_selection import GridSearchCV as DaskSearch
from scipy.linalg.lapack import dtrttf
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.kernel_ridge import KernelRidge
from sklearn.linear_model import LogisticRegression
from sklearn.linear_model import Ridge as LinearRidge
from sklearn.metrics import average_precision_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier

from distlda import Auto, Ridge
from distlda.evaluation.metrics import accuracy, measure
from distlda.methods import auto, nystrom, ridge
from distlda.methods.curve import Calibration
from distlda.methods.sphere import on_sphere
from distlda.training.blending import choose_blend
from tests.support.generated import planted

X, Y, _ = planted(3000, spread=1.0)
TRAIN, TEST = slice(0, 800), slice(800, None)


def outputs(model):
    arrays = model.arrays_["ridge"]
    return ridge.predict(arrays, X[TEST], ridge.Settings(**model.settings_)) + arrays["tag_share"]


def test_with_every_image_a_landmark_it_is_scikit_learns_kernel_ridge():
    model = Ridge(ridge=0.3, sharpness=2).fit(X[TRAIN], Y[TRAIN])
    points, share = on_sphere(X, model.arrays_["ridge"]), Y[TRAIN].mean(axis=0)
    peer = KernelRidge(0.3, kernel="rbf", gamma=1).fit(points[TRAIN], Y[TRAIN] - share)
    np.testing.assert_allclose(outputs(model), peer.predict(points[TEST]) + share, atol=2e-3)


@pytest.mark.parametrize(("landmarks", "linear"), [(40, False), (100, True)])
def test_with_fewer_it_is_scikit_learns_ridge_on_nystrom_features(landmarks, linear):
    model = Ridge(ridge=0.3, sharpness=2, landmarks=landmarks).fit(X[TRAIN], Y[TRAIN])
    arrays, slope = model.arrays_["ridge"], linear * 2 * np.exp(-2)
    points, chosen = on_sphere(X, arrays), arrays["landmarks"].astype(float)

    def rest(these):
        return np.exp(2 * (these @ chosen.T - 1)) - slope * these @ chosen.T

    variances, directions = np.linalg.eigh(rest(chosen))
    curved = rest(points) @ directions / np.sqrt(variances)
    mapped = np.c_[slope**0.5 * points, curved]
    peer = LinearRidge(0.3, fit_intercept=False).fit(mapped[TRAIN], Y[TRAIN] - arrays["tag_share"])
    np.testing.assert_allclose(
        outputs(model), peer.predict(mapped[TEST]) + arrays["tag_share"], atol=5e-3
    )


def test_landmarks_are_dropped_only_where_they_add_nothing():
    rng = np.random.default_rng(0)
    features, centres = rng.normal(size=(4000, 12)), rng.normal(size=(600, 12))
    nearest = (features @ centres.T / np.linalg.norm(centres, axis=1)).argmax(axis=1)
    kept = [
        len(
            Ridge(ridge=0.3, sharpness=4, landmarks=813)
            .fit(features, tags)
            .arrays_["ridge"]["weights"]
        )
        for tags in (features[:, :2] * [1, -1] + features[:, 1::-1] > -0.5, np.eye(6)[nearest % 6])
    ]
    assert kept == [200, 800]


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
    assert parts["blend"] >= max(parts["ridge"], parts["csgm-lda"])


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


@pytest.mark.parametrize("seed", range(8))
def test_the_blend_is_never_less_accurate_than_its_better_part(seed):
    rng = np.random.default_rng(seed)
    truth = rng.random((60, 6)) < 0.3
    noises = rng.permutation([0.4, rng.uniform(0.4, 3)])
    logits = [truth + noise * rng.normal(size=truth.shape) for noise in noises]
    blend, _ = choose_blend(logits, csr_array(truth), auto.METHOD.BLENDS)
    mixed = ((1 - blend) * logits[0] + blend * logits[1], *logits)
    found, *parts = (accuracy(scores, csr_array(truth)) for scores in mixed)
    assert found >= max(parts)


def test_the_curve_bends_at_each_knot():
    curve = Calibration(2.0, -1.0, 0.5, [0.0, 1.0], [1.0, -2.5])
    scores = np.random.default_rng(0).uniform(-3, 3, (40, 5)).T
    expected = np.interp(scores, [-3, 0, 1, 3], [-7, -1, 2, 3])
    np.testing.assert_allclose(curve.probabilities(scores), expit(expected))


@pytest.mark.parametrize("size", [1, 2, 9, 10, 23])
def test_bands_are_packed_as_lapack_packs_them(size, monkeypatch):
    monkeypatch.setattr(nystrom, "_BAND", 4)
    matrix = np.random.default_rng(size).normal(size=(size, size))
    matrix, packed = matrix + matrix.T, np.ones(size * (size + 1) // 2)
    nystrom._add_packed(packed, size, lambda rows, columns: matrix[rows, columns].copy())
    np.testing.assert_array_equal(packed, 1 + dtrttf(matrix, uplo="L")[0])
