import numpy as np

from distlda.training import sample
from tests.support.generated import as_rows, planted

X, Y, _ = planted(1200, spread=1.0)


def test_near_duplicates_share_a_fold_and_stay_out_of_the_fit():
    copies = X[:300] + np.random.default_rng(0).normal(0, 0.05, (300, 24)).astype(np.float32)
    rows = as_rows(np.vstack([X[:300], copies]), np.vstack([Y[:300]] * 2))
    drawn = sample.make_sample(rows)
    fold = drawn.fold[np.searchsorted(drawn.rows.identity, rows.identity)]
    np.testing.assert_array_equal(fold[:300], fold[300:])
    assert np.bincount(fold).tolist() == [120] * 5

    allowed = sample.may_fit(rows, sample.hold_out(sample.make_sample(rows.take(np.arange(300)))))
    np.testing.assert_array_equal(allowed[:300], allowed[300:])
    assert allowed.sum() == 480
