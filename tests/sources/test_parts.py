"""Listings of many parts, against what plain Python makes of the same rows."""

import csv
import hashlib
import os
import pickle
import random

import pyarrow as pa
import pytest

from distlda import DistldaError
from distlda.engine.engine import Engine
from distlda.keywords.tagged_listing import list_with_tags
from distlda.sources import named_files
from distlda.sources.reading import Reading
from distlda.storage import files
from tests.support.listings import list_in, make, rows_of
from tests.support.sidecars import xmp

pytestmark = pytest.mark.usefixtures("small_parts")


def write_manifest(path, rows):
    with open(path, "w", newline="") as stream:
        csv.writer(stream).writerows([("image", "tags"), *rows])


@pytest.mark.parametrize("seed", range(3))
def test_an_image_stands_once_with_the_tags_of_all_its_rows(tmp_path, seed):
    chance = random.Random(seed)
    rows, expected = [], {}
    for _ in range(900):
        name = f"é{chance.randrange(5)}/{chance.randrange(100)}.jpg"
        spelt = chance.choice(["", "./", f"{tmp_path}/"]) + name
        tags = chance.choices("abcdef", k=chance.randrange(3))
        rows.append((spelt, ";".join(tags)))
        expected.setdefault(f"{tmp_path}/{name}", (spelt, {}))[1].update(dict.fromkeys(tags))
    write_manifest(tmp_path / "m.csv", rows)
    listing = list_in(tmp_path / "work", tmp_path / "m.csv")
    found = [(row["url"], row["image"], row["tags"]) for row in rows_of(listing)]
    assert found == [(url, name, list(tags)) for url, (name, tags) in sorted(expected.items())]
    assert len(listing.parts) > 10
    for part in pickle.loads(pickle.dumps(listing.parts)):
        own = part.read().to_pydict()
        assert (part.first, part.last) == (min(own["image"]), max(own["image"]))
        assert (part.rows, part.tagged) == (len(own["image"]), sum(map(bool, own["tags"])))


def test_a_source_of_one_part_keeps_its_order(tmp_path):
    names = [f"{number}.jpg" for number in random.Random(0).sample(range(100), 20)]
    write_manifest(tmp_path / "m.csv", [(name, "a") for name in names * 2])
    assert [r["image"] for r in rows_of(list_in(tmp_path / "work", tmp_path / "m.csv"))] == names


def test_keys_are_those_that_released_stores_hold(tmp_path):
    make(tmp_path, {"in/a.jpg": b"abc"})
    os.utime(tmp_path / "in/a.jpg", (1, 1700000000.25))
    (row,) = rows_of(list_in(tmp_path / "work", tmp_path / "in"))
    place = f"{tmp_path}/in/a.jpg\0"
    assert row["file"] == hashlib.blake2b(place.encode(), digest_size=16).digest()
    assert (
        row["key"]
        == hashlib.blake2b(f"{place}\0003:1700000000.25".encode(), digest_size=16).digest()
    )


def test_a_small_change_alters_few_parts_and_old_files_go(tmp_path):
    make(tmp_path, {f"in/{number:04d}.jpg": b"" for number in range(1500)})
    before = list_in(tmp_path / "work", tmp_path / "in")
    assert list_in(tmp_path / "other", tmp_path / "in").parts[3].digest == before.parts[3].digest
    (tmp_path / "in/0000.jpg").unlink()
    make(tmp_path, {"in/0700.jpg": b"edited", "in/1200.txt": "sea"})
    after = list_in(tmp_path / "work", tmp_path / "in")
    changed = [p for p in after.parts if p.digest not in {part.digest for part in before.parts}]
    assert 3 <= len(changed) <= len(after.parts) // 6
    for name in ("0700.jpg", "1200.jpg"):
        assert any(part.first <= name <= part.last for part in changed)
    assert len(os.listdir(tmp_path / "work/parts")) == len(after.parts)


def test_a_manifests_files_are_looked_up_on_every_run(tmp_path):
    write_manifest(tmp_path / "m.csv", [("a.jpg", "x"), ("pipe.jpg", "x")])
    os.mkfifo(tmp_path / "pipe.jpg")
    assert rows_of(list_in(tmp_path / "work", tmp_path / "m.csv"))[0]["version"] == "missing"
    make(tmp_path, {"a.jpg": b"abc"})
    rows = rows_of(list_in(tmp_path / "work", tmp_path / "m.csv"))
    assert [(row["size"], row["version"] == "missing") for row in rows] == [(3, False), (0, True)]


@pytest.mark.slow
def test_worker_processes_make_the_same_parts_as_one_thread(tmp_path, monkeypatch):
    monkeypatch.undo()  # Workers would not see the small sizes.
    make(
        tmp_path, {"in/a.jpg": b"", "in/a.txt": "sea, sky", "in/b.jpg": b"", "in/b.xmp": xmp(["x"])}
    )
    write_manifest(
        tmp_path / "m.csv", [(f"{n * 7919 % 90_001}.jpg", "sea") for n in range(140_000)]
    )
    with Engine(workers=1) as engine:
        for name in ("in", "m.csv"):
            source, work = str(tmp_path / name), str(tmp_path / f"{name}.work")
            listing = list_with_tags(engine, source, Reading(), "needed", work)
            alone = list_in(tmp_path / "alone", source)
            assert [p.digest for p in listing.parts] == [p.digest for p in alone.parts]
    assert listing.rows == listing.tagged == 90_001


def test_a_damaged_part_is_made_again(tmp_path):
    make(tmp_path, {"in/a.jpg": b""})
    (part,) = list_in(tmp_path / "work", tmp_path / "in").parts
    make(tmp_path, {part.url: b"damaged"})
    with pytest.raises(DistldaError, match="Run the same command again"):
        part.read()
    assert len(rows_of(list_in(tmp_path / "work", tmp_path / "in"))) == 1


@pytest.mark.parametrize("folder", ["/", "/data/a b", "s3://bucket", "https://example.org/x"])
def test_paths_resolve_in_bulk_as_they_do_one_by_one(folder):

    chance = random.Random(0)
    starts = ["", "", "", "/", "s3://b/", "https://h/", "file:///", "~/", "C:\\", "./", "../"]
    pieces = ["a", "b.jpg", "é", "/", "/", "\\", ".", "..", " ", "?", "#", "~", "\n"]
    paths = [
        chance.choice(starts) + "".join(chance.choices(pieces, k=chance.randint(1, 5)))
        for _ in range(3000)
    ]
    expected = [files.resolve(folder, path) for path in paths]
    assert named_files.resolve_all(folder, pa.array(paths)).to_pylist() == expected
