import json
import os
import random
import re
import shutil

import numpy as np
import pytest

import distlda
from distlda.errors import DamageError, DistldaError
from distlda.storage import arrays, compaction, index


def features_by_name(store):
    dataset = distlda.open_store(store)
    return dict(zip(dataset["image"].values, map(bytes, dataset["features"].values), strict=True))


@pytest.mark.parametrize("seed", range(3))
def test_any_history_of_changes_ends_as_a_fresh_ingest(
    collection, weights, photos, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr(compaction, "SMALL_SEGMENTS_ALLOWED", 3)
    monkeypatch.setattr(index, "PART_ROWS", 24)
    monkeypatch.setattr(arrays, "CHUNK_BYTES", 1000)
    rng, others = random.Random(seed), sorted((collection / "images").glob("train-*"))
    for night in range(8):
        for path in rng.sample(sorted(photos.iterdir()), rng.randrange(8)):
            path.unlink() if rng.random() < 0.6 else shutil.copy(rng.choice(others), path)
        for number in range(rng.randrange(6)):
            shutil.copy(rng.choice(others), photos / f"{rng.random():.3f}-{night}-{number}.png")
        distlda.ingest(photos, tmp_path / "store", weights=weights)
    distlda.ingest(photos, tmp_path / "fresh", weights=weights)
    assert features_by_name(tmp_path / "store") == features_by_name(tmp_path / "fresh")

    assert distlda.ingest(photos, tmp_path / "store")["computed"] == 0
    segments = distlda.info(tmp_path / "store")["segments"]
    assert len(os.listdir(tmp_path / "store/segments")) == segments <= 7


def test_a_reader_outlives_the_next_commit(photos, weights, tmp_path):
    distlda.ingest(photos, tmp_path / "store", weights=weights)
    reader = distlda.open_store(tmp_path / "store")
    before = reader["features"].compute()
    for path in sorted(photos.iterdir())[3:]:
        path.unlink()
    distlda.ingest(photos, tmp_path / "store")
    np.testing.assert_array_equal(reader["features"], before)


def test_one_name_in_two_sources_stays_two_images(photos, weights, tmp_path):
    other = shutil.copytree(photos, tmp_path / "other")
    for folder in (photos, other):
        distlda.ingest(folder, tmp_path / "store", weights=weights)
    names = features_by_name(tmp_path / "store")
    assert len(names) == 80
    assert f"{other}#test-000.png" in names


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


@pytest.mark.parametrize("harm", [os.unlink, flip_a_bit, lambda path: path.write_bytes(b"")])
@pytest.mark.parametrize(
    "pattern", ["store/segments/*/features/c/0/0", "model/arrays/*/block-0/mean/c/0/0"]
)
def test_a_missing_or_damaged_chunk_is_named(model, tmp_path, pattern, harm):
    shutil.copytree(model, tmp_path / "model")
    shutil.copytree(f"{model}.store", tmp_path / "store")
    harm(chunk := next(tmp_path.glob(pattern)))
    with pytest.raises(DamageError, match=re.escape(str(chunk))):
        distlda.annotate(tmp_path / "model", tmp_path / "store", tmp_path / "tags.csv")
    assert not (tmp_path / "tags.csv").exists()
    if pattern.startswith("store"):
        with pytest.raises(DamageError, match=re.escape(str(chunk))):
            distlda.open_store(tmp_path / "store").load()


def test_a_chunk_of_zeros_is_written_like_any_other(tmp_path):
    group = {"zeros": np.zeros((5, 3), np.float32), "none": np.zeros((0, 3))}
    arrays.write_group(str(tmp_path), group, {"zeros": ("a", "b"), "none": ("c", "b")})
    assert (tmp_path / "zeros/c/0/0").exists()
    np.testing.assert_equal(arrays.read_group(str(tmp_path)), group)


def test_a_later_format_is_refused(model, tmp_path):
    head = shutil.copytree(model, tmp_path / "model") / "distlda.json"
    head.write_text(json.dumps(json.loads(head.read_text()) | {"format": 99}))
    with pytest.raises(DistldaError, match=r"format 99.*Upgrade"):
        distlda.info(tmp_path / "model")
