"""Tags with no counter-example, and wild rows, for every method."""

import numpy as np
import pytest
from scipy.sparse import csr_array

import distlda
from distlda.methods.guards import fit_fence, lack_counter_examples, pull_in
from distlda.methods.registry import METHODS, find_method
from tests.support.generated import planted, planted_bags

TAGGING = [name for name in METHODS if find_method(name).USES_TAGS]
VECTORS, BAGS = planted(400, spread=1.0)[:2], [part.toarray() for part in planted_bags(400)[:2]]


def estimator_and_data(name):
    method = find_method(name)
    few_topics = {"topics": 4} if "topics" in method.Settings.model_fields else {}
    estimator = getattr(distlda, METHODS[name].estimator)(**few_topics)
    return estimator, *(BAGS if method.INPUT == "counts" else VECTORS)


@pytest.mark.parametrize("name", TAGGING)
def test_one_tag_and_untagged_images_are_refused(name):
    estimator, features, _ = estimator_and_data(name)
    with pytest.raises(distlda.DistldaError, match="--untagged-as-negative"):
        estimator.fit(features, ["water"] * 80 + [""] * 320)


def test_the_advice_of_that_refusal_works():
    water = np.arange(500) % 5 == 0
    features = np.random.default_rng(0).normal(size=(500, 10)) + 3 * water[:, None]
    model = distlda.Auto(untagged_as_negative=True).fit(features[:400], water[:400, None])
    np.testing.assert_array_equal(model.predict(features[400:])[:, 0], water[400:])


@pytest.mark.parametrize("name", TAGGING)
def test_a_tag_on_every_image_is_never_given_and_flatters_no_figure(name):
    estimator, features, _ = estimator_and_data(name)
    noise = np.random.default_rng(1).integers(8, size=60)
    tags = np.column_stack([np.ones(60), np.eye(8)[noise], np.zeros(60)])
    with pytest.warns(UserWarning, match=r"tags \[0\] are on all"):
        estimator.fit(features[:60], tags)
    assert not estimator.predict_proba(features)[:, [0, 9]].any()
    assert estimator.report_["unlearnt"] == [0, 9]
    assert estimator.report_["held_out"]["micro_f1"] < 0.4


def test_which_tags_lack_counter_examples():
    found = lack_counter_examples(np.array([100, 99, 98, 97, 1, 0]), 100)
    assert found.tolist() == [True, True, True, False, False, False]
    assert lack_counter_examples(np.array([2, 1]), 2).tolist() == [True, False]


@pytest.mark.parametrize("name", TAGGING)
def test_a_wild_row_does_no_harm(name):
    estimator, features, tags = estimator_and_data(name)
    clean = estimator.fit(features[:200], tags[:200]).score(features[200:], tags[200:])
    wild = features[:200].copy()
    wild[7] = 1e6
    assert estimator.fit(wild, tags[:200]).score(features[200:], tags[200:]) > clean - 0.03
    assert np.isfinite(estimator.predict_proba(np.full_like(wild[:1], 3e38))).all()


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("form", [np.asarray, csr_array])
def test_the_fence_moves_only_wild_rows(seed, form):
    rng = np.random.default_rng(seed)
    features = rng.gamma(3, 10.0 ** rng.integers(-3, 4), (50, 6)).astype(np.float32)
    wild = np.arange(50) < 4
    features[wild, rng.integers(6)] = 10.0 ** rng.integers(9, 30)
    pulled = csr_array(pull_in(form(features), fit_fence(form(features)))).toarray()
    np.testing.assert_array_equal(pulled[~wild], features[~wild])
    assert pulled.max() < 30 * features[~wild].max()
