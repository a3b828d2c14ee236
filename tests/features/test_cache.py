"""The cache only grows, and knows a photo again wherever it goes."""

import os
import random
import shutil

import numpy as np
import pytest
from PIL import Image, PngImagePlugin

import distlda
from distlda import DistldaError
from distlda.features import caching, images, pruning
from distlda.storage import arrays, folder, snapshots
from tests.support.commands import distlda as command
from tests.support.stores import counts, features_by_name, library, manifest, paint, write_table


def ingest(source, store, **options):
    return distlda.ingest(source, store, descriptor="colour", **options)


def stored_rows(store):
    return sum(len(arrays.read_array(f"{path}/features")) for path in store.glob("segments/*"))


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_changes_ends_as_a_fresh_ingest(tmp_path, small_parts, monkeypatch, seed):
    monkeypatch.setattr(pruning, "SMALL_SEGMENTS_ALLOWED", 3)
    monkeypatch.setattr(snapshots, "ROWS_AT_ONCE", 16)
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 3000)
    rng, store, photos = (
        random.Random(seed),
        tmp_path / "store",
        library(tmp_path / "in", range(40)),
    )
    ingest(photos, store)
    unused = iter(range(100, 999))
    for night in range(6):
        painted = 0
        for path in rng.sample(sorted(photos.iterdir()), rng.randrange(9)):
            other, change = photos / f"{rng.randrange(60):04d}-{next(unused)}.png", rng.randrange(5)
            if change < 3:
                (
                    os.unlink,
                    lambda p, to=other: p.rename(to),
                    lambda p, to=other: shutil.copy(p, to),
                )[change](path)
            else:
                paint(path if change == 3 else other, next(unused))
                painted += 1
        assert ingest(photos, store)["computed"] == painted
        if night % 3 == 1:
            distlda.prune(store)
    ingest(photos, tmp_path / "fresh")
    expected = features_by_name(tmp_path / "fresh")
    assert features_by_name(store) == expected

    distlda.prune(store)
    assert features_by_name(store) == expected
    assert stored_rows(store) == len(set(expected.values()))
    assert ingest(photos.rename(tmp_path / "moved"), store)["computed"] == 0


def test_a_filter_empties_nothing(tmp_path):
    photos = library(tmp_path / "in", range(30))
    ingest(photos, tmp_path / "store")
    assert counts(ingest(photos, tmp_path / "store", include="0001.png")) == [1, 0, 1, 0]
    assert counts(ingest(photos, tmp_path / "store")) == [30, 0, 30, 0]


def test_a_renamed_library_is_neither_encoded_nor_stored_again(tmp_path):
    store, photos = tmp_path / "store", tmp_path / "in"
    for number in range(30):
        paint(photos / ("red", "green", "blue")[number % 3] / f"{number}.png", number)
    ingest(photos, store)
    before = features_by_name(store)
    assert counts(ingest(photos.rename(tmp_path / "renamed"), store)) == [30, 0, 30, 0]
    assert (features_by_name(store), stored_rows(store)) == (before, 30)
    assert distlda.train(store, tmp_path / "model", method="ridge")["images"] == 30
    assert distlda.prune(store)["forgotten"] == [str(photos)]
    assert list(distlda.info(store)["sources"]) == [str(tmp_path / "renamed")]
    assert features_by_name(store) == before


def test_writing_a_keyword_into_a_photo_encodes_nothing(tmp_path):
    photos = library(tmp_path / "in", range(3), ".jpg")
    library(photos, [3])
    ingest(photos, tmp_path / "store")
    jpeg, note = (photos / "0000.jpg").read_bytes(), PngImagePlugin.PngInfo()
    (photos / "0000.jpg").write_bytes(jpeg[:2] + b"\xff\xfe\x00\x05cat" + jpeg[2:])
    note.add_text("Keywords", "cat")
    Image.open(photos / "0003.png").copy().save(photos / "0003.png", pnginfo=note)
    assert counts(ingest(photos, tmp_path / "store")) == [4, 0, 4, 0]
    turned = Image.Exif()
    turned[274] = 6
    Image.open(photos / "0003.png").copy().save(photos / "0003.png", exif=turned)
    assert ingest(photos, tmp_path / "store")["computed"] == 1


def test_annotate_and_evaluate_use_the_models_store_and_leave_its_tags(tmp_path):
    photos, model = library(tmp_path / "in", range(45)), tmp_path / "model"
    for number in range(30):
        (photos / f"{number:04d}.txt").write_text(("red", "green", "blue")[number % 3])
    distlda.train(photos, model, descriptor="colour", method="ridge")
    assert counts(distlda.annotate(model, photos, tmp_path / "a.csv")) == [45, 15, 30, 0]
    held_out = manifest(tmp_path / "held-out.csv", photos, range(30, 40))
    assert [distlda.evaluate(model, held_out)["computed"] for _ in range(2)] == [10, 0]
    assert distlda.info(f"{model}.store")["images"] == 30  # The test set is not trained on.

    distlda.export(tmp_path / "a.csv")
    distlda.annotate(model, photos, tmp_path / "b.csv", store=f"{model}.store", include="000*")
    distlda.annotate(model, photos, tmp_path / "b.csv", store=f"{model}.store")
    described = distlda.info(f"{model}.store")
    assert (described["images"], described["tagged"]) == (45, 30)
    shutil.rmtree(f"{model}.store")
    assert len(features_by_name(tmp_path / "a.csv.store")) == 45


