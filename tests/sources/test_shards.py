"""WebDataset shards, and the three layouts that img2dataset writes."""

import csv
import io
import json
import tarfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distlda
from distlda.sources import shards
from tests.support.commands import assert_same_tags, read_result


@pytest.fixture
def samples(collection):
    with open(collection / "train.csv") as stream:
        rows = list(csv.DictReader(stream))[:30]
    return [
        (f"{i:09d}", (collection / row["image"]).read_bytes(), row["tags"])
        for i, row in enumerate(rows)
    ]


def write_tar(path, members):
    with tarfile.open(path, "w") as tar:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))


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


def test_only_a_changed_shard_is_read_again(weights, samples, tmp_path, monkeypatch):
    write_shards(tmp_path / "shards", samples, "txt")
    distlda.ingest(tmp_path / "shards", tmp_path / "store", weights=weights)
    write_tar(
        tmp_path / "shards/00001.tar",
        {"../../a.png": samples[0][1], "b.png": b"", "c.png": samples[1][1]},
    )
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
