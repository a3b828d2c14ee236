import numpy as np
import pytest
from scipy.sparse import csr_array

import distlda
from distlda.methods.data import Rows
from distlda.methods.registry import find_method
from distlda.training import sample
from tests.support.generated import as_rows, planted
from tests.support.training import training_set

X, Y, _ = planted(1200, spread=1.0)


def draw(rows):
    return sample.draw_sample(training_set(rows), find_method("ridge")).compute()


def test_near_duplicates_share_a_fold_and_stay_out_of_the_fit():
    copies = X[:300] + np.random.default_rng(0).normal(0, 0.05, (300, 24)).astype(np.float32)
    rows = as_rows(np.vstack([X[:300], copies]), np.vstack([Y[:300]] * 2))
    drawn = draw(rows)
    fold = drawn.fold[np.searchsorted(drawn.rows.identity, rows.identity)]
    np.testing.assert_array_equal(fold[:300], fold[300:])
    assert np.bincount(fold).tolist() == [120] * 5

    allowed = sample.may_fit(rows, sample.hold_out(draw(rows.take(np.arange(300)))))
    np.testing.assert_array_equal(allowed[:300], allowed[300:])
    assert allowed.sum() == 480


@pytest.mark.parametrize(("rare_tags", "covered"), [(20, 3), (150, 2), (900, 1)])
def test_every_tag_reaches_the_sample_and_only_even_draws_are_judged(
    rare_tags, covered, monkeypatch
):
    monkeypatch.setattr("distlda.training.data.SAMPLE_ROWS", 300)
    rng = np.random.default_rng(rare_tags)
    tag = rng.permutation(np.r_[rng.integers(2, size=6000), np.repeat(2 + np.arange(rare_tags), 3)])
    rows = Rows(
        rng.normal(size=(len(tag), 8)).astype(np.float32),
        csr_array((np.ones(len(tag), bool), (np.arange(len(tag)), tag))),
        rng.integers(2**64, size=len(tag), dtype=np.uint64),
    )
    found = draw(rows)
    assert found.rows.tags.sum(axis=0).min() == covered
    assert found.for_start.rows.tags.sum(axis=0).min() == covered
    assert len(found.fold) < 400 + covered * rare_tags

    judged = np.any([judge for _, judge in found.splits()], axis=0)
    even = np.sort(rows.identity[rows.identity / 2**64 <= 300 / len(tag)])
    np.testing.assert_array_equal(found.rows.identity[judged], even)

    monkeypatch.setattr(sample, "PARTITION_BYTES", 397 * 32)
    again = draw(rows.take(rng.permutation(len(tag))))
    np.testing.assert_array_equal(again.rows.identity, found.rows.identity)
    np.testing.assert_array_equal(again.fold, found.fold)


@pytest.mark.parametrize("name", ["Auto", "Ridge", "CsGMLDA", "TwoPassKNN"])
@pytest.mark.parametrize(("classes", "each", "copies"), [(3, 10, 1), (6, 3, 1), (4, 5, 2)])
def test_small_tight_classes_are_not_taken_for_duplicates(name, classes, each, copies):
    rng = np.random.default_rng(0)
    centres, tags = 10 * rng.normal(size=(classes, 16)), np.eye(classes, dtype=bool)
    tag = np.arange(classes).repeat(each)
    features = (centres[tag] + rng.normal(size=(len(tag), 16))).repeat(copies, axis=0)
    features += 0.01 * rng.normal(size=features.shape)
    truth = tags[tag.repeat(copies)]
    family = draw(as_rows(features.astype(np.float32), truth)).examples.family
    assert np.bincount(family).tolist() == [copies] * len(tag)
    np.testing.assert_array_equal(
        getattr(distlda, name)().fit(features, truth).predict(centres), tags
    )