def test_a_reader_outlives_any_number_of_commits(tmp_path, monkeypatch):
    photos, store = library(tmp_path / "in", range(12)), tmp_path / "store"
    ingest(photos, store)
    reader, before = distlda.open_store(store), distlda.open_store(store).load()
    for path in sorted(photos.iterdir())[:4]:
        path.unlink()
        ingest(photos, store)
    assert reader.load().identical(before)
    monkeypatch.setattr(folder, "GRACE_SECONDS", 0)
    ingest(photos, store)
    assert len(list(store.glob("index/*"))) == 1


def test_one_name_in_two_sources_stays_two_images(tmp_path):
    photos = library(tmp_path / "in", range(5))
    other = shutil.copytree(photos, tmp_path / "other")
    assert [ingest(source, tmp_path / "store")["computed"] for source in (photos, other)] == [5, 0]
    names = features_by_name(tmp_path / "store")
    assert set(names) == {f"{one}#{n:04d}.png" for one in (photos, other) for n in range(5)}


@pytest.mark.parametrize("kind", ["manifest", "table"])
def test_deleting_the_first_row_rewrites_one_part(tmp_path, small_parts, kind):
    photos, store = (
        library(tmp_path / "in", range(90) if kind == "manifest" else ()),
        tmp_path / "s",
    )
    written = []
    for numbers in (range(90), range(1, 90)):
        if kind == "manifest":
            ingest(manifest(tmp_path / "m.csv", photos, numbers), store)
        else:
            distlda.ingest(write_table(tmp_path / "t.parquet", numbers), store)
        written.append(len(list(store.glob("index/*"))))
    assert written[1] - 1 == written[0] >= 5
    assert stored_rows(store) == 90


def test_a_name_in_two_parts_of_a_table_is_refused(tmp_path):
    write_table(tmp_path / "table/part-0.parquet", range(10))
    write_table(tmp_path / "table/part-1.parquet", range(9, 20))
    with pytest.raises(DistldaError, match="several rows called '9'"):
        distlda.ingest(tmp_path / "table", tmp_path / "store")


def test_what_a_failed_run_encoded_is_kept(tmp_path, monkeypatch):
    photos, store = library(tmp_path / "in", range(20)), tmp_path / "store"
    with monkeypatch.context() as patch:
        patch.setattr(images, "commit_shards", lambda *_: os.stat(tmp_path / "a fault"))
        with pytest.raises(FileNotFoundError):
            ingest(photos, store)
    assert distlda.info(store)["awaiting_commit"] == 20
    name, lost = next(iter(caching.list_receipts(str(store)).items()))
    (store / "receipts" / name).write_bytes(b"PK")
    assert counts(ingest(photos, store)) == [20, lost, 20 - lost, 0]
    ingest(photos, tmp_path / "fresh")
    assert features_by_name(store) == features_by_name(tmp_path / "fresh")


@pytest.mark.parametrize("pattern", ["index/*", "cache/*.npy", "cache/*.filter", "distlda.json"])
def test_a_flipped_byte_is_named_or_mended(tmp_path, pattern):
    photos, store = library(tmp_path / "in", range(4)), tmp_path / "store"
    ingest(photos, store)
    expected, (path,) = features_by_name(store), store.glob(pattern)
    whole = path.read_bytes()
    for place in np.linspace(1, len(whole) - 3, 5).astype(int):
        path.write_bytes(whole[:place] + bytes([whole[place] ^ 0x84]) + whole[place + 1 :])
        if not pattern.startswith("cache"):
            with pytest.raises(DistldaError, match=f"{path} is damaged") as raised:
                features_by_name(store)
            assert "delete" not in str(raised.value)
    if pattern != "distlda.json":
        assert ingest(photos, store)["computed"] == 0
        assert features_by_name(store) == expected


def test_prune_says_what_it_drops_and_never_empties_a_store_unasked(tmp_path):
    photos, store = library(tmp_path / "in", range(10)), tmp_path / "store"
    ingest(photos, store)
    for path in sorted(photos.iterdir())[:3]:
        path.unlink()
    ingest(photos, store)
    assert "would drop the features of 3 images; 7 stay" in command("prune", store, "--dry-run")[0]
    photos.rename(tmp_path / "unmounted")
    with pytest.raises(DistldaError, match=r"Every source .* is gone"):
        distlda.prune(store)
    assert stored_rows(store) == 10
    assert distlda.prune(store, force=True)["dropped"] == 10
    assert ingest(tmp_path / "unmounted", store)["computed"] == 7
