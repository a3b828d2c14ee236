"""WebDataset shards, and the three layouts that img2dataset writes."""

import csv
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distlda
from distlda.sources import named_files, shards
from distlda.sources.fetch import fetch
from distlda.sources.kinds import names_start_at
from distlda.sources.listing import to_entries
from tests.support.commands import assert_same_tags, read_result
from tests.support.listings import list_in, list_once, make, rows_of, write_tar


@pytest.fixture
def samples(collection):
    with open(collection / "train.csv") as stream:
        rows = list(csv.DictReader(stream))[:30]
    return [
        (f"{i:09d}", (collection / row["image"]).read_bytes(), row["tags"])
        for i, row in enumerate(rows)
    ]


def write_shards(folder, samples, layout):
    folder.mkdir()
    for shard in range(2):
        some, stem = samples[15 * shard : 15 * shard + 15], folder / f"{shard:05d}"
        rows = [
            {"key": k, "status": "success", "tags": t.split(";"), "caption": "a, b"}
            for k, _, t in some
        ]
        members = {f"{key}.png": data for key, data, _ in some}
        if layout == "txt":
            members |= {f"{key}.txt": tags.encode() for key, _, tags in some}
        else:
            members |= {f"{row['key']}.json": json.dumps(row).encode() for row in rows}
            members |= {f"{row['key']}.txt": b"a, b" for row in rows}
        if layout == "parquet":
            rows = [row | {"png": members[f"{row['key']}.png"]} for row in rows]
        elif layout == "files":
            stem.mkdir()
            for name, data in members.items():
                (stem / name).write_bytes(data)
        else:
            write_tar(stem.with_suffix(".tar"), dict(sorted(members.items())))
        if layout not in ("txt", "json"):
            rows.insert(3, {"key": "gone", "status": "failed_to_download"})
            pq.write_table(
                pa.Table.from_pylist(rows), stem.with_suffix(".parquet"), row_group_size=4
            )


@pytest.mark.parametrize("place", ["disk", "s3"])
@pytest.mark.parametrize(
    ("layout", "source", "last_name"),
    [
        ("txt", "", "00001.tar/000000029.png"),
        ("json", "/*.tar", "00001.tar/000000029.png"),
        ("json", "/{00000..00001}.tar", "00001.tar/000000029.png"),
        ("webdataset", "", "00001.tar/000000029.png"),
        ("files", "", "00001/000000029.png"),
        ("parquet", "/*.parquet", "00001.parquet/000000029.png"),
    ],
)
def test_shards_give_what_the_files_give(
    request, model, expected, samples, tmp_path, place, layout, source, last_name
):
    write_shards(root := tmp_path / "shards", samples, layout)
    if place == "s3":
        root = f"{request.getfixturevalue('bucket')}/shards"
        request.getfixturevalue("s3").put(str(tmp_path / "shards"), root, recursive=True)
    distlda.annotate(model, f"{root}{source}", tmp_path / "out.csv", top_k=9)
    found = read_result(tmp_path / "out.csv")
    assert found[-1][0] == last_name
    assert_same_tags(
        [(f"images/train-{row[0][-7:]}", *row[1:]) for row in found], expected[: 30 * 9]
    )
    assert list(distlda.open_store(tmp_path / "out.csv.store")["tags"].values) == [
        s[2] for s in samples
    ]


def test_only_a_changed_shard_is_read_again(weights, collection, samples, tmp_path, monkeypatch):
    new = [(collection / f"images/test-00{number}.png").read_bytes() for number in range(2)]
    write_shards(tmp_path / "shards", samples, "txt")
    distlda.ingest(tmp_path / "shards", tmp_path / "store", weights=weights)
    write_tar(tmp_path / "shards/00001.tar", {"../../a.png": new[0], "b.png": b"", "c.png": new[1]})
    scanned, scan = [], shards.read_members
    monkeypatch.setattr(shards, "read_members", lambda url: scanned.append(url) or scan(url))
    summary = distlda.ingest(tmp_path / "shards", tmp_path / "store", max_failures=1)
    assert scanned == [str(tmp_path / "shards/00001.tar")]
    assert [summary[key] for key in ("computed", "reused", "failed")] == [2, 15, 1]


@pytest.mark.parametrize("kept", [0, 700, 1024])
def test_a_cut_shard_is_named_and_drops_nothing(weights, tmp_path, kept):
    write_tar(shard := tmp_path / "a.tar", {"a.png": bytes(400), "b.png": bytes(400)})
    shard.write_bytes(shard.read_bytes()[:kept])
    with pytest.raises(distlda.DistldaError, match=r"a\.tar is not a whole"):
        distlda.ingest(shard, tmp_path / "store", weights=weights)


def test_names_with_dots_keep_their_own_tags(tmp_path):
    images = ["shot 10.15.02", "shot 10.48.30", "shot 10", "shot 10.7", "j.doe", "j.roe", "j.poe"]
    members = {f"{name}.jpg": b"" for name in (*images, "s.left", "s.right", "t", "u.input")}
    members |= {
        f"{name}.txt": name.encode() for name in images if name not in ("shot 10.7", "j.poe")
    }
    members |= {"s.cls": b"3", "t.meta.json": b'{"tags": ["4"]}', "u.output.cls": b"5"}
    write_tar(tmp_path / "a.tar", members | {"__MACOSX/a.jpg": b"", "#recycle/a.jpg": b""})
    rows, _ = list_once(tmp_path / "a.tar", tag_separator="none")
    found = {row["member"][:-4]: row["tags"] for row in rows}
    assert found == {name: [name] for name in images} | {
        "shot 10.7": [],
        "j.poe": [],
        "s.left": ["3"],
        "s.right": ["3"],
        "t": ["4"],
        "u.input": ["5"],
    }


