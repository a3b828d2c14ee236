import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.special import expit

from distlda.methods.curve import Calibration
from distlda.training.calibration import calibrate, count_decisions, threshold_for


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


def test_a_threshold_holds_its_precision_on_new_images():
    rng = np.random.default_rng(0)
    scores = rng.beta(0.3, [1, 4], (40_000, 2))
    truth = rng.random(scores.shape) < scores
    decisions = count_decisions(scores[:20_000], csr_array(truth[:20_000]))
    for tags in ([0, 1], [1]):
        given = scores[20_000:, tags] >= threshold_for(0.6, decisions, np.array(tags))
        assert truth[20_000:, tags][given].mean() == pytest.approx(0.62, abs=0.05)
