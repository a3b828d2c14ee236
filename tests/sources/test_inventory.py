"""S3 Inventory reports, written here as AWS documents them."""

import csv
import gzip
import io
import json
from urllib.parse import quote_plus

import pyarrow as pa
import pyarrow.orc
import pyarrow.parquet as pq
import pytest

from distlda import DistldaError
from distlda.sources import inventory
from distlda.sources.kinds import check_source, names_start_at
from tests.support.listings import list_in, list_once, make, rows_of

FIELDS = {
    "Bucket": "bucket",
    "Key": "key",
    "VersionId": "version_id",
    "IsLatest": "is_latest",
    "IsDeleteMarker": "is_delete_marker",
    "Size": "size",
    "ETag": "e_tag",
}
KEYS = ["007.jpg", "a b/c+d 100%.JPG", 'caf\u00e9/"x",y.png', "null.jpg"]


def data_file(rows, kind, fields):
    stream = io.BytesIO()
    table = pa.table(dict(zip(FIELDS.values(), zip(*rows, strict=True), strict=True)))
    table = table.select([FIELDS[field] for field in fields])
    if kind != "CSV":
        (pq.write_table if kind == "Parquet" else pyarrow.orc.write_table)(table, stream)
        return stream.getvalue()
    text = io.StringIO()
    for row in table.to_pylist():
        row["key"] = quote_plus(row["key"])
        cells = [str(cell).lower() if isinstance(cell, bool) else cell for cell in row.values()]
        csv.writer(text, quoting=csv.QUOTE_ALL).writerow(cells)
    return gzip.compress(text.getvalue().encode())


def write_report(folder, rows, kind="CSV", day="2027-01-01", fields=FIELDS):
    names = [f"data/{day}-{number}" for number in range(2)]
    make(folder, {name: data_file(rows[at::2], kind, fields) for at, name in enumerate(names)})
    manifest = {
        "sourceBucket": rows[0][0],
        "destinationBucket": "arn:aws:s3:::reports",
        "fileFormat": kind,
        "fileSchema": ", ".join(fields) if kind == "CSV" else "message s3.inventory { ... }",
        "files": [{"key": f"prefix/{name}", "size": 1, "MD5checksum": "0"} for name in names],
    }
    make(folder, {f"{day}T01-00Z/manifest.json": json.dumps(manifest)})
    return folder / f"{day}T01-00Z/manifest.json"


def current(*keys):
    return [("photos", key, "v", True, False, 5, "e") for key in keys]


@pytest.mark.parametrize("kind", ["CSV", "Parquet", "ORC"])
def test_only_the_latest_versions_of_images_are_listed(tmp_path, kind):
    rows = [
        ("photos", KEYS[0], "old", False, False, 9, "old"),
        ("photos", "deleted.jpg", "new", True, True, None, None),
        ("photos", "deleted.jpg", "old", False, False, 9, "old"),
        *current(*reversed(KEYS), "a.pdf", "folder.jpg/", ".hidden/a.jpg", "#recycle/a.jpg"),
    ]
    found, passed_over = list_once(write_report(tmp_path, rows, kind))
    assert [(row["image"], row["url"], row["version"]) for row in found] == [
        (key, f"s3://photos/{key}", '5:"e"') for key in KEYS
    ]
    assert passed_over == {".pdf": 1}


def test_a_report_shares_its_keys_with_a_direct_listing(s3, bucket, tmp_path):
    rows = []
    for key in KEYS:
        s3.pipe_file(f"{bucket}/{key}", key.encode())
        info = s3.info(f"{bucket}/{key}")
        rows.append((bucket[5:], key, "v", True, False, info["size"], info["ETag"].strip('"')))
    direct = list_in(tmp_path / "direct", bucket)
    write_report(tmp_path / "reports", rows)
    s3.put(str(tmp_path / "reports"), f"{bucket}/.reports", recursive=True)
    listing = list_in(tmp_path / "work", f"{bucket}/.reports/2027-01-01T01-00Z/manifest.json")
    assert rows_of(listing) == rows_of(direct)
    assert listing.parts[0].digest == direct.parts[0].digest


def test_an_inventorys_folder_stands_for_its_latest_report(tmp_path, monkeypatch):
    first = write_report(tmp_path / "in", current("a.jpg", "b.jpg"), "Parquet")
    write_report(tmp_path / "in", current("b.jpg", "c.jpg"), "Parquet", day="2027-01-02")
    assert [row["image"] for row in list_once(first.parent)[0]] == ["a.jpg", "b.jpg"]
    for source in (first, first.parent, tmp_path / "in"):
        check_source(str(source))
        assert names_start_at(str(source)) == "s3://photos"
    listing = list_in(tmp_path / "work", tmp_path / "in")
    assert [row["image"] for row in rows_of(listing)] == ["b.jpg", "c.jpg"]
    monkeypatch.setitem(inventory._READERS, "parquet", None)
    assert list_in(tmp_path / "work", tmp_path / "in") == listing
    assert list_in(tmp_path / "work", tmp_path / "in", exclude="b.jpg").passed_over == {
        "excluded": 1
    }


@pytest.mark.parametrize("kind", ["CSV", "Parquet", "ORC"])
def test_a_report_that_is_not_whole_is_refused(tmp_path, kind):
    manifest = write_report(tmp_path, current(*KEYS), kind, fields=["Bucket", "Key", "Size"])
    with pytest.raises(DistldaError, match="lacks the fields Size and ETag"):
        list_once(manifest)
    write_report(tmp_path, current(*KEYS), kind)
    data = tmp_path / "data/2027-01-01-1"
    data.write_bytes(data.read_bytes()[:-20])
    with pytest.raises(DistldaError, match="2027-01-01-1 is not a whole file"):
        list_once(manifest)
    data.unlink()
    with pytest.raises(DistldaError, match="2027-01-01-1, which is not there"):
        list_once(manifest)
