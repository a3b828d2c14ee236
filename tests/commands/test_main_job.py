"""Train, annotate and evaluate, as users call them."""

import csv
import json
import os
import shutil

import numpy as np
import pyarrow.parquet as pq
import pytest
import xarray as xr
from sklearn.metrics import average_precision_score, f1_score

import distlda
from distlda import DistldaError
from tests.support.commands import assert_same_tags, read_result
from tests.support.commands import distlda as command
from tests.support.generated import write_tiny_dinov2
from tests.support.stores import counts, paint


def rows_of(manifest):
    with open(manifest) as stream:
        return [(row["image"], row["tags"]) for row in csv.DictReader(stream)]


def write_manifest(path, collection, rows):
    path.write_text("image,tags\n" + "".join(f"{collection / i},{tags}\n" for i, tags in rows))
    return path


def test_the_three_commands(collection, weights, tmp_path):
    settings = ["--set", "topics=3", "--set", "iterations=2", "--method", "csgm-lda"]
    trained, _ = command(
        "train",
        collection / "train.csv",
        "model",
        "--weights",
        weights,
        *settings,
        "--json",
        cwd=tmp_path,
    )
    assert len(trained["objective"]) == 2
    tagged, _ = command(
        "annotate",
        "model",
        collection / "test.csv",
        "tags.csv",
        "--top-k",
        5,
        "--json",
        cwd=tmp_path,
    )
    assert counts(tagged) == [40, 40, 0, 0]
    assert tagged["output"] == str(tmp_path / "tags.csv")
    result = read_result(tmp_path / "tags.csv")
    assert [row[:2] for row in result] == [
        (i, r) for i, _ in rows_of(collection / "test.csv") for r in range(1, 6)
    ]
    assert np.all(np.diff(np.reshape([row[3] for row in result], (40, 5))) <= 0)
    judged, _ = command("evaluate", "model", collection / "test.csv", "--json", cwd=tmp_path)
    assert judged["map"] > 0.75
    assert "balloon, day, flag" in command("info", "model", cwd=tmp_path)[0]
    assert command("info", "tags.csv", "--json", cwd=tmp_path)[0]["model"] == trained["model"]
    assert command("info", "model.store", "--json", cwd=tmp_path)[0]["images"] == 200


def test_evaluate_judges_what_annotate_gives(collection, model, expected, tmp_path):
    truth = {image: tags.split(";") for image, tags in rows_of(collection / "train.csv")}
    table = sorted(expected, key=lambda row: (row[0], row[2]))
    scores = np.reshape([row[3] for row in table], (200, 9))
    has_tag = np.reshape([row[2] in truth[row[0]] for row in table], (200, 9))
    distlda.annotate(model, f"{model}.store", tmp_path / "own.csv")
    given = {(row[0], row[2]) for row in read_result(tmp_path / "own.csv")}
    decided = np.reshape([(row[0], row[2]) in given for row in table], (200, 9))

    judged = distlda.evaluate(model, f"{model}.store", partition_rows=37)
    assert judged["map"] == pytest.approx(average_precision_score(has_tag, scores))
    assert judged["micro_f1"] == pytest.approx(f1_score(has_tag, decided, average="micro"))


def test_a_tag_unknown_to_the_model_counts_against_it(collection, model, tmp_path):
    rows = rows_of(collection / "test.csv")
    plain = distlda.evaluate(model, collection / "test.csv")
    rows[0] = (rows[0][0], rows[0][1].upper() + ";zebra")
    judged = distlda.evaluate(model, write_manifest(tmp_path / "m.csv", collection, rows))
    assert judged["unknown_tags"] == ["zebra"]
    assert judged["map"] == pytest.approx(plain["map"] * 9 / 10)