@pytest.mark.usefixtures("small_parts")
def test_images_stay_in_the_order_of_their_shard(tmp_path, monkeypatch):
    names = [f"{number * 37 % 101}.jpg" for number in range(101)]
    for shard in "ab":
        write_tar(tmp_path / f"{shard}.tar", dict.fromkeys(names, b"x"))
    listing = list_in(tmp_path / "work", tmp_path / "*.tar")
    assert [row["member"] for row in rows_of(listing)] == names * 2
    monkeypatch.delattr(shards, "read_members")
    assert list_in(tmp_path / "work", tmp_path / "*.tar") == listing


def hugging_face_table(paths, labels):
    cells = [{"bytes": b"image %d" % row, "path": path} for row, path in enumerate(paths)]
    cell = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    features = {"label": {"names": ["cat", "dog"], "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return pa.table({"image": pa.array(cells, cell), "label": labels}, metadata=metadata)


def test_images_inside_hugging_faces_parquet(tmp_path):
    pq.write_table(hugging_face_table(["b.jpg", "a.jpg"], [1, 0]), tmp_path / "0.parquet")
    rows, _ = list_once(tmp_path / "0.parquet")
    assert [(row["image"], row["tags"]) for row in rows] == [("b.jpg", ["dog"]), ("a.jpg", ["cat"])]
    table = hugging_face_table(["a.jpg", None] * 150, [0, 1] * 150)
    pq.write_table(table, tmp_path / "1.parquet", row_group_size=130)
    rows, _ = list_once(tmp_path)
    assert len({row["image"] for row in rows}) == len({row["key"] for row in rows}) == 302
    assert rows[2]["image"] == "1.parquet/1/a.jpg"
    wanted = [3, 64, 129, 260, 299, 5]
    entries = to_entries(pa.Table.from_pylist([rows[2 + row] for row in wanted]))
    assert list(fetch(entries)) == [b"image %d" % row for row in wanted]


@pytest.mark.usefixtures("small_parts")
def test_a_folder_of_parquet_parts_is_one_manifest(tmp_path, monkeypatch):
    monkeypatch.setattr(named_files, "ROWS_PER_PIECE", 2)
    parts = {
        "day=1/part-0.parquet": {
            "a.jpg": "sea; sky",
            "b.jpg": "sea; sun",
            "c.jpg": "Paris, France",
        },
        "day=2/part-0.parquet": {"a.jpg": "boat"},
        "_temporary/0/part-0.parquet": {"unfinished.jpg": "sea"},
    }
    make(tmp_path, {"table/_SUCCESS": b"", "a.jpg": b"abc"})
    for name, rows in parts.items():
        make(tmp_path / "table", {name: b""})
        table = pa.table({"image": list(rows), "tags": list(rows.values())})
        pq.write_table(table, tmp_path / "table" / name, row_group_size=1)
    rows, _ = list_once(tmp_path / "table")
    assert [(row["image"], row["tags"], row["size"]) for row in rows] == [
        ("a.jpg", ["sea", "sky", "boat"], 3),
        ("b.jpg", ["sea", "sun"], 0),
        ("c.jpg", ["Paris, France"], 0),
    ]
    assert names_start_at(str(tmp_path / "table")) == str(tmp_path)
    make(tmp_path, {"table/_delta_log/0.json": "{}"})
    with pytest.raises(distlda.DistldaError, match="Delta table"):
        list_once(tmp_path / "table")


def test_one_separator_holds_for_all_shards(tmp_path, monkeypatch):
    def tags(use="needed", **options):
        listing = list_in(tmp_path / "work", tmp_path / "*.tar", use, **options)
        return [row["tags"] for row in rows_of(listing)]

    write_tar(tmp_path / "0.tar", {"a.jpg": b"", "a.txt": b"sea; sky"})
    members = {
        "b.jpg": b"",
        "b.txt": b"Paris, France",
        "c.jpg": b"",
        "c.json": b'{"tags": ["a;b"]}',
    }
    write_tar(tmp_path / "1.tar", members)
    assert tags() == [["sea", "sky"], ["Paris, France"], ["a;b"]]
    monkeypatch.delattr(shards, "read_members")
    assert tags(tag_separator=",") == [["sea; sky"], ["Paris", "France"], ["a;b"]]


@pytest.mark.parametrize(
    ("member", "data", "message"),
    [
        ("a.txt", b"a photo of the sea", "--tag-separator"),
        ("a.txt", b"caf\xe9", "a.txt, line 1, is not UTF-8"),
        ("a.txt", b'["cut", "sho', "a.jpg, cannot be read"),
        ("a.json", b"{", "a.jpg, cannot be read"),
    ],
)
def test_doubtful_tags_in_a_shard_stop_only_what_uses_tags(tmp_path, member, data, message):
    write_tar(shard := tmp_path / "0.tar", {"a.jpg": b"", member: data})
    assert list_in(tmp_path / "work", shard, "unused").rows == 1
    with pytest.raises(distlda.DistldaError, match=message):
        list_in(tmp_path / "work", shard, "stored")
