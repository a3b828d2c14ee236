"""Choosing tags, searching them, and opening them in other tools."""

import csv
import shutil

import duckdb
import pandas as pd
import pytest

import distlda
from distlda.errors import UsageError
from tests.support.commands import distlda as command
from tests.support.commands import read_result


def test_keeping_to_and_leaving_out_tags(model, tmp_path, expected):
    out, source = tmp_path / "out", f"{model}.store"
    command(
        "annotate",
        model,
        source,
        out,
        "--top-k",
        1,
        "--only-tags",
        "Sea,sand",
        "--only-tags",
        "grass",
        "--skip-tags",
        "sand",
    )
    best = {image: tag for image, _, tag, _ in expected[::-1] if tag in ("sea", "grass")}
    assert {(image, rank, tag) for image, rank, tag, _ in read_result(out)} == {
        (i, 1, t) for i, t in best.items()
    }
    with pytest.raises(UsageError, match="Did you mean 'tree'"):
        distlda.annotate(model, source, out, skip_tags=["tre"])


def test_a_chosen_precision_holds_on_new_images(model, collection, tmp_path):
    with open(collection / "test.csv") as stream:
        truth = {row["image"]: row["tags"].split(";") for row in csv.DictReader(stream)}
    given = []
    for precision in (0.7, 0.95):
        distlda.annotate(model, collection / "test.csv", tmp_path / "out", precision=precision)
        right = [tag in truth[image] for image, _, tag, _ in read_result(tmp_path / "out")]
        assert sum(right) / len(right) > precision - 0.05
        given.append(len(right))
    assert given[0] > given[1] > sum(map(len, truth.values())) / 2


def test_formulas_stay_text_and_parquet_opens_in_pandas_and_duckdb(model, collection, tmp_path):
    (tmp_path / "in").mkdir()
    names = ["'=b.png", "=a.png"]
    for name in names:
        shutil.copy(collection / "images/test-000.png", tmp_path / "in" / name)
    for out in ("tags.csv", "tags.parquet", "tags"):
        distlda.annotate(model, tmp_path / "in", tmp_path / out, top_k=1)
    assert [row[0] for row in read_result(tmp_path / "tags.csv")] == ["''=b.png", "'=a.png"]
    tag = read_result(tmp_path / "tags")[0][2]
    assert [one["image"] for one in distlda.search(tmp_path / "tags.csv", tag)["results"]] == names
    latest = tmp_path / "tags" / (tmp_path / "tags/LATEST").read_text()
    for path, pattern in ((tmp_path / "tags.parquet", ""), (latest, "/*.parquet")):
        assert pd.read_parquet(path)["image"].tolist() == names
        assert duckdb.read_parquet(f"{path}{pattern}")["image"].fetchall() == [(n,) for n in names]


def test_corr_lda_from_photos_uses_patches_and_shows_its_topics(collection, weights, tmp_path):
    command(
        "train",
        collection / "train.csv",
        tmp_path / "model",
        "--method",
        "corr-lda",
        "--weights",
        weights,
    )
    assert distlda.info(tmp_path / "model")["descriptor"]["name"] == "dinov2-patches"
    assert distlda.evaluate(tmp_path / "model", collection / "test.csv")["map"] > 0.7
    topic = distlda.info(tmp_path / "model")["topics"][0]
    assert ", ".join(topic["tags"]) in command("info", tmp_path / "model")[0]
    assert not {"day", "night"} <= set(topic["tags"][:3])

    distlda.train(collection / "train.csv", tmp_path / "model", method="ridge", weights=weights)
    assert distlda.info(tmp_path / "model")["descriptor"]["name"] == "dinov2"
