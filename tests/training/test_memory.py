"""The estimate of a training's peak, against what it allocates when tasks run one at a time."""

import tracemalloc
from dataclasses import replace

import numpy as np
import pytest

import distlda
from distlda.engine.memory import MOST_OVERESTIMATE
from distlda.errors import DistldaError
from distlda.methods.registry import find_method
from distlda.training.fitting import peak_bytes
from tests.support import stores
from tests.support.generated import as_rows
from tests.support.training import train, training_set


def generated(images, width, tags):
    rng = np.random.default_rng(0)
    has_tag = rng.random((images, tags)) < 3 / tags
    features = rng.normal(size=(images, width)) + has_tag @ rng.normal(size=(tags, width))
    return training_set(as_rows(features.astype(np.float32), has_tag))


@pytest.mark.parametrize(
    ("name", "shape", "settings"),
    [
        ("ridge", (1200, 64, 100), {"ridge": None}),
        ("ridge", (2500, 64, 100), {"landmarks": 1500}),
        ("csgm-lda", (2500, 128, 200), {"topics": 16, "iterations": 1}),
        ("csgm-lda", (1000, 600, 20), {"topics": 1, "components": 200}),
        ("auto", (1000, 32, 1000), {"topics": 1}),
    ],
)
def test_the_peak_is_near_its_estimate(name, shape, settings, monkeypatch):
    monkeypatch.setattr("distlda.engine.engine.CPU_COUNT", 1)
    method, data = find_method(name), generated(*shape)
    chosen = method.Settings().filled().having(**settings)
    # What importing and compiling allocate belongs to the process.
    train(name, generated(60, 12, 8), **dict(chosen) | {"components": 8} if name != "ridge" else {})
    tracemalloc.start()
    try:
        train(name, data, **dict(chosen))
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert 1 <= peak_bytes(method, data.size, chosen) / peak <= MOST_OVERESTIMATE


def test_a_training_that_cannot_fit_says_so_before_it_reads_anything(monkeypatch):
    monkeypatch.setattr("distlda.engine.memory.machine_bytes", lambda: 2**29)
    data = replace(generated(20, 8, 4), partitions=None, images=10**6, width=4096, row_bytes=2**14)
    with pytest.raises(DistldaError, match=r"needs about 1\.\d GB"):
        train("auto", data)


def test_a_training_that_cannot_fit_says_so_before_it_encodes_anything(tmp_path, monkeypatch):
    monkeypatch.setattr("distlda.engine.memory.machine_bytes", lambda: 2**29)
    monkeypatch.setattr("distlda.features.gather.sync_images", None)
    stores.paint(tmp_path / "0.png", 0)
    rows = (f"{number}.png,tag {number}\n" for number in range(15_000))
    (tmp_path / "m.csv").write_text("image,tags\n" + "".join(rows))
    with pytest.raises(DistldaError, match=r"needs about \d\.\d GB"):
        distlda.train(
            tmp_path / "m.csv", tmp_path / "model", descriptor="colour", tag_separator=";"
        )
