"""The estimators as scikit-learn's own tools use them."""

import dask.array as da
import numpy as np
import pytest
import xarray as xr
from sklearn.datasets import load_iris
from sklearn.model_selection import GridSearchCV, cross_validate
from sklearn.utils.estimator_checks import check_estimator

import distlda

X, Y = load_iris(return_X_y=True)
WIDTH_CHECK = "check_n_features_in_after_fitting"


@pytest.mark.parametrize("labels", [[10, 2, -7], ["b", "a", "c"]])
def test_labels_come_back_as_they_were_given(labels):
    y = np.array(labels)[Y]
    model = distlda.Ridge().fit(X, y)
    assert model.classes_.tolist() == sorted(labels)
    assert (model.predict(X) == y).mean() > 0.95
    lazy = xr.DataArray(da.from_array(X, 50), dims=("image", "feature"))
    np.testing.assert_array_equal(model.predict(lazy), model.predict(X))
    assert distlda.Ridge(exclusive=False).fit(X, y).predict(X).shape == (150, 3)


def test_a_classifiers_scorers_work_and_so_do_lists_of_tags():
    scoring = ["accuracy", "roc_auc_ovr"]
    found = cross_validate(distlda.Ridge(exclusive=True), X, Y, cv=3, scoring=scoring)
    assert min(found["test_accuracy"].mean(), found["test_roc_auc_ovr"].mean()) > 0.9
    order = np.random.default_rng(0).permutation(150)
    search = GridSearchCV(distlda.Ridge(sharpness=1), {"ridge": [0.3]}, cv=2, scoring="accuracy")
    assert search.fit(X[order], Y[order]).best_score_ > 0.9
    lists = [["small"] if label == 0 else ["large", f"kind {label}"] for label in Y[order]]
    assert search.set_params(scoring=None).fit(X[order], lists).best_score_ > 0.9


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    ("estimator", "cannot_apply"),
    [
        (distlda.Ridge(), []),
        (distlda.Ridge(exclusive=True), []),
        # Counts may have fewer or more columns than in training: unseen words are ignored.
        (distlda.LDA(2, iterations=1), [WIDTH_CHECK, "check_transformer_general"]),
        # Its message names the row, since rows may differ in shape.
        (distlda.Codebook(4), [WIDTH_CHECK]),
    ],
)
def test_scikit_learns_own_checks_pass(estimator, cannot_apply):
    results = check_estimator(estimator, on_skip=None, on_fail=None)
    assert {one["check_name"] for one in results if one["status"] == "failed"} == set(cannot_apply)
