"""What each release wrote, made again from its commit, opens whole in this one."""

import json
import shutil
import subprocess
import sys

import pytest

import distlda
from tests.support.commands import REPOSITORY, assert_same_tags, read_result

RELEASES = {"0.1.0": "fb32e54", "0.2.0": "4cca49f"}


@pytest.mark.slow
@pytest.mark.parametrize("commit", RELEASES.values(), ids=RELEASES)
def test_a_releases_stores_models_and_results_still_work(commit, collection, weights, tmp_path):
    archive = subprocess.run(
        ["git", "archive", commit, "distlda"], cwd=REPOSITORY, capture_output=True
    )
    if archive.returncode:
        pytest.skip("this checkout has no history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    photos = shutil.copytree(collection, tmp_path / "photos")

    def released(*words):
        line = [sys.executable, "-m", "distlda", *map(str, words), "--json"]
        return json.loads(
            subprocess.run(line, cwd=tmp_path, capture_output=True, check=True).stdout
        )

    small = ("--descriptor", "lgutv", "--set", "height=32", "--set", "width=32")
    for name, options in (("dinov2", ("--weights", weights)), ("lgutv", small)):
        model, test = tmp_path / name, photos / "test.csv"
        assert (
            released("train", photos / "train.csv", model, *options)["distlda"]
            != distlda.__version__
        )
        judged = released("evaluate", model, test)
        for out in (f"{model}.csv", f"{model}-folder"):
            released("annotate", model, test, out, "--top-k", 9)
            before = read_result(out)
            assert distlda.info(out)["format"] == 1
            assert distlda.search(out, "sea")["matches"] == 40
            assert distlda.export(out, dry_run=True)["created"] == 40
            assert distlda.annotate(model, test, out, top_k=9)["reused"] == 40
            assert_same_tags(read_result(out), before)
        assert distlda.info(model)["topics"]
        is_first = commit == RELEASES["0.1.0"]  # It kept no held-out counts and no hashes.
        threshold = distlda.annotate(model, test, out, precision=0.8)["threshold"]
        assert threshold == 0.8 if is_first else 0 < threshold < 0.8
        now = distlda.evaluate(model, test, report=f"{model}.html")
        assert now["map"] == pytest.approx(judged["map"], abs=1e-3)
        assert now["trained_on"] == (None if is_first else 0)
        assert len(distlda.open_store(f"{model}.store")["features"].compute()) == 200
        # The upgrade step: a store that `annotate` makes has the model's own encoder.
        distlda.annotate(model, test, out, store=f"{model}.new")
        assert distlda.ingest(photos / "train.csv", f"{model}.new")["computed"] == 200
        assert distlda.evaluate(model, f"{model}.new")["images"] == 240
        again = {"weights": weights} if name == "dinov2" else {}
        assert distlda.train(photos / "train.csv", model, **again)["reused"] == 200
        assert distlda.annotate(model, test, out)["reused"] == 40

    distlda.ingest(test, tmp_path / "fresh", weights=weights)
    with pytest.raises(distlda.DistldaError, match=r"recipe 2.*needs dinov2.*recipe 1"):
        distlda.evaluate(tmp_path / "dinov2", tmp_path / "fresh")