@pytest.mark.slow
def test_workers_partitions_and_order_change_no_score(collection, weights, expected, tmp_path):
    shutil.copytree(collection / "images", tmp_path / "images")
    lines = (collection / "train.csv").read_text().splitlines()
    (tmp_path / "m.csv").write_text("\n".join([lines[0], *lines[:0:-1]]))
    options = {"workers": 2, "partition_rows": 23}
    settings = {"topics": 4, "iterations": 4}
    distlda.train(
        tmp_path / "m.csv", tmp_path / "model", weights=weights, settings=settings, **options
    )
    distlda.annotate(
        tmp_path / "model", tmp_path / "model.store", tmp_path / "out", top_k=9, **options
    )
    assert_same_tags(read_result(tmp_path / "out"), expected)


def test_tasks_that_span_index_parts_change_no_score(model, expected, tmp_path, monkeypatch):
    monkeypatch.setattr("distlda.models.training_set.ROWS_AT_ONCE", 28)
    distlda.train(f"{model}.store", tmp_path / "model", settings={"topics": 4, "iterations": 4})
    distlda.annotate(tmp_path / "model", f"{model}.store", tmp_path / "out", top_k=9)
    assert_same_tags(read_result(tmp_path / "out"), expected)


def test_every_kind_of_output_holds_the_same_rows(model, expected, tmp_path):
    for name in ("tags.parquet", "tags.jsonl", "tags"):
        summary = distlda.annotate(
            model, f"{model}.store", tmp_path / name, top_k=9, partition_rows=64
        )
    lines = (tmp_path / "tags.jsonl").read_text().splitlines()
    table = pq.read_table(tmp_path / "tags.parquet")
    assert json.loads(table.schema.metadata[b"distlda"])["model"] == summary["model"]
    for rows in (table.to_pylist(), map(json.loads, lines)):
        assert_same_tags([tuple(row.values()) for row in rows], expected)
    assert_same_tags(read_result(tmp_path / "tags"), expected)


def test_a_threshold_gives_each_image_the_tags_that_reach_it(model, expected, tmp_path):
    distlda.annotate(model, f"{model}.store", tmp_path / "some.csv", threshold=0.6)
    assert [row[:3] for row in read_result(tmp_path / "some.csv")] == [
        r[:3] for r in expected if r[3] >= 0.6
    ]


def test_twenty_images_a_lone_tag_and_untagged_ones(collection, weights, tmp_path):
    rows = rows_of(collection / "train.csv")[:25]
    rows = [(rows[0][0], "lone"), *rows[1:20], *((image, "") for image, _ in rows[20:])]
    manifest = write_manifest(tmp_path / "m.csv", collection, rows)
    trained = distlda.train(manifest, tmp_path / "model", weights=weights)
    assert (trained["computed"], trained["untagged"], trained["tags"]) == (20, 5, 10)
    assert distlda.evaluate(tmp_path / "model", manifest)["untagged"] == 5
    trained = distlda.train(manifest, tmp_path / "model", untagged_as_negative=True)
    assert counts(trained) == [25, 5, 20, 0]


def test_editing_tags_encodes_nothing(collection, weights, tmp_path):
    rows = rows_of(collection / "test.csv")
    distlda.train(
        write_manifest(tmp_path / "m.csv", collection, rows), tmp_path / "model", weights=weights
    )
    write_manifest(
        tmp_path / "m.csv", collection, [(i, t.replace("sea", "Ocean")) for i, t in rows]
    )
    assert counts(distlda.train(tmp_path / "m.csv", tmp_path / "model")) == [40, 0, 40, 0]
    assert {"Ocean", "sea"} & set(distlda.info(tmp_path / "model")["tags"]) == {"Ocean"}


