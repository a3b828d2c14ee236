"""A clearly worse model does not replace the live one, and `rollback` brings one back."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import average_precision_score

import distlda
from distlda.errors import DistldaError, StoppedError
from distlda.evaluation.paired import compare_rankings
from distlda.storage.model import ModelFolder
from tests.support.commands import distlda as command
from tests.support.generated import planted

X, Y, _ = planted(900, spread=1.0)
QUICK = {"method": "ridge", "settings": {"ridge": 0.3, "sharpness": 1.3}}


def write(path, rows=slice(0, 600), tags=Y, names="abcdefgh"):
    lists = [[names[at] for at in np.flatnonzero(row)] for row in tags[rows]]
    pd.DataFrame({"id": np.arange(900)[rows], "tags": lists, "vector": [*X[rows]]}).to_parquet(path)
    return path


def half_shuffled(path):
    tags = Y.copy()
    tags[:300] = np.random.default_rng(0).permutation(tags[:300])
    return write(path, tags=tags)


def contents(model):
    paths = (path for path in model.rglob("*") if path.is_file())
    return {path: path.read_bytes() for path in paths if path.name != "summary.json"}


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    folder = tmp_path_factory.mktemp("live")
    distlda.train(write(folder / "train.parquet"), folder / "model", **QUICK)
    return folder / "model"


@pytest.fixture
def live(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "model")


def test_shuffled_labels_stop_a_job_every_time_and_change_nothing(live, tmp_path):
    before, bad = contents(live), half_shuffled(tmp_path / "bad.parquet")
    with pytest.raises(StoppedError, match="clearly worse") as raised:
        distlda.train(bad, live, **QUICK)
    (tmp_path / "job.toml").write_text(
        '[[step]]\ncommand = "train"\nsource = "bad.parquet"\nmodel = "model"\nmethod = "ridge"\n'
        "settings = {ridge = 0.3, sharpness = 1.3}\n"
        '[[step]]\ncommand = "annotate"\nsource = "bad.parquet"\nmodel = "model"\nout = "out"\n'
    )
    assert str(raised.value) in command("run", tmp_path / "job.toml", status=1)[1]
    assert contents(live) == before
    assert not (tmp_path / "out").exists()


def test_ordinary_retrainings_pass(live, tmp_path):
    rng = np.random.default_rng(0)
    noisy = Y ^ (rng.random(Y.shape) < 0.02)
    with_new_tag = np.column_stack([Y, rng.random(900) < 0.3])
    for rows, tags in [(slice(100, 700), noisy), (slice(0, 40), Y), (slice(900), with_new_tag)]:
        table = write(tmp_path / "t.parquet", rows, tags, "abcdefghi")
        assert distlda.train(table, live, force=True, **QUICK)["comparison"]["is_worse"] is False


def test_a_live_model_without_figures_by_tag_is_guarded_too(live, tmp_path):
    with ModelFolder(str(live)).claim(20) as folder:
        parts = [part for part in folder.model["parts"] if part != "decisions"]
        folder.commit(model=folder.model | {"parts": parts})
    wrong = write(tmp_path / "t.parquet", tags=np.random.default_rng(0).permutation(Y))
    with pytest.raises(StoppedError):
        distlda.train(wrong, live, **QUICK)


def test_a_fixed_set_shows_swapped_tags_which_held_out_images_cannot(live, tmp_path):
    fixed = write(tmp_path / "fixed.parquet", slice(600, None))
    swapped = write(tmp_path / "t.parquet", names="bacdefgh")
    live_map = distlda.evaluate(live, fixed)["map"]
    with pytest.raises(StoppedError, match=r"fell most: (a, b|b, a)\.") as raised:
        distlda.train(swapped, live, against=fixed, **QUICK)
    assert raised.value.summary["comparison"]["live_map"] == pytest.approx(live_map)
    assert json.loads((live / "summary.json").read_text())["comparison"]["is_worse"]
    fewer = write(tmp_path / "t.parquet", slice(20, 600))
    summary = distlda.train(fewer, live, against=fixed, skip_tags=["h"], **QUICK)
    assert len(summary["comparison"]["by_tag"]) == 7


def test_the_paired_interval_is_as_wide_as_fresh_sets_show():
    def compare(seed):
        rng = np.random.default_rng(seed)
        truth = rng.random((400, 3)) < 0.3
        before = (rng.normal(size=truth.shape) + 2 * truth).round(1)
        after = before + rng.normal(size=truth.shape)
        found = compare_rankings("abc", truth, before, after)
        assert found["live_map"] == pytest.approx(average_precision_score(truth, before))
        return found["change"], np.ptp(found["interval"])

    changes, widths = np.array(list(map(compare, range(40)))).T
    assert widths.mean() == pytest.approx(2 * 1.96 * changes.std(), rel=0.3)


def test_force_publishes_and_rollback_restores_however_late(live, tmp_path, monkeypatch):
    with pytest.raises(DistldaError, match="no model before"):
        distlda.rollback(live)
    good, scores = distlda.info(live)["id"], distlda.load(live).predict_proba(X)
    monkeypatch.setattr("distlda.storage.folder.GRACE_SECONDS", 0)
    bad = distlda.train(half_shuffled(tmp_path / "bad.parquet"), live, force=True, **QUICK)["model"]
    assert good in command("rollback", live)[0]
    assert (distlda.info(live)["id"], distlda.info(live)["previous"]) == (good, bad)
    np.testing.assert_array_equal(distlda.load(live).predict_proba(X), scores)

    shutil.rmtree(live / "arrays" / bad / "ridge")
    with pytest.raises(DistldaError, match="missing"):
        distlda.rollback(live)
    assert distlda.info(live)["id"] == good
