"""Tags that come with a folder, or with a detection data set."""

import json
import os
import random
import subprocess
import time

import pytest
from PIL import Image

import distlda
from distlda import DistldaError
from distlda.keywords import notes
from tests.support.listings import list_in, list_once, make, rows_of
from tests.support.sidecars import needs_exiftool, xmp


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
    make(tmp_path, {"c.psd": b""})
    assert tags(tmp_path)["c.jpg"] == ["pair"]


def test_a_hierarchy_gives_whole_paths(tmp_path):
    packet = xmp(
        ["Paris", "AC/DC", "darktable", "format", "jpg"],
        ["Places|France|Paris", "darktable|format|jpg", "Pets|Cat"],
        ["People/Ann", "AC/DC"],
    )
    make(tmp_path, {"a.jpg": b"", "a.jpg.xmp": packet})
    assert tags(tmp_path) == {"a.jpg": ["AC/DC", "People|Ann", "Pets|Cat", "Places|France|Paris"]}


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
    assert tags(tmp_path) == {f"a.{suffix}": ["007", "Pets|Cat", "café"]}


@pytest.mark.parametrize(
    ("contents", "message"),
    [
        ({"a.txt": "sky sea", "b.txt": "sea"}, "--tag-separator space"),
        ({"a.txt": "0 0.5 0.5 0.2 0.2\n1 0.1 0.1 0.1 0.1"}, "YOLO"),
        ({"a.txt": "2 0.5 0.5 0.2 0.2", "classes.txt": "cat\ndog\n"}, "the class 2"),
        ({"a.txt": "0 0.5 0.5 0.2", "classes.txt": "cat"}, "no class with a box"),
        ({"a.txt": "0 .5 .5 .2 .2", "classes.txt": "a", "obj.names": "b"}, "differently"),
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
        packet = xmp(cell.split(";"))
        Image.open(collection / image).save(library / f"é {image[-7:-4]}.jpg", xmp=packet)
    assert distlda.train(library, tmp_path / "model", weights=weights, method="ridge")["tags"] == 9
    assert distlda.evaluate(tmp_path / "model", collection / "test.csv")["map"] > 0.75

    monkeypatch.delattr("distlda.keywords.notes.read_note")
    distlda.annotate(tmp_path / "model", library, tmp_path / "out", store=tmp_path / "model.store")
    assert distlda.info(tmp_path / "model.store")["tagged"] == 200
    assert distlda.train(library, tmp_path / "model", method="ridge")["reused"] == 200


@pytest.mark.usefixtures("small_parts")
@pytest.mark.parametrize("seed", range(2))
def test_every_sidecar_finds_its_image_across_the_cuts(tmp_path, seed):
    chance, contents, expected = random.Random(seed), {}, {}
    stems = {
        chance.choice(["", "a/", "a.b/", "a-b/"]) + "a" + "".join(chance.choices("ab-. z", k=size))
        for size in chance.choices(range(6), k=500)
    }
    for number, stem in enumerate(sorted(stems)):
        images = [f"{stem}.{suffix}" for suffix in chance.choice([["jpg"], ["jpg", "png"]])]
        expected |= {image: [] for image in images}
        in_full, suffix = chance.random() < 0.5, chance.choice(["txt", "xmp"])
        text = f"t{number}" if suffix == "txt" else xmp([f"t{number}"])
        contents[f"{images[-1] if in_full else stem}.{suffix}"] = text
        if in_full or len(images) == 1:
            expected[images[-1]] = [f"t{number}"]
    make(tmp_path, contents | dict.fromkeys(expected, b""))
    assert tags(tmp_path) == expected


@pytest.mark.usefixtures("small_parts")
def test_one_separator_holds_for_a_whole_folder(tmp_path):
    make(tmp_path, {f"{number:02d}.jpg": b"" for number in range(60)})
    make(tmp_path, {f"{number:02d}.txt": "sea; sky" for number in range(59)})
    make(tmp_path, {"59.txt": "Paris, France"})
    assert tags(tmp_path)["59.jpg"] == ["Paris, France"]
    make(tmp_path, {f"{number:02d}.txt": "(sea:1.2)\uff0csky" for number in range(59)})
    make(tmp_path, {"59.txt": "cat, smile, ;)"})
    found = tags(tmp_path)
    assert (found["00.jpg"], found["59.jpg"]) == (["sea", "sky"], [";)", "cat", "smile"])
    make(tmp_path, {"59.txt": "cat; dog"})
    with pytest.raises(DistldaError, match="--tag-separator"):
        list_once(tmp_path, "stored")
    assert len(list_once(tmp_path, "unused")[0]) == 60


def test_an_unreadable_sidecar_costs_only_its_own_image(tmp_path, caplog):
    make(tmp_path, {f"{name}.jpg": b"" for name in "abcd"})
    make(tmp_path, {"a.txt": "boat", "b.txt": b"caf\xe9", "b.xmp": xmp(["sea"]), "c.txt": "sky"})
    assert tags(tmp_path) == {"a.jpg": ["boat"], "b.jpg": [], "c.jpg": ["sky"], "d.jpg": []}
    assert "b.txt, line 1, is not UTF-8" in caplog.text
    make(tmp_path, {"d.txt": '["cut", "sho'})
    assert [row["tags"] for row in list_once(tmp_path, "stored")[0]] == [["boat"], [], ["sky"], []]
    with pytest.raises(DistldaError, match="whose tags cannot be read: 2"):
        tags(tmp_path)


def test_tags_are_read_again_only_when_their_file_changed(tmp_path, monkeypatch):
    def save(word):
        Image.new("RGB", (8, 8)).save(tmp_path / "in/b.jpg", xmp=xmp([word]))
        make(tmp_path, {"in/a.xmp": xmp([word])})
        for name in ("a.xmp", "b.jpg"):  # as `exiftool -P` does
            os.utime(tmp_path / "in" / name, (1, 1))

    make(tmp_path, {"in/a.jpg": b"", "in/c.jpg": b"", "in/c.txt": "sea"})
    save("cat")
    before = rows_of(list_in(tmp_path / "work", tmp_path / "in"))
    time.sleep(0.02)  # The file system's clock moves in steps.
    save("dog")
    read, original = [], notes.read_note
    monkeypatch.setattr(notes, "read_note", lambda f, e: read.append(f.url) or original(f, e))
    assert list_in(tmp_path / "work", tmp_path / "in", "unused").tagged == 0
    after = rows_of(list_in(tmp_path / "work", tmp_path / "in"))
    assert [row["tags"] for row in after] == [["dog"], ["dog"], ["sea"]]
    assert [row["key"] for row in after] == [row["key"] for row in before]
    assert read == [f"{tmp_path}/in/a.xmp", f"{tmp_path}/in/b.jpg"]


@pytest.mark.timeout(20)
def test_a_pipe_is_never_opened(tmp_path):
    make(tmp_path, {"a.jpg": b"", "a.txt": "sea"})
    for name in ("a.xmp", "a.jpg.txt", "a.xml", "b.jpg", "metadata.csv", ".distlda-export.json"):
        os.mkfifo(tmp_path / name)
    rows, _ = list_once(tmp_path)
    assert [(row["tags"], row["version"] == "missing") for row in rows] == [
        (["sea"], False),
        ([], True),
    ]


def test_bins_snapshots_and_previews_are_left_out(tmp_path, caplog):
    caplog.set_level("INFO")
    others = ("#recycle", "#snapshot/1", "@Recycle", "@Recently-Snapshot", "$Recycle.Bin/S-1")
    others += ("cat/@eaDir", "lost+found", "A Previews.lrdata/0", "My.photoslibrary/originals")
    make(tmp_path, {f"{folder}/a.jpg": b"" for folder in (*others, "cat", "recycler")})
    assert tags(tmp_path) == {"cat/a.jpg": ["cat"], "recycler/a.jpg": ["recycler"]}
    assert "Left out as bins, snapshots or previews: #recycle, #snapshot" in caplog.text
    assert list(tags(tmp_path / "My.photoslibrary/originals")) == ["a.jpg"]


def test_an_unreadable_folder_stops_the_listing_unless_it_is_left_out(tmp_path, monkeypatch):
    def listdir(path, real=os.listdir):  # File modes would not stop a test that runs as root.
        if path.endswith(("lost+found", "private")):
            raise PermissionError(13, "Permission denied", path)
        return real(path)

    make(tmp_path, dict.fromkeys(("a.jpg", "lost+found/a.jpg", "private/a.jpg"), b""))
    monkeypatch.setattr(os, "listdir", listdir)
    assert list(tags(tmp_path, exclude="private")) == ["a.jpg"]
    with pytest.raises(DistldaError, match=r"may not read the folder .*private.*--exclude"):
        tags(tmp_path)


@pytest.mark.parametrize(
    ("folders", "are_tags"),
    [
        (["Photos from 2019", "Photos from 2020"], False),
        (["Fotos von 2019", "Hochzeit"], False),
        (["Ảnh từ năm 2019", "Ảnh từ năm 2020"], False),
        (["2019年の写真", "旅行"], False),
        (["01 January", "02 February"], False),
        (["Audi A5 Coupe 2012", "BMW X5 SUV 2007"], True),
        (["n01440764", "n02019213"], True),
        (["class 0", "class 1"], True),
    ],
)
def test_folders_that_are_named_for_a_time_are_no_tags(tmp_path, folders, are_tags):
    make(tmp_path, {f"{folder}/a.jpg": b"" for folder in folders})
    assert any(tags(tmp_path).values()) == are_tags


@pytest.mark.parametrize(
    "metadata",
    [
        {"metadata.jsonl": '{"file_name": "day/a.jpg", "tags": ["cat", "sea"]}\n'},
        {"metadata.csv": "\ufefffile_name,label\r\nday\\a.jpg,cat;sea\r\n"},
        {"day/metadata.csv": "image,tags\n./a.jpg,cat\na.jpg,sea\n"},
    ],
)
def test_a_metadata_file_wins_over_the_folders(tmp_path, metadata):
    make(tmp_path, {"day/a.jpg": b"", "night/b.jpg": b""} | metadata)
    assert tags(tmp_path) == {"day/a.jpg": ["cat", "sea"], "night/b.jpg": []}
    assert list_once(tmp_path)[1] == {}
    assert tags(tmp_path, tags_from="folders")["day/a.jpg"] == ["day"]


@pytest.mark.parametrize("text", ["file_name,text\nday/a.jpg,A cat sits.\n", "id,age\na,3\n"])
def test_a_metadata_file_with_no_tags_leaves_the_folders_in_doubt(tmp_path, text):
    make(tmp_path, {"day/a.jpg": b"", "night/b.jpg": b"", "metadata.csv": text})
    with pytest.raises(DistldaError, match=r"metadata\.csv .*--tags-from folders"):
        list_once(tmp_path, "stored")


def test_unclear_tags_in_a_metadata_file_stop_the_listing(tmp_path):
    make(tmp_path, {"a.jpg": b"", "metadata.csv": "file_name,tags\na.jpg,sea sky\nb.jpg,sea"})
    with pytest.raises(DistldaError, match=r"metadata\.csv.*--tag-separator space"):
        list_once(tmp_path, "stored")
    assert tags(tmp_path, tag_separator="space") == {"a.jpg": ["sea", "sky"]}


@pytest.mark.parametrize(
    ("images", "labels", "names"),
    [
        ("in", "in", {"in/classes.txt": "\ufeffcat\r\nno\r\n\r\n"}),
        ("in/obj_train_data", "in/obj_train_data", {"in/obj.names": "cat\nno"}),
        ("in/images/val", "in/labels/val", {"in/coco8.yaml": "names:\n  1: no\n  0: cat"}),
        ("in/images", "in/labels", {"data.yaml": "nc: 2\nnames: [cat, no]", "in/x.yml": "a: ["}),
    ],
)
def test_yolo_labels_are_named_by_their_class_list(tmp_path, images, labels, names):
    make(tmp_path, {f"{images}/{name}.jpg": b"" for name in ("a.rf.1", "b", "c")} | names)
    boxes = {"a.rf.1": "0 0.5 0.5 0.2 0.2", "b": "1 0 0 1 0 1 1\r\n0 .1 .1 1e-2 .1\r\n", "c": ""}
    make(tmp_path, {f"{labels}/{name}.txt": text for name, text in boxes.items()})
    assert list(tags(tmp_path / "in").values()) == [["cat"], ["cat", "no"], []]


def test_the_log_says_how_tags_were_read_and_counts_no_sidecar_as_unused(tmp_path, caplog):
    caplog.set_level("INFO")
    make(tmp_path, dict.fromkeys(("a.jpg", "b.jpg", "c.jpg", "readme.txt"), b""))
    make(tmp_path, {"a.txt": "sea, blue sky", "b.xmp": xmp(["cat"])})
    list_once(tmp_path)
    assert caplog.messages == [
        "Passed over: 1 .txt.",
        "2 of 3 images have tags, from .txt sidecars split at ',' and .xmp sidecars: "
        "'a.jpg' has 'sea', 'blue sky'; 'b.jpg' has 'cat'.",
    ]