def test_a_repeated_run_follows_the_folder(model, photos, tmp_path):
    out = tmp_path / "out"
    distlda.annotate(model, photos, out, top_k=9)
    before = read_result(out)
    (photos / "test-000.png").unlink()
    shutil.copy(photos / "test-002.png", photos / "test-001.png")
    shutil.copy(photos / "test-003.png", photos / "new.png")
    summary = distlda.annotate(model, photos, out, top_k=9)
    assert (counts(summary), summary["scored"]) == ([40, 0, 40, 0], 2)  # Copies are not encoded.
    copies = {"test-002.png": "test-001.png", "test-003.png": "new.png"}
    kept = [row for row in before if row[0] not in ("test-000.png", "test-001.png")]
    assert_same_tags(
        read_result(out), kept + [(copies[r[0]], *r[1:]) for r in before if r[0] in copies]
    )

    for _ in range(2):
        assert counts(distlda.annotate(model, photos, out, top_k=9)) == [40, 0, 40, 0]
    assert len(list(out.glob("run-*"))) == 2


def test_a_new_model_scores_stored_features(collection, model, weights, photos, tmp_path):
    distlda.annotate(model, photos, tmp_path / "out")
    retrained = distlda.train(f"{model}.store", tmp_path / "model", settings={"topics": 1})
    assert counts(distlda.annotate(tmp_path / "model", photos, tmp_path / "out")) == [40, 0, 40, 0]
    assert distlda.info(tmp_path / "out")["model"] == retrained["model"]


def test_an_empty_or_failed_listing_wipes_nothing(model, photos, tmp_path):
    manifest = tmp_path / "m.csv"
    manifest.write_text("image\n" + "".join(f"photos/{path.name}\n" for path in photos.iterdir()))
    for source, out in ((photos, "a.csv"), (manifest, "b.csv")):
        distlda.annotate(model, source, tmp_path / out)
    before = [(tmp_path / out).read_bytes() for out in ("a.csv", "b.csv")]
    photos.rename(tmp_path / "unmounted")
    photos.mkdir()
    for source, out in ((photos, "a.csv"), (manifest, "b.csv"), (manifest, "b.csv")):
        with pytest.raises(DistldaError, match="othing was changed"):
            distlda.annotate(model, source, tmp_path / out)
    assert [(tmp_path / out).read_bytes() for out in ("a.csv", "b.csv")] == before
    assert "error" in json.loads((tmp_path / "a.csv.distlda/summary.json").read_text())
    (tmp_path / "unmounted").replace(photos)
    assert counts(distlda.annotate(model, manifest, tmp_path / "b.csv")) == [40, 0, 40, 0]


def test_bad_images_are_listed_and_set_the_exit_status(model, photos, tmp_path):
    (photos / "empty.jpg").touch()
    (photos / "text.jpg").write_text("hello")
    (photos / "cut.png").write_bytes((photos / "test-000.png").read_bytes()[:400])
    (photos / "notes.pdf").touch()
    arguments = ("annotate", model, photos, tmp_path / "tags.csv", "--top-k", 1, "--json")
    summary, error = command(*arguments, status=1)
    assert counts(summary) == [43, 40, 0, 3]
    assert summary["passed_over"] == {".pdf": 1}
    assert "3 of the 43" in error
    assert len(read_result(tmp_path / "tags.csv")) == 40
    with open(summary["failures"]) as stream:
        causes = dict(csv.reader(stream))
    assert "empty" in causes["empty.jpg"]
    assert "truncated" in causes["cut.png"]
    assert "not a JPEG" in causes["text.jpg"]

    assert counts(command(*arguments, status=1)[0]) == [43, 0, 40, 3]
    paint(photos / "cut.png", 0)
    assert counts(distlda.annotate(model, photos, tmp_path / "tags.csv")) == [43, 1, 40, 2]


def test_a_corrupt_file_is_read_again_only_when_asked(colour_model, tmp_path):
    path, out = paint(tmp_path / "in/a.png", 0), tmp_path / "out"
    paint(tmp_path / "in/b.png", 1)
    whole, times = path.read_bytes(), (10**9, 10**9)
    found = []
    for data, retry in ((bytes(len(whole)), False), (whole, False), (whole, True)):
        path.write_bytes(data)
        os.utime(path, times)
        summary = distlda.annotate(
            colour_model, path.parent, out, max_failures=1, retry_failed=retry
        )
        found.append(summary["failed"])
    assert found == [1, 1, 0]


