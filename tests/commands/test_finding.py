"""`search` and `duplicates`."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageFilter

import distlda
from distlda.errors import DistldaError, UsageError
from tests.support import stores
from tests.support.commands import distlda as command


def scores_of(summary):
    return {one["image"]: one["score"] for one in summary["results"]}


@pytest.mark.parametrize(
    ("name", "rule", "count"),
    [
        ("tags.csv", {}, 5),
        ("tags.jsonl", {}, 500),
        ("tags.parquet", {"top_k": 1}, 30),
        ("tags", {"only_tags": "sea"}, 30),
    ],
)
def test_every_image_is_ranked_whatever_was_given(model, tmp_path, expected, name, rule, count):
    distlda.annotate(model, f"{model}.store", tmp_path / name, partition_rows=64, **rule)
    rows = pd.DataFrame(expected, columns=["image", "rank", "tag", "score"])
    products = rows[rows["tag"].isin(["sea", "tree"])].groupby("image")["score"].prod()
    found = scores_of(distlda.search(tmp_path / name, "SEA", "tree", "nothing", top_k=count))
    assert list(found.values()) == pytest.approx(products.nlargest(count).tolist(), abs=1e-3)
    assert found == pytest.approx(products[list(found)].to_dict(), abs=1e-3)


def test_a_persons_corrections_count_and_the_result_alone_will_do(model, photos, tmp_path):
    out = tmp_path / "tags.csv"
    distlda.annotate(model, photos, out)
    ranked = list(scores_of(distlda.search(out, "sea", top_k=40)))
    rows = pd.read_csv(out).query(f"image != '{ranked[0]}'")
    pd.concat([rows, pd.DataFrame({"image": ranked[-1:], "tag": "sea"})]).to_csv(out, index=False)
    corrected = [ranked[-1], *ranked[1:-1], ranked[0]]
    assert list(scores_of(distlda.search(out, "sea", top_k=40))) == corrected
    assert "Did you mean 'sea'?" in command("search", out, "see", status=1)[1]

    shutil.rmtree(f"{out}.store")
    summary = distlda.search(out, "sea", top_k=40)
    assert list(scores_of(summary)) == corrected[: 1 + (rows["tag"] == "sea").sum()]
    with pytest.raises(DistldaError, match="--store"):
        distlda.search(out, like=photos / ranked[0])


def test_like_ranks_by_cosine_from_a_file_or_a_name(colour_model, tmp_path, small_parts):
    photos, out = stores.library(tmp_path / "photos", range(40)), tmp_path / "out"
    distlda.annotate(colour_model, photos, out)
    features = distlda.open_store(f"{out}.store")["features"].to_pandas()
    units = features.div(np.linalg.norm(features, axis=1), axis=0)
    wanted = (units @ units.loc["0004.png"]).nlargest(8)
    for like in (shutil.copy(photos / "0004.png", tmp_path / "elsewhere.png"), "0004.png"):
        found = scores_of(distlda.search(out, like=like, top_k=8))
        assert list(found) == wanted.index.tolist()
        assert found == pytest.approx(wanted.to_dict(), abs=1e-5)
    assert command("search", out, "--like", "0004.png", "--top-k", 1)[0] == "1.000  0004.png\n"
    for asked, message in [({"like": "x.png"}, "neither"), ({"text": "red"}, "compared with text")]:
        with pytest.raises(DistldaError, match=message):
            distlda.search(out, **asked)
    with pytest.raises(UsageError, match="only one"):
        distlda.search(out, "red", text="red")


def test_text_ranks_by_the_product_with_its_vector(colour_model, tmp_path, monkeypatch):
    distlda.annotate(colour_model, stores.library(tmp_path / "photos", range(9)), tmp_path / "out")
    features = distlda.open_store(tmp_path / "out.store")["features"].to_pandas()
    vector = np.random.default_rng(0).normal(size=features.shape[1]).astype(np.float32)
    monkeypatch.setattr("distlda.models.likeness_search.embed_texts", lambda *_: vector[None])
    found = scores_of(distlda.search(tmp_path / "out", text="anything", top_k=4))
    assert found == pytest.approx((features @ vector).nlargest(4).to_dict(), abs=1e-5)


def test_copies_are_grouped_and_pictures_that_only_look_alike_are_not(tmp_path, caplog):
    """All have the same colours, so their features alone cannot tell."""
    photos = tmp_path / "photos"
    photos.mkdir()
    for number in range(3):
        noise = Image.fromarray(np.random.default_rng(number).integers(0, 256, (24, 24), np.uint8))
        picture = noise.resize((300, 200), Image.Resampling.BICUBIC).filter(ImageFilter.BLUR)
        picture.convert("RGB").save(photos / f"{number}.png")
    first = Image.open(photos / "0.png")
    first.resize((150, 100)).save(photos / "0-small.jpg", quality=60)
    first.crop((12, 5, 290, 190)).save(photos / "0-cropped.jpg")
    for copy in range(8):
        shutil.copy(photos / "1.png", photos / f"1-{copy}.png")
    wanted = [
        {"images": [*(f"1-{copy}.png" for copy in range(8)), "1.png"], "exact": True},
        {"images": ["0-cropped.jpg", "0-small.jpg", "0.png"], "exact": False},
    ]
    store = tmp_path / "store"
    assert distlda.duplicates(photos, descriptor="colour", store=store)["groups"] == wanted
    assert "3 near copies:\n    0-cropped.jpg" in command("duplicates", store)[0]
    photos.rename(tmp_path / "unmounted")
    assert distlda.duplicates(store)["groups"] == wanted[:1]
    assert "cannot be read" in caplog.text


def test_a_tables_copies_are_found_through_a_sketch(tmp_path, monkeypatch):
    monkeypatch.setattr("distlda.models.duplicates.MOST_BYTES", 0)
    rows = np.random.default_rng(0).normal(size=(200, 300))
    rows[7], rows[9] = rows[3], rows[5] + 0.01
    pd.DataFrame({"id": range(200), "vector": [*rows]}).to_parquet(tmp_path / "t.parquet")
    groups = distlda.duplicates(tmp_path / "t.parquet")["groups"]
    assert groups == [{"images": ["3", "7"], "exact": True}, {"images": ["5", "9"], "exact": False}]
