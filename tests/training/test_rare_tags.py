"""Tags with three examples among many well-separated generated rows."""

import numpy as np
import pytest

import distlda

COMMON, RARE = 20, 30


@pytest.mark.parametrize(
    ("name", "settings", "common_rows", "sample_rows"),
    [
        ("Auto", {"landmarks": 300}, 12_000, 2000),
        ("CsGMLDA", {}, 12_000, 2000),
        pytest.param("Auto", {"landmarks": 1000}, 61_200, 10_000, marks=pytest.mark.slow),
    ],
)
def test_they_are_found_again(name, settings, common_rows, sample_rows, monkeypatch):
    monkeypatch.setattr("distlda.training.data.SAMPLE_ROWS", sample_rows)
    rng = np.random.default_rng(0)
    centres = 3 * rng.normal(size=(COMMON + RARE, 64))

    def rows(tag):
        return centres[tag] + rng.normal(size=(len(tag), 64)), np.eye(len(centres), dtype=bool)[tag]

    tag = np.r_[rng.integers(COMMON, size=common_rows), np.repeat(COMMON + np.arange(RARE), 3)]
    model = getattr(distlda, name)(**settings).fit(*rows(tag))
    features, truth = rows(np.repeat(COMMON + np.arange(RARE), 10))
    assert model.predict(features)[truth].mean() >= 0.9
    features, truth = rows(rng.integers(COMMON, size=1000))
    assert (model.predict(features) != truth).sum() <= 10