def test_a_huge_or_missing_file_is_refused_unread(weights, photos, tmp_path):
    with open(photos / "huge.tif", "wb") as stream:
        stream.truncate(2 * 10**9)
    (photos / "m.csv").write_text("image\ntest-000.png\nhuge.tif\ngone.jpg\n")
    distlda.ingest(photos / "m.csv", tmp_path / "store", weights=weights, max_failures=1)
    assert (tmp_path / "store/failures.csv").read_text().splitlines()[1:] == [
        '"huge.tif","past the limit of 1,000,000,000 bytes"',
        '"gone.jpg","no such file"',
    ]


def test_a_shared_store_serves_each_source_its_own_rows(collection, model, tmp_path):
    store = shutil.copytree(f"{model}.store", tmp_path / "store")
    tagged = distlda.annotate(model, collection / "images", tmp_path / "all.csv", store=store)
    assert counts(tagged) == [240, 40, 200, 0]
    assert counts(distlda.evaluate(model, collection / "test.csv", store=store)) == [40, 0, 40, 0]
    assert counts(distlda.train(collection / "train.csv", tmp_path / "m", store=store)) == [
        200,
        0,
        200,
        0,
    ]
    dataset = distlda.open_store(store)
    everything = dict(rows_of(collection / "train.csv") + rows_of(collection / "test.csv"))
    assert dict(zip(dataset["image"].values, dataset["tags"].values, strict=True)) == everything


def test_a_store_is_a_lazy_dataset_of_zarr_segments(model, expected):
    dataset = distlda.open_store(f"{model}.store")
    assert dataset["features"].chunks is not None
    assert dataset["features"].shape == (200, 64)
    folder = f"{model}.store/segments"
    segments = [xr.open_zarr(f"{folder}/{name}", consolidated=False) for name in os.listdir(folder)]
    stored = xr.concat(segments, "image")["features"].values
    assert sorted(map(bytes, stored)) == sorted(map(bytes, dataset["features"].values))
    assert distlda.CsGMLDA().fit(dataset).score(dataset) > 0.75
    assert not [path for path in model.rglob("*") if "pickle" in path.name or path.suffix == ".pkl"]


def test_users_files_are_never_overwritten(collection, model, photos, tmp_path):
    store, mine = f"{model}.store", tmp_path / "mine.csv"
    mine.write_text("image,rank,tag,score\n")
    distlda.annotate(model, store, tmp_path / "edited.csv")
    with open(tmp_path / "edited.csv", "a") as stream:
        stream.write("a.jpg,1,my correction,1\n")
    before = {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}
    for attempt in (
        lambda: distlda.annotate(model, store, mine),
        lambda: distlda.annotate(model, store, tmp_path / "edited.csv"),
        lambda: distlda.annotate(model, store, photos),
        lambda: distlda.annotate(model, photos, tmp_path / "new.csv", store=photos),
        lambda: distlda.train(store, photos),
        lambda: distlda.train(store, mine),
        lambda: distlda.ingest(collection / "test.csv", photos),
        lambda: distlda.demo(photos),
    ):
        with pytest.raises(DistldaError, match="will not be overwritten"):
            attempt()
    assert {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()} == before


def test_a_users_file_inside_an_output_survives(model, tmp_path, monkeypatch):
    monkeypatch.setattr("distlda.storage.folder.GRACE_SECONDS", 0)
    for _ in range(3):
        distlda.train(f"{model}.store", tmp_path / "model", settings={"topics": 1})
        distlda.annotate(tmp_path / "model", f"{model}.store", tmp_path / "out")
        for folder in ("model", "out"):
            with open(tmp_path / folder / "notes.txt", "a") as stream:
                stream.write("x")
    assert [(tmp_path / folder / "notes.txt").read_text() for folder in ("model", "out")] == [
        "xxx"
    ] * 2
    assert len(list((tmp_path / "model/arrays").iterdir())) == 2
    assert not (tmp_path / "model/training").exists()


