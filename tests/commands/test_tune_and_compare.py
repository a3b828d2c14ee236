import csv
import tomllib
from xml.etree import ElementTree

import pytest

import distlda
from distlda.commands import compare
from distlda.commands.run import read_job
from distlda.errors import DistldaError, UsageError
from tests.support.commands import REPOSITORY
from tests.support.commands import distlda as command


def test_tune_writes_the_winner_as_a_job_that_runs(model, tmp_path):
    words = ("--method", "ridge", "--set", "ridge=1e5,0.1", "--set", "sharpness=1", "--workers", 2)
    summary, _ = command("tune", f"{model}.store", *words, "--json", cwd=tmp_path)
    assert (summary["computed"], len(summary["candidates"])) == (0, 2)
    step = tomllib.loads((tmp_path / "tuned.toml").read_text())["step"][0]
    assert step["settings"] == {"ridge": 0.1, "sharpness": 1}
    assert distlda.run(tmp_path / "tuned.toml")["steps"][0]["settings"]["ridge"] == 0.1

    again = {
        "method": "ridge",
        "settings": {"ridge": [1e5, 0.1], "sharpness": 1},
        "out": tmp_path / "tuned.toml",
    }
    alone = distlda.tune(f"{model}.store", **again)
    assert alone["best"]["map"] == pytest.approx(summary["best"]["map"], abs=1e-3)
    (tmp_path / "tuned.toml").write_text(
        (tmp_path / "tuned.toml").read_text().replace("0.1", "0.2")
    )
    with pytest.raises(DistldaError, match="has been edited"):
        distlda.tune(f"{model}.store", **again)


def test_tune_tries_codebooks_and_methods_on_one_store(model, tmp_path):
    settings = {"codewords": "1,64", "topics": 16}
    found = distlda.tune(
        f"{model}.store", method="corr-lda,plsa", settings=settings, out=tmp_path / "j.toml"
    )
    assert len(found["candidates"]) == 4
    assert found["best"]["settings"]["codewords"] == "64"


def test_compare_encodes_once_resumes_and_agrees_with_evaluate(collection, tmp_path, monkeypatch):
    sources, out, run_cell, calls = (
        (collection / "train.csv", collection / "test.csv"),
        tmp_path / "out",
        compare.fit_model,
        [],
    )
    options = {
        "method": "ridge,plsa",
        "descriptor": ["colour", "lbp"],
        "settings": {"topics": [4, 16]},
        "out": out,
    }

    def counted(*arguments):
        calls.append(None)
        if len(calls) == 5:
            raise KeyboardInterrupt
        return run_cell(*arguments)

    monkeypatch.setattr(compare, "fit_model", counted)
    with pytest.raises(KeyboardInterrupt):
        distlda.compare(*sources, **options)
    summary = distlda.compare(*sources, **options)
    assert (len(calls), summary["computed"], summary["reused"]) == (7, 0, 480)

    with open(out / "table.csv") as stream:
        rows = list(csv.DictReader(stream))
    assert [(r["method"], r["settings"]) for r in rows[:3]] == [
        ("ridge", ""),
        ("plsa", "topics=4"),
        ("plsa", "topics=16"),
    ]
    for row, cell in zip(rows, summary["rows"], strict=True):
        assert float(row["map"]) == pytest.approx(
            distlda.evaluate(cell["model"], sources[1])["map"], abs=1e-4
        )
    lines = ElementTree.parse(out / "map-by-topics.svg").findall("{*}polyline")
    assert [len(line.get("points").split()) for line in lines] == [2, 2]


def test_a_grid_is_checked_before_anything_is_made(collection, tmp_path):
    sources = (collection / "train.csv", collection / "test.csv")
    for options in (
        {"method": "rigde"},
        {"descriptor": "colour,sift"},
        {"settings": {"topics": "4,0"}},
    ):
        with pytest.raises(UsageError):
            distlda.compare(*sources, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "job", sorted((REPOSITORY / "jobs").rglob("*.toml")), ids=lambda path: path.stem
)
def test_every_job_file_is_valid(job):
    assert read_job(str(job), {})


def test_compare_lists_the_failures_of_both_sources_once(collection, tmp_path):
    for name in ("train", "test"):
        rows = (collection / f"{name}.csv").read_text().replace("images/", f"{collection}/images/")
        (tmp_path / f"{name}.csv").write_text(f"{rows.rstrip()}\nlost-{name}.jpg,sea\n")
    options = {"method": "ridge", "descriptor": "colour,lbp", "out": tmp_path / "out"}
    summary = distlda.compare(tmp_path / "train.csv", tmp_path / "test.csv", **options)
    with open(summary["failures"], encoding="utf-8-sig") as stream:
        assert [row["image"] for row in csv.DictReader(stream)] == [
            "lost-train.jpg",
            "lost-test.jpg",
        ]
