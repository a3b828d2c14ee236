import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.metrics import average_precision_score, f1_score, precision_score, recall_score

from distlda.evaluation import metrics


def random_case(seed):
    """Scores with many ties, and a last tag that never occurs."""
    rng = np.random.default_rng(seed)
    truth = rng.random((90, 12)) < np.linspace(0.4, 0, 12)
    return (rng.random(truth.shape) + 0.3 * truth).round(1).astype(np.float32), truth


@pytest.mark.parametrize("seed", range(10))
def test_metrics_agree_with_scikit_learn(seed):
    scores, truth = random_case(seed)
    given = np.zeros_like(truth)
    np.put_along_axis(given, np.argsort(-scores, kind="stable")[:, :5], True, axis=1)
    occurring = np.flatnonzero(truth.any(axis=0))
    macro = {"labels": occurring, "average": "macro", "zero_division": 0}
    precision, recall = precision_score(truth, given, **macro), recall_score(truth, given, **macro)
    assert metrics.measure(scores, csr_array(truth), 0.75) == pytest.approx(
        {
            "precision": precision,
            "recall": recall,
            "f1": 2 * precision * recall / (precision + recall),
            "n_plus": (truth & given).any(axis=0).sum(),
            "map": average_precision_score(truth[:, occurring], scores[:, occurring]),
            "micro_f1": f1_score(truth, scores >= 0.75, average="micro"),
            "calibration_error": sum(
                abs((scores - truth)[np.minimum(scores * 10, 9).astype(int) == band].sum())
                for band in range(1, 10)
            )
            / (scores >= 0.1).sum(),
        }
    )


def test_a_case_worked_out_on_paper():
    scores = np.array(
        [
            [0.9, 0.8, 0.4, 0.3, 0.2, 0.1],  # is given a b c d e, and has a f
            [0.1, 0.9, 0.4, 0.3, 0.3, 0.6],  # is given b c d e f, and has a b
            [0.5, 0.2, 0.4, 0.1, 0.3, 0.2],  # is given a b c e f, and has d
        ]
    )
    truth = csr_array([[1, 0, 0, 0, 0, 1], [1, 1, 0, 0, 0, 0], [0, 0, 0, 1, 0, 0]])
    # Tags a, b, d, f: precision 1/2, 1/3, 0, 0; recall 1/2, 1, 0, 0; AP 5/6, 1, 1/3, 1/3.
    # Five scores reach 0.5, two of them rightly, and there are five true tags.
    assert metrics.measure(scores, truth, 0.5) == pytest.approx(
        {
            "precision": 5 / 24,
            "recall": 3 / 8,
            "f1": 15 / 56,
            "n_plus": 2,
            "map": 5 / 8,
            "micro_f1": 0.4,
            # By tenths, expected less found: 2.7, 0.6, 1.2, 1.2, 0.5, 0.6, 0.8 and 0.2.
            "calibration_error": 7.8 / 18,
        }
    )


@pytest.mark.parametrize("seed", range(5))
def test_partitions_add_up_to_the_whole(seed):
    scores, truth = random_case(seed)
    parts = [(scores[i : i + 25], csr_array(truth[i : i + 25])) for i in range(0, 90, 25)]
    total = metrics.add_tallies(*(metrics.tally(*part, 0.75) for part in parts))
    outranking = sum(metrics.count_outranking(*part, total) for part in parts)
    assert metrics.finalize(total, outranking) == pytest.approx(
        metrics.measure(scores, csr_array(truth), 0.75)
    )


@pytest.mark.parametrize("seed", range(5))
def test_no_threshold_beats_the_best(seed):
    scores, truth = random_case(seed)
    best = f1_score(
        truth, scores >= metrics.best_threshold(scores, csr_array(truth)), average="micro"
    )
    assert best == max(f1_score(truth, scores >= t, average="micro") for t in np.unique(scores))


def test_over_folds_each_tag_is_ranked_within_those_that_have_it():
    rng = np.random.default_rng(0)
    truth, folds = rng.random((90, 12)) < np.geomspace(0.01, 0.5, 12), np.arange(90) % 3
    scores = truth + rng.normal(size=truth.shape) + 5 * rng.normal(size=(3, 12))[folds]
    each = [
        [average_precision_score(t[folds == f], s[folds == f]) for f in set(folds[t])]
        for t, s in zip(truth.T, scores.T, strict=True)
    ]
    expected = np.mean([np.mean(own) for own in each if own])
    assert metrics.mean_average_precision(scores, csr_array(truth), folds) == pytest.approx(
        expected
    )
