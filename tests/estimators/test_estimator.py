"""csGM-LDA as a whole, on generated features."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from dask.callbacks import Callback
from distributed import Client
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import adjusted_rand_score, average_precision_score
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier

from distlda import CsGMLDA, DistldaError
from distlda.methods.csgm_lda.parameters import project
from distlda.methods.csgm_lda.settings import Settings
from distlda.methods.csgm_lda.steps import CsGmSteps
from tests.support.generated import planted

X, Y, TOPIC = planted(1200, spread=1.0)
TRAIN, TEST = slice(0, 800), slice(800, None)


@pytest.fixture(scope="module")
def fitted():
    return CsGMLDA(4, iterations=3).fit(X[TRAIN], Y[TRAIN])


def test_em_recovers_planted_topics_from_a_start_that_mixes_them(monkeypatch):
    features, has_tag, topic = planted(900, topics=6, seed=3)
    means = np.array([features[topic == k].mean(axis=0) for k in range(6)]) - features.mean(axis=0)
    noise = np.random.default_rng(0).normal(0, 2.5, means.shape)
    mixed = (0.6 * means + 0.4 * np.roll(means, 1, axis=0) + noise).astype(np.float32)
    monkeypatch.setattr("distlda.engine.kmeans.refine", lambda *_: mixed)

    def agreement(iterations):
        model = CsGMLDA(6, iterations=iterations, keep="last").fit(features, has_tag)
        v = project(features, model.arrays_["projection"])
        nearest = ((v[:, None] - model.arrays_["shared"]["topic_mean"]) ** 2).sum(axis=2)
        return adjusted_rand_score(topic, nearest.argmin(axis=1)), model.report_["objective"]

    assert agreement(0)[0] < 0.8
    found, objective = agreement(10)
    assert found > 0.98
    assert objective[-1] > objective[0]


def test_defaults_come_near_logistic_regression_and_are_calibrated():
    scores = CsGMLDA().fit(X[TRAIN], Y[TRAIN]).predict_proba(X[TEST])
    peer = OneVsRestClassifier(LogisticRegression()).fit(X[TRAIN], Y[TRAIN]).predict_proba(X[TEST])
    assert average_precision_score(Y[TEST], scores) > average_precision_score(Y[TEST], peer) - 0.03
    assert scores.mean() == pytest.approx(Y[TEST].mean(), abs=0.02)


def test_a_set_much_larger_than_the_sample_is_still_calibrated(monkeypatch):
    features, tags, _ = planted(22_000, topics=1, tags=20, width=200)
    features += np.random.default_rng(0).normal(0, 5, features.shape).astype(np.float32)
    monkeypatch.setattr("distlda.training.data.SAMPLE_ROWS", 400)
    scores = CsGMLDA(1).fit(features[:20_000], tags[:20_000]).predict_proba(features[20_000:])
    for low, high in ((0.1, 0.3), (0.7, 0.9)):
        band = (low < scores) & (scores < high)
        assert tags[20_000:][band].mean() == pytest.approx(scores[band].mean(), abs=0.06)


def test_k_follows_from_the_data():
    """The tags are those of 16 clusters, which no one direction tells apart."""
    rng = np.random.default_rng(0)
    cluster = rng.integers(16, size=1000)
    features = 4 * rng.normal(size=(16, 5))[cluster] + 0.5 * rng.normal(size=(1000, 5))
    model = CsGMLDA().fit(features[:800], (rng_tags := rng.random((16, 6)) < 0.4)[cluster[:800]])
    assert model.settings_["topics"] == 16
    assert model.score(features[800:], rng_tags[cluster[800:]]) > 0.95


def score(topics, **settings):
    return CsGMLDA(topics, **settings).fit(X[TRAIN], Y[TRAIN]).score(X[TEST], Y[TEST])


@pytest.mark.parametrize("topics", [4, 25])
def test_more_iterations_never_ruin_the_default_model(topics):
    assert score(topics, iterations=30) > score(topics, iterations=0) - 0.01


def test_iterations_that_do_harm_are_not_kept(monkeypatch):
    start, expect = score(4, iterations=0), CsGmSteps.expect

    def harmful(self, model, rows):
        is_seed = len(model.mean) == 0
        return expect(self, model, rows if is_seed else rows._replace(tags=rows.tags[::-1]))

    monkeypatch.setattr(CsGmSteps, "expect", harmful)
    assert score(4, iterations=3, keep="last") < start - 0.1
    assert score(4, iterations=3) == pytest.approx(start)


def test_the_papers_model_is_a_choice_of_settings():
    priors = dict.fromkeys(("mean_prior", "offset_prior", "variance_prior", "tag_smoothing"), 0)
    paper = {"shortlist": 0, "alpha_cap": 1000, "whiten": False, "variance_floor": 1e-6}
    model = CsGMLDA(
        3, iterations=5, keep="last", scoring="monte-carlo", temperature=1, **priors, **paper
    )
    model.fit(X[TRAIN], Y[TRAIN])
    assert model.report_["kept_iteration"] == 5
    assert model.arrays_["shared"]["alpha"].max() > 0.01
    assert model.score(X[TEST], Y[TEST]) > Y.mean() + 0.1


@pytest.mark.filterwarnings("ignore:The tags")
@pytest.mark.parametrize("images", [2, 3, 6, 20])
@pytest.mark.parametrize("topics", [None, 300])
def test_tiny_sets_with_a_tag_seen_once(images, topics):
    tags = np.column_stack([Y[:images], np.arange(images) == 1])
    scores = CsGMLDA(topics).fit(X[:images], tags).predict_proba(X[:images])
    assert np.all((scores >= 0) & (scores <= 1))
    assert scores[:, -1].argmax() == 1


def test_identical_images_get_the_same_finite_scores():
    scores = CsGMLDA(3).fit(np.ones((30, 8)), Y[:30]).predict_proba(np.ones((2, 8)))
    assert np.isfinite(scores).all()
    np.testing.assert_array_equal(scores[0], scores[1])


def test_untagged_rows_are_unknown_unless_counted_as_negatives(fitted):
    features, tags = X[:1000], np.vstack([Y[TRAIN], np.zeros((200, 8), bool)])
    skipped = clone(fitted).fit(features, tags).predict_proba(X)
    np.testing.assert_allclose(skipped, fitted.predict_proba(X), atol=1e-3)
    counted = clone(fitted).set_params(untagged_as_negative=True).fit(features, tags)
    assert counted.predict_proba(X).mean() < 0.9 * skipped.mean()


def test_order_partitions_ranges_and_workers_change_no_score(monkeypatch):
    monkeypatch.setattr("distlda.training.data.SAMPLE_ROWS", 500)
    model = CsGMLDA(8, iterations=6, keep="last")
    reference = clone(model).fit(X, Y).predict_proba(X)
    monkeypatch.setattr("distlda.methods.csgm_lda.method.PARTITION_FEATURE_BYTES", 97 * 24 * 4)
    monkeypatch.setattr("distlda.methods.csgm_lda.steps.RANGE_BYTES", 10_000)
    order = np.random.default_rng(0).permutation(len(X))
    with Client(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    ) as client:
        model.fit(da.from_array(X[order], (311, 7)), Y[order])
        assert client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks) > 100
    assert "block-3" in model.arrays_
    np.testing.assert_allclose(model.predict_proba(X), reference, atol=1e-3)


def test_a_score_does_not_depend_on_the_batch(fitted):
    alone = np.vstack([fitted.predict_proba(X[i : i + 1]) for i in range(20)])
    np.testing.assert_allclose(alone, fitted.predict_proba(X)[:20], atol=1e-5)


def test_dask_and_xarray_input_stay_lazy(fitted):
    labelled = xr.DataArray(
        da.from_array(X, 500), {"image": np.arange(len(X))}, ("image", "feature")
    )
    with Callback(start=lambda graph: pytest.fail("computed too early")):
        scores = fitted.predict_proba(labelled)
    assert scores.dims == ("image", "tag")
    np.testing.assert_allclose(scores.values, fitted.predict_proba(X), atol=1e-5)


def test_tags_as_text_lists_or_sparse_give_one_model(fitted):
    lists = [[f"tag{i}" for i in np.flatnonzero(row)] for row in Y[TRAIN]]
    for tags in (lists, [";".join(tags) for tags in lists], csr_array(Y[TRAIN])):
        scores = clone(fitted).fit(X[TRAIN], tags).predict_proba(X)
        np.testing.assert_allclose(scores, fitted.predict_proba(X), atol=1e-5)


def test_parameters_are_the_settings_and_suit_a_grid_search():
    assert CsGMLDA().get_params() == Settings().model_dump() | {
        "untagged_as_negative": False,
        "exclusive": None,
    }
    search = GridSearchCV(CsGMLDA(1), {"components": [1, 24]}, cv=2).fit(X[TRAIN], Y[TRAIN])
    assert search.best_params_ == {"components": 24}


def test_bad_input_is_named(fitted):
    with pytest.raises(ValueError, match="NaN"):
        CsGMLDA().fit(da.from_array(np.where(X > 3, np.nan, X)), Y)
    with pytest.raises(DistldaError, match="1200 rows and y has 800"):
        CsGMLDA().fit(X, Y[TRAIN])
    with pytest.raises(DistldaError, match="at least two"):
        CsGMLDA().fit(X, np.zeros_like(Y))
    with pytest.raises(DistldaError, match="3 features, but CsGMLDA is expecting 24"):
        fitted.predict_proba(X[:, :3])
