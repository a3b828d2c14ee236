"""A repeated `annotate` scores what changed, and says what that changed in the result."""

import random
import re
import shutil

import pyarrow.parquet as pq
import pytest

import distlda
from distlda.errors import DamageError, DistldaError
from distlda.storage.result import open_result
from tests.support.commands import assert_same_tags, read_result
from tests.support.stores import library, paint, write_table


def pairs(out):
    return {(image, tag) for image, _, tag, _ in read_result(out)}


def changes(summary):
    rows = pq.read_table(summary["changes"]).to_pylist()
    found = [
        [(r["image"], r["tag"]) for r in rows if r["change"] == c] for c in ("added", "removed")
    ]
    assert list(map(len, found)) == [summary["added"], summary["removed"]]
    return list(map(set, found))


@pytest.fixture(scope="module")
def table_model(tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    distlda.train(write_table(folder / "t.parquet", range(900, 960)), folder / "m", method="ridge")
    return folder / "m"


@pytest.mark.parametrize(
    ("kind", "name"), [("photos", "out"), ("photos", "out.csv"), ("table", "out"), ("store", "out")]
)
def test_any_history_ends_as_a_fresh_run(
    colour_model, table_model, tmp_path, small_parts, kind, name
):
    rng, out, model = random.Random(name), tmp_path / name, colour_model
    unused, items, before, rule = iter(range(800)), {}, set(), {"top_k": 1}
    for night, new in enumerate((70, 3, 0, 5, 2, 4)):
        earlier, earlier_rule = dict(items), rule
        for gone in rng.sample(sorted(items), min(len(items), new)):
            items.pop(gone) if rng.random() < 0.5 else items.update({gone: next(unused)})
        items |= {f"{rng.random():.9f}.png": next(unused) for _ in range(new)}
        rule = {"threshold": 0.02} if night == 4 else rule
        if kind == "photos":
            source = tmp_path / "in"
            for image in earlier.keys() - items.keys():
                (source / image).unlink()
            for image, number in items.items() - earlier.items():
                paint(source / image, number)
        else:
            names = {number: image for image, number in items.items()}
            source, model = write_table(tmp_path / "t.parquet", list(names), names.get), table_model
        if kind == "store":
            source = distlda.ingest(source, tmp_path / "store")["output"]

        summary = distlda.annotate(model, source, out, **rule)
        changed = len(items.items() - earlier.items())
        assert summary["scored"] == (changed if rule == earlier_rule else len(items))
        assert changes(summary) == [pairs(out) - before, before - pairs(out)]
        before = pairs(out)
    distlda.annotate(model, source, tmp_path / "fresh", **rule)
    assert_same_tags(read_result(out), read_result(tmp_path / "fresh"))


def test_a_new_model_scores_everything(colour_model, tmp_path):
    model, photos = (
        shutil.copytree(colour_model, tmp_path / "m"),
        library(tmp_path / "in", range(9)),
    )
    assert [distlda.annotate(model, photos, tmp_path / "o")["scored"] for _ in range(2)] == [9, 0]
    distlda.train(f"{colour_model}.store", model, method="ridge")
    summary = distlda.annotate(model, photos, tmp_path / "o")
    assert (summary["scored"], summary["computed"], changes(summary)) == (9, 0, [set(), set()])


def test_a_result_lists_the_images_that_got_no_tag(colour_model, tmp_path):
    distlda.annotate(
        colour_model, library(tmp_path / "in", range(3)), tmp_path / "o", only_tags="red"
    )
    (part,) = open_result(str(tmp_path / "o")).parts()
    assert part.read_tags()["tags"].to_pylist() == [["red"], [], []]


@pytest.mark.parametrize("pattern", ["run-*/part-000002.parquet", "images/*", "LATEST"])
@pytest.mark.parametrize("is_deleted", [True, False])
def test_a_harmed_result_is_named_and_then_mended(colour_model, tmp_path, pattern, is_deleted):
    arguments = (colour_model, library(tmp_path / "in", range(9)), out := tmp_path / "out")
    distlda.annotate(*arguments, partition_rows=3)
    before, path = read_result(out), next(out.glob(pattern))
    path.unlink() if is_deleted else path.write_bytes(b"\xf2" + path.read_bytes()[1:])
    if pattern != "LATEST" or not is_deleted:
        with pytest.raises(DamageError, match=re.escape(str(path))):
            distlda.export(out)
        assert not list(tmp_path.glob("in/*.xmp"))
    if pattern.startswith("run"):
        with pytest.raises(DamageError, match=re.escape(str(path))):
            distlda.search(out, "red")
    scored = distlda.annotate(*arguments, partition_rows=3)["scored"]
    assert (scored, read_result(out)) == (0 if pattern == "LATEST" else 3, before)


@pytest.mark.parametrize(
    "text",
    [
        "image,rank,tag,score\n0000.png,,red,\n0001.png,1,green,0.5\n0001.png,,mine,\n",
        "\ufeffImage;Rank;Tag;Score\r\n0000.png;;red;\r\n;;;\r\n0001.png;1;green;0,5\r\n0001.png;;mine\r\n",
        "tag,image\nred,0000.png\ngreen,0001.png\n mine ,0001.png\n,0002.png\n",
    ],
)
def test_a_corrected_file_needs_no_rank_and_no_score(colour_model, tmp_path, text):
    distlda.annotate(colour_model, library(tmp_path / "in", range(3)), out := tmp_path / "o.csv")
    out.write_text(text, newline="")
    (part,) = open_result(str(out)).parts()
    assert part.read_tags()["tags"].to_pylist() == [["red"], ["green", "mine"], []]
    assert distlda.search(out, "mine")["results"][0]["score"] == 1


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "must name the columns image and tag"),
        (b"image,tag\n,red\n", "row 1 has the tag 'red' and no image"),
        (b"image,tag\n0000.png,caf\xe9\n", "not UTF-8"),
    ],
)
def test_a_file_that_cannot_be_read_exports_nothing(colour_model, tmp_path, data, cause):
    distlda.annotate(colour_model, library(tmp_path / "in", range(3)), out := tmp_path / "o.csv")
    out.write_bytes(data)
    with pytest.raises(DistldaError, match=cause):
        distlda.export(out)


def test_search_and_the_choice_of_tags_follow_a_hierarchy(tmp_path):
    paths = ["Animals|Cats|Jaguar", "Transport|Cars|Jaguar", "Animals|Birds"]
    photos, model, out = library(tmp_path / "in", range(45)), tmp_path / "model", tmp_path / "out"
    rows = "".join(f"in/{n:04d}.png,{paths[n % 3]};Year|{2020 + n % 2}\n" for n in range(45))
    (tmp_path / "m.csv").write_text(f"image,tags\n{rows}")
    distlda.train(tmp_path / "m.csv", model, descriptor="colour", method="ridge", skip_tags="year")
    tags = {*paths, "Animals", "Animals|Cats", "Transport", "Transport|Cars"}
    assert set(distlda.info(model)["tags"]) == tags
    judged = distlda.evaluate(model, tmp_path / "m.csv")
    assert (judged["map"], judged["unknown_tags"]) == (1, [])

    distlda.annotate(model, photos, out, skip_tags=["Animals|Birds"])
    matches = [distlda.search(out, word)["matches"] for word in ("animals", "Jaguar", paths[0])]
    assert matches == [30, 30, 15]
    distlda.annotate(model, photos, out, only_tags=["Transport"])
    assert {tag for _, tag in pairs(out)} == {tag for tag in tags if tag.startswith("Transport")}