def test_names_and_tags_stay_text_in_a_spreadsheet(photos, weights, tmp_path):
    (photos / "test-000.png").rename(photos / "=1+1 [é]#%*.png")
    (photos / "m.csv").write_text(
        "image,tags\n=1+1 [é]#%*.png,@cmd\ntest-001.png,NA\ntest-002.png,007\n"
    )
    distlda.train(photos / "m.csv", tmp_path / "mo[d]el*", weights=weights)
    for out in ("ta[g]s.csv", "ou[t]", "ou[t]", "ou[t]"):
        distlda.annotate(tmp_path / "mo[d]el*", photos / "m.csv", tmp_path / out, top_k=3)
    rows = read_result(tmp_path / "ta[g]s.csv")
    assert rows[0][0] == "'=1+1 [é]#%*.png"
    assert {row[2] for row in rows} == {"'@cmd", "NA", "007"}
    assert {row[2] for row in read_result(tmp_path / "ou[t]")} == {"@cmd", "NA", "007"}
    assert len(list((tmp_path / "ou[t]").glob("run-*"))) == 2


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("train nothing.csv new", 1, "There is no file or folder at"),
        ("train photos new", 1, "has a tag. Give a manifest"),
        ("train bare.csv new", 1, "has a tag. Give a manifest"),
        ("annotate nothing photos new.csv", 1, "There is no distlda model"),
        ("annotate other photos new.csv", 1, "is a distlda store, not a model"),
        ("annotate MODEL other new.csv", 1, "was made with the descriptor dinov2 (weights"),
        ("annotate MODEL photos new.csv --store other", 1, "Use another store"),
        ("ingest photos other --weights WEIGHTS", 1, "Use another store"),
        ("ingest photos new --weights photos", 1, "does not hold the encoder"),
        ("info photos", 1, "There is no distlda store, model or result"),
        ("ingest photos new --descriptor dino", 2, "Did you mean 'dinov2'?"),
        ("train other new --method csgmlda", 2, "Did you mean 'csgm-lda'?"),
        ("train other new --set topic=3", 2, "Did you mean 'topics'?"),
        ("train other new --set topics=0", 2, "topics: Input should be greater"),
        ("train other new --set topics", 2, "KEY=VALUE"),
        ("annotate MODEL photos new.csv --top-k 0", 2, "top_k"),
        ("annotate MODEL photos new.csv --precision 0.9 --threshold 0.5", 2, "not both"),
        ("ingest photos new --max-failures 10", 2, "such as 0.05 or 5%"),
    ],
)
def test_mistakes_get_one_line_and_leave_nothing(
    model, weights, photos, tmp_path, arguments, status, message
):
    (tmp_path / "bare.csv").write_text("image\nphotos/test-000.png\n")
    distlda.ingest(
        tmp_path / "bare.csv", tmp_path / "other", weights=write_tiny_dinov2(tmp_path / "w", 1)
    )
    given = [{"MODEL": model, "WEIGHTS": weights}.get(word, word) for word in arguments.split()]
    out, error = command(*given, status=status, cwd=tmp_path)
    assert message in error
    assert (out, error.count("\n")) == ("", 1)
    assert not list(tmp_path.glob("new*"))


def test_the_demo_runs_twice(weights, tmp_path):
    first = distlda.demo(tmp_path / "demo", weights=weights)
    again = distlda.demo(tmp_path / "demo", weights=weights)
    assert again["train"]["computed"] == 0
    assert again["evaluate"]["map"] == pytest.approx(first["evaluate"]["map"])
    assert first["evaluate"]["map"] > 0.75
