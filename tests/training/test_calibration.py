import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit, softmax

from distlda.methods.curve import Calibration
from distlda.training.calibration import calibrate, count_decisions
from distlda.training.exclusive import as_exclusive
from distlda.training.thresholds import thresholds_for


@pytest.mark.parametrize("scale", [0.01, 1, 300])
def test_calibration_finds_a_planted_curve(scale):
    rng = np.random.default_rng(0)
    x = rng.normal(size=(4000, 20))
    true = expit(np.where(x > 1, 3 * x - 4, x - 2))
    scores = (scale * x + 7).astype(np.float32)
    curve = calibrate(scores, csr_array(rng.random(x.shape) < true))
    assert np.abs(curve.probabilities(scores) - true).mean() < 0.006
    assert (np.diff(curve.logits(np.linspace(-9, 9, 999) * scale + 7)) > 0).all()
    assert Calibration.from_array(curve.to_array()) == curve


def test_the_softmax_finds_a_planted_slope():
    rng = np.random.default_rng(0)
    scores = rng.normal(size=(5000, 6)).astype(np.float32)
    classes = (2.5 * scores + rng.gumbel(size=scores.shape)).argmax(axis=1)
    curve = as_exclusive(Calibration(), scores, csr_array(np.eye(6, dtype=bool)[classes]))
    np.testing.assert_allclose(curve.probabilities(scores), softmax(2.5 * scores, 1), atol=0.03)


def test_each_tag_holds_its_precision_on_new_images():
    """The third tag's scores promise too much, and the fourth's mean nothing."""
    rng = np.random.default_rng(0)
    scores = rng.beta(0.3, [1, 4, 1, 1], (40_000, 4))
    truth = rng.random(scores.shape) < scores * [1, 1, 0.75, 0] + [0, 0, 0, 0.2]
    thresholds = thresholds_for(0.6, count_decisions(scores[:20_000], csr_array(truth[:20_000])))
    given = scores[20_000:] >= thresholds
    found = [truth[20_000:, tag][given[:, tag]].mean() for tag in range(3)]
    assert found == pytest.approx([0.62] * 3, abs=0.05)
    assert not given[:, 3].any()


def test_one_lucky_decision_does_not_lower_a_tags_threshold():
    scores, truth = np.zeros((50, 2)), np.zeros((50, 2), bool)
    scores[0, 0], truth[0, 0] = 0.3, True
    assert thresholds_for(0.8, count_decisions(scores, csr_array(truth))).tolist() == [0.8, 0.8]
