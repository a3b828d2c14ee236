"""csGM-LDA with tags' names and untagged images, on generated features."""

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import average_precision_score

from distlda.methods.csgm_lda import naming
from distlda.methods.registry import find_method
from distlda.training.fitting import cross_validate
from distlda.training.sample import draw_sample
from tests.support.generated import as_rows
from tests.support.training import train, training_set

TAGS, WIDTH = 12, 48
_rng = np.random.default_rng(0)
LOOKS = _rng.normal(size=(TAGS, WIDTH))
Y = np.eye(TAGS, dtype=bool)[_rng.integers(TAGS, size=2600)]
X = (0.5 * Y @ LOOKS + _rng.normal(size=(len(Y), WIDTH))).astype(np.float32)
X /= np.linalg.norm(X, axis=1, keepdims=True)
# A name says only part of what its tag looks like.
NAMES = (LOOKS + _rng.normal(size=LOOKS.shape)).astype(np.float32)
# As with SigLIP, a cosine with a name varies by about 0.02.
NAMES *= 0.14 / np.linalg.norm(NAMES, axis=1, keepdims=True)
TEST = slice(2000, None)


def data(tagged, names=NAMES, tags=Y):
    untagged = as_rows(X[tagged:2000], np.zeros_like(Y[tagged:2000]))
    return training_set(as_rows(X[:tagged], tags[:tagged]), names, untagged)


def mean_precision(data, **settings):
    tagger, _ = train("csgm-lda", data, topics=1, **settings)
    return average_precision_score(Y[TEST], tagger(X[TEST]))


@pytest.mark.parametrize("tagged", [0, 20])
def test_names_teach_and_untagged_images_teach_more(tagged):
    by_names = mean_precision(data(tagged), untagged_weight=0)
    assert by_names > average_precision_score(Y[TEST], X[TEST] @ NAMES.T) - 0.03
    # The default weight is cautious, since real features are less Gaussian than these.
    assert mean_precision(data(tagged)) > by_names + 0.005
    assert mean_precision(data(tagged), untagged_weight=1) > by_names + 0.03


def test_one_tagged_image_does_not_spoil_the_names():
    assert mean_precision(data(1)) > mean_precision(data(0)) - 0.1


def test_names_add_to_a_few_examples():
    assert mean_precision(data(20), untagged_weight=0) > mean_precision(data(20, None)) + 0.1


def test_examples_overrule_misleading_names():
    swapped = np.roll(NAMES, 1, axis=0)
    assert mean_precision(data(240, swapped)) > mean_precision(data(240, None)) - 0.01


def test_a_tag_with_no_example_is_scored_by_its_name():
    tagger, trained = train("csgm-lda", data(120, tags=Y & (np.arange(TAGS) > 0)))
    assert trained.report["unlearnt"] == []
    assert average_precision_score(Y[TEST, 0], tagger(X[TEST])[:, 0]) > 0.4


def test_partitions_of_the_untagged_images_change_no_score(monkeypatch):
    whole = train("csgm-lda", data(40))[0](X[TEST])
    monkeypatch.setattr("distlda.training.em.UNTAGGED_VALUES", 311 * WIDTH)
    np.testing.assert_allclose(train("csgm-lda", data(40))[0](X[TEST]), whole, atol=1e-4)


def test_the_untagged_pass_is_a_weighted_mean():
    log_odds = 140 * X @ NAMES.T - 5
    sure = naming.sure_log_odds(log_odds, np.full_like(log_odds, -np.log(25)))
    assert set((log_odds >= sure).sum(axis=0)) <= {49, 50}  # half of one in 26
    found = naming.maximise_untagged(*naming.expect_untagged(X, log_odds, sure))["untagged_offset"]
    for tag in range(TAGS):
        weights = [*expit(3 * (log_odds[:, tag] - sure[tag])), naming.OFFSET_PRIOR]
        expected = np.average([*X, np.zeros(WIDTH)], axis=0, weights=weights)
        np.testing.assert_allclose(found[tag], expected, atol=1e-5)


def test_tuning_sees_the_names_too():
    method = find_method("csgm-lda")
    with_names, without = (
        cross_validate(draw_sample(one, method).compute(), "csgm-lda", method.Settings(), 0, 1)
        for one in (data(40), data(40, None))
    )
    assert with_names["map"] > without["map"]
