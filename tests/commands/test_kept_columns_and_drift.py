"""What a result carries over from its source, and what the summary says of it."""

import datetime
from collections import Counter

import numpy as np
import pandas as pd
import pytest

import distlda
from distlda.cli.printing import describe
from distlda.errors import UsageError
from tests.support import stores
from tests.support.commands import read_result


def test_columns_follow_their_images_and_an_edit_scores_nothing(
    colour_model, tmp_path, small_parts
):
    numbers = np.random.default_rng(0).permutation(40).tolist()
    stores.library(tmp_path / "photos", numbers)
    rows = {f"photos/{n:04d}.png": f"00{n}" for n in numbers}
    for edit, scored in [({}, 40), ({"photos/0007.png": "=1+1"}, 0)]:
        lines = (f"x,{sku},{image}\n" for image, sku in (rows | edit).items())
        (tmp_path / "m.csv").write_text("note,SKU,image\n" + "".join(lines))
        out = tmp_path / "tags.csv"
        summary = distlda.annotate(colour_model, tmp_path / "m.csv", out, keep_columns="sku")
        found = pd.read_csv(out, dtype=str)
        assert (summary["scored"], list(found)) == (
            scored,
            ["image", "rank", "tag", "score", "SKU"],
        )
        assert dict(found[["image", "SKU"]].values) == rows | dict.fromkeys(edit, "'=1+1")
    distlda.annotate(colour_model, tmp_path / "m.csv", out)
    assert list(pd.read_csv(out)) == ["image", "rank", "tag", "score"]
    for source, name, message in [
        ("m.csv", "skus", "'skus' .* SKU"),
        ("m.csv", "Score", "own column"),
        ("photos", "sku", "needs a manifest or a table"),
    ]:
        with pytest.raises(UsageError, match=message):
            distlda.annotate(colour_model, tmp_path / source, out, keep_columns=name)


@pytest.fixture(scope="module")
def table_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    table = stores.write_table(folder / "t.parquet", range(1000, 1300))
    distlda.train(table, folder / "model", method="ridge", exclusive=False)
    return folder / "model"


def test_a_tables_parts_keep_their_types(table_model, tmp_path):
    day = datetime.date(2020, 1, 2)
    for first in (0, 30):
        path = stores.write_table(tmp_path / f"t/{first}.parquet", range(first, first + 30))
        table = pd.read_parquet(path)
        table.assign(stock=table["id"].astype(int) * 2, day=day).to_parquet(path)
    options = {"keep_columns": "stock,day", "top_k": 2, "partition_rows": 7}
    for out in ("o.parquet", "o.jsonl"):
        distlda.annotate(table_model, tmp_path / "t", tmp_path / out, **options)
    found = pd.read_parquet(tmp_path / "o.parquet")
    assert found["stock"].tolist() == (2 * np.arange(60)).repeat(2).tolist()
    assert set(found["day"]) == {day}
    assert (tmp_path / "o.jsonl").read_text().count('"day": "2020-01-02"') == 120


def test_the_summary_counts_tags_and_sees_rates_and_images_move(table_model, tmp_path):
    def annotate():
        summary = distlda.annotate(table_model, tmp_path / "t", tmp_path / "out", threshold=0.9)
        rows = read_result(tmp_path / "out")
        assert summary["given"] == len(rows)
        assert summary["without_tags"] == summary["images"] - len({row[0] for row in rows}) > 0
        counts = {tag: rates["images"] for tag, rates in summary["tag_rates"].items()}
        assert counts == Counter(row[2] for row in rows)
        return summary

    stores.write_table(tmp_path / "t/0.parquet", range(300))
    first = annotate()
    assert (first["moved_tags"], first["rates_before"], first["doubted"]) == ([], "training", 0)
    assert first["unlikeness"] == pytest.approx(1, abs=0.15)

    stores.write_table(tmp_path / "t/0.parquet", range(10, 300))
    reds = pd.read_parquet(stores.write_table(tmp_path / "t/1.parquet", range(300, 600, 3)))
    reds["vector"] = [row + 30 * (at < 7) * np.eye(4)[3] for at, row in enumerate(reds["vector"])]
    reds.to_parquet(tmp_path / "t/1.parquet")
    night = annotate()
    assert (night["scored"], night["doubted"], len(night["moved_tags"])) == (100, 7, 3)
    assert night["tag_rates"]["red"]["before"] == first["tag_rates"]["red"]["now"]
    assert f"red is on {night['tag_rates']['red']['now']:.1%} of those scored" in describe(night)
    stricter = distlda.annotate(table_model, tmp_path / "t", tmp_path / "out", threshold=0.99)
    assert stricter["rates_before"] == "training"
