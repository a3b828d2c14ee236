"""What each release wrote, made again from its commit, opens whole in this one."""

import json
import shutil
import subprocess
import sys

import pytest

import distlda
from tests.support.commands import REPOSITORY, assert_same_tags, read_result
from tests.support.stores import features_by_name, library, write_table

RELEASES = {"0.1.0": "fb32e54", "0.2.0": "4cca49f", "0.3.0": "24477e3"}
pytestmark = pytest.mark.slow


def unpack(commit, folder):
    """Gives a function that runs that release's command, and returns its summary."""
    archive = subprocess.run(
        ["git", "archive", commit, "distlda"], cwd=REPOSITORY, capture_output=True
    )
    if archive.returncode:
        pytest.skip("this checkout has no history")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)

    def released(*words):
        line = [sys.executable, "-m", "distlda", *map(str, words), "--json"]
        summary = json.loads(
            subprocess.run(line, cwd=folder, capture_output=True, check=True).stdout
        )
        assert summary.get("distlda") != distlda.__version__
        return summary

    return released


@pytest.mark.parametrize("commit", RELEASES.values(), ids=RELEASES)
def test_a_releases_stores_models_and_results_still_work(commit, collection, weights, tmp_path):
    released, photos = unpack(commit, tmp_path), shutil.copytree(collection, tmp_path / "photos")
    small = ("--descriptor", "lgutv", "--set", "height=32", "--set", "width=32")
    for name, options in (("dinov2", ("--weights", weights)), ("lgutv", small)):
        model, test = tmp_path / name, photos / "test.csv"
        released("train", photos / "train.csv", model, *options)
        judged = released("evaluate", model, test)
        for out in (f"{model}.csv", f"{model}-folder"):
            released("annotate", model, test, out, "--top-k", 9)
            before = read_result(out)
            assert distlda.info(out)["format"] == 1
            assert distlda.search(out, "sea")["matches"] == 40
            assert distlda.export(out, dry_run=True)["created"] == 40
            summary = distlda.annotate(model, test, out, top_k=9)
            assert (summary["reused"], summary["added"], summary["removed"]) == (40, 0, 0)
            assert_same_tags(read_result(out), before)
        assert distlda.info(model)["topics"]
        is_first = commit == RELEASES["0.1.0"]  # It kept no held-out counts and no hashes.
        threshold = distlda.annotate(model, test, out, precision=0.8)["threshold"]
        assert threshold == 0.8 if is_first else 0 < threshold < 0.8
        now = distlda.evaluate(model, test, report=f"{model}.html")
        assert now["map"] == pytest.approx(judged["map"], abs=1e-3)
        assert now["trained_on"] == (None if is_first else 0)
        stored = distlda.open_store(f"{model}.store").load()
        assert (stored.sizes["image"], stored.attrs["format"]) == (200, 1 if is_first else 2)
        assert distlda.annotate(model, f"{model}.store", f"{model}-own.csv")["scored"] == 200
        # A store that `annotate` makes has the model's own encoder.
        distlda.annotate(model, test, out, store=f"{model}.new")
        assert distlda.ingest(photos / "train.csv", f"{model}.new")["computed"] == 200
        assert distlda.evaluate(model, f"{model}.new")["images"] == 240
        if name == "dinov2" and commit != RELEASES["0.3.0"]:
            distlda.ingest(test, tmp_path / "fresh", weights=weights)
            with pytest.raises(distlda.DistldaError, match=r"recipe 2.*needs dinov2.*recipe 1"):
                distlda.evaluate(model, tmp_path / "fresh")
        again = {"weights": weights} if name == "dinov2" else {}
        assert distlda.train(photos / "train.csv", model, **again)["reused"] == 200
        assert distlda.open_store(f"{model}.store").load().equals(stored)
        assert distlda.annotate(model, photos / "train.csv", f"{model}-2.csv")["computed"] == 0
        assert distlda.annotate(model, test, out)["reused"] == 40


def test_an_upgraded_store_knows_a_moved_library_and_a_tables_rows(tmp_path):
    released = unpack(RELEASES["0.3.0"], tmp_path)
    photos, table = (
        library(tmp_path / "in", range(30)),
        write_table(tmp_path / "t.parquet", range(30)),
    )
    released("ingest", photos, tmp_path / "photos.store", "--descriptor", "colour")
    released("ingest", table, tmp_path / "table.store")
    for source, store in ((photos, tmp_path / "photos.store"), (table, tmp_path / "table.store")):
        before = features_by_name(store)
        assert distlda.prune(store, dry_run=True)["kept"] == 30
        assert distlda.ingest(source, store)["computed"] == 0
        assert distlda.prune(store)["dropped"] == 0
        assert features_by_name(store) == before
    distlda.ingest(photos.rename(tmp_path / "moved"), tmp_path / "photos.store")
    assert distlda.info(tmp_path / "photos.store")["images"] == 30
