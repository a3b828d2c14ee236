"""Tags that come with a folder, or with a detection data set."""

import json
import subprocess

import pytest
from PIL import Image

import distlda
from distlda import DistldaError
from tests.support.listings import list_once
from tests.support.sidecars import needs_exiftool, xmp


def make(folder, contents):
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())


def tags(source, **options):
    return {row["image"]: sorted(row["tags"]) for row in list_once(source, **options)[0]}


def test_sidecars_under_either_name(tmp_path, caplog):
    images = dict.fromkeys(("a.jpg", "a.png", "b.JPG", "c.jpg", "c.nef", "d.jpg", "e.jpg"), b"")
    make(
        tmp_path,
        images | {"a.jpg.xmp": xmp(["one"]), "a.xmp": xmp(["whose"]), "b.XMP": xmp(["a &amp; b"])},
    )
    make(
        tmp_path,
        {"c.xmp": xmp(["pair"]), "d.txt": "\ufeffblue sky, sea\r\n", "e.jpg.txt": "sun\nred sky\n"},
    )
    assert tags(tmp_path) == {
        "a.jpg": ["one"],
        "a.png": [],
        "b.JPG": ["a & b"],
        "c.jpg": ["pair"],
        "c.nef": ["pair"],
        "d.jpg": ["blue sky", "sea"],
        "e.jpg": ["red sky", "sun"],
    }
    assert "a.xmp is not used: it may belong to a.jpg or a.png" in caplog.text
    assert tags(tmp_path, exclude="a.png")["a.jpg"] == ["one"]


def test_a_hierarchy_gives_its_last_level(tmp_path):
    packet = xmp(
        ["Paris", "AC/DC", "darktable", "format", "jpg"],
        ["Places|France|Paris", "darktable|format|jpg", "Pets|Cat"],
        ["People/Ann", "AC/DC"],
    )
    make(tmp_path, {"a.jpg": b"", "a.jpg.xmp": packet})
    assert tags(tmp_path) == {"a.jpg": ["AC/DC", "Ann", "Cat", "Paris"]}


@needs_exiftool
@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp", "gif", "avif"])
def test_keywords_that_exiftool_embedded(tmp_path, suffix):
    Image.new("RGB", (16, 16)).save(tmp_path / f"a.{suffix}")
    words = [
        "-Subject=café",
        "-Subject=007",
        "-HierarchicalSubject=Pets|Cat",
        "-overwrite_original",
    ]
    subprocess.run(["exiftool", "-q", *words, tmp_path / f"a.{suffix}"], check=True)
    assert tags(tmp_path) == {f"a.{suffix}": ["007", "Cat", "café"]}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"a.txt": "sky sea", "b.txt": "sea"}, "--tag-separator space"),
        ({"a.txt": "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.1 0.1"}, "YOLO"),
        ({"a.txt": b"caf\xe9"}, r"a\.txt, line 1, is not UTF-8"),
        ({"a.xmp": xmp(["sky"])[:200]}, r"a\.xmp cannot be read"),
        ({"a.xmp": '<!DOCTYPE a [<!ENTITY b "c">]><a/>'}, "no DOCTYPE"),
    ],
)
def test_a_doubtful_sidecar_is_named(tmp_path, contents, message):
    make(tmp_path, {"a.jpg": b"", "b.jpg": b""} | contents)
    with pytest.raises(DistldaError, match=message):
        tags(tmp_path)
    assert tags(tmp_path, tags_from="none") == {"a.jpg": [], "b.jpg": []}


def test_a_folder_for_each_tag(tmp_path):
    make(
        tmp_path,
        dict.fromkeys(
            ("t/dog/a.jpg", "t/blue sky/a.jpg", "y/2019/a.jpg", "y/2020 Rome/a.jpg"), b""
        ),
    )
    assert tags(tmp_path / "t") == {"blue sky/a.jpg": ["blue sky"], "dog/a.jpg": ["dog"]}
    assert not any(tags(tmp_path / "y").values())
    assert tags(tmp_path, tags_from="folders")["y/2019/a.jpg"] == ["2019", "y"]
    make(tmp_path, {f"t/dog/{i}.jpg": b"" for i in range(20)})
    Image.new("RGB", (8, 8)).save(tmp_path / "t/dog/stock.jpg", xmp=xmp(["stock"]))
    with pytest.raises(DistldaError, match="--tags-from keywords or --tags-from folders"):
        tags(tmp_path / "t")


def test_pascal_voc(tmp_path):
    person = "<object><name>person</name><part><name>head</name></part></object>"
    note = f"<annotation><filename>old.jpg</filename>{person * 2}"
    note += "<object><name>dog</name></object></annotation>"
    make(tmp_path, dict.fromkeys(("JPEGImages/1.jpg", "SegmentationClass/1.png", "own/2.jpg"), b""))
    make(tmp_path, {"Annotations/1.xml": note, "own/2.xml": note, "own/other.xml": "<other/>"})
    both = ["dog", "person"]
    assert tags(tmp_path) == {
        "JPEGImages/1.jpg": both,
        "SegmentationClass/1.png": [],
        "own/2.jpg": both,
    }


def test_coco(tmp_path):
    coco = {
        "images": [{"id": 7, "file_name": "a.jpg"}, {"id": 8, "file_name": "b.jpg"}],
        "annotations": [
            {"image_id": i, "category_id": c} for i, c in ((7, 1), (7, 1), (7, 90), (9, 1))
        ],
        "categories": [{"id": 1, "name": "hot dog"}, {"id": 90, "name": "cat"}],
    }
    source = tmp_path / "annotations/instances_val2017.json"
    make(tmp_path, {source: json.dumps(coco), "val2017/a.jpg": b"", "other.json": "[]"})
    assert tags(source) == {"a.jpg": ["cat", "hot dog"], "b.jpg": []}
    assert list_once(source)[0][0]["url"] == str(tmp_path / "val2017/a.jpg")
    with pytest.raises(DistldaError, match="is not COCO JSON"):
        tags(tmp_path / "other.json")


def test_patterns(tmp_path):
    make(tmp_path, dict.fromkeys(("a.JPG", "a.png", "x/thumbs/b.jpg", "x/thumbs2/c.jpg"), b""))
    assert list(tags(tmp_path, include="**/*.jpg", exclude="thumbs")) == [
        "a.JPG",
        "x/thumbs2/c.jpg",
    ]
    assert list(tags(tmp_path, include=["x/*", "*.png"], exclude="*/c.*")) == [
        "a.png",
        "x/thumbs/b.jpg",
    ]


def test_a_tagged_library_trains_and_its_keywords_are_read_once(
    collection, weights, tmp_path, monkeypatch
):
    library = tmp_path / "Pictures [2026] #1 100%*"
    library.mkdir()
    for line in (collection / "train.csv").read_text().splitlines()[1:]:
        image, cell = line.split(",")
        packet = xmp(lightroom=[f"Things|{tag}" for tag in cell.split(";")])
        Image.open(collection / image).save(library / f"é {image[-7:-4]}.jpg", xmp=packet)
    assert distlda.train(library, tmp_path / "model", weights=weights, method="ridge")["tags"] == 9
    assert distlda.evaluate(tmp_path / "model", collection / "test.csv")["map"] > 0.75

    monkeypatch.delattr("distlda.keywords.notes.read_note")
    distlda.annotate(tmp_path / "model", library, tmp_path / "out", store=tmp_path / "model.store")
    assert distlda.info(tmp_path / "model.store")["tagged"] == 200
    assert distlda.train(library, tmp_path / "model", method="ridge")["reused"] == 200
