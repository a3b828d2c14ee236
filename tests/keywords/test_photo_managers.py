"""Keywords as other programs write and read them."""

import io
import shutil
import sqlite3
import struct
import subprocess
from contextlib import closing

import pytest
from PIL import Image

from distlda.keywords import hierarchy
from distlda.keywords.embedded import embedded_keywords
from distlda.keywords.xmp import image_tags, read_keywords
from tests.support.sidecars import contents, exiftool, make, needs_exiftool, xmp

XMP_SEGMENT = b"http://ns.adobe.com/xap/1.0/\0"


def jpeg(*segments):
    Image.new("RGB", (16, 16)).save(stream := io.BytesIO(), "JPEG")
    marked = (struct.pack(">HH", 0xFFE0 + n, len(data) + 2) + data for n, data in segments)
    return b"\xff\xd8" + b"".join(marked) + stream.getvalue()[2:]


def iptc(*keywords):
    data = b"".join(struct.pack(">BBBH", 0x1C, 2, 25, len(word)) + word for word in keywords)
    return 13, b"Photoshop 3.0\x008BIM\x04\x04\0\0" + struct.pack(">I", len(data)) + data


def extended(packet):
    head = b"http://ns.adobe.com/xmp/extension/\0" + b"0" * 32
    return [(1, head + struct.pack(">II", len(packet), at) + packet[at:][:400]) for at in (400, 0)]


def run_exiftool(path, *words):
    subprocess.run(["exiftool", "-q", "-overwrite_original", *words, path], check=True)


def keywords(path):
    return read_keywords(path.read_bytes())


def test_a_child_implies_its_parents():
    tags = ["Animals|Cats|Jaguar", "animals", "Cars|Jaguar"]
    assert hierarchy.most_specific(tags) == [tags[0], tags[2]]
    assert hierarchy.with_parents(tags[:1]) == ["Animals", "Animals|Cats", tags[0]]
    assert [hierarchy.is_under(tag, "ANIMALS") for tag in tags] == [True, True, False]
    assert not hierarchy.is_under("Animals|Catsharks", "Animals|Cats")


def test_three_fields_are_one_list_of_paths():
    packet = xmp(
        ["Jaguar", "Animals", "sea", "AC/DC", "darktable", "format", "jpg"],
        ["Animals|Jaguar", "Cars|Jaguar", "darktable|format|jpg", "Bands|A/B"],
        ["Animals/Jaguar", "People/Ann", "AC/DC", "Bands/A/B"],
    )
    expected = ["AC/DC", "Animals|Jaguar", "Bands|A/B", "Cars|Jaguar", "People|Ann", "sea"]
    assert sorted(read_keywords(packet).tags) == expected


@pytest.mark.parametrize(
    "segments",
    [
        [iptc("café".encode("cp1252"), b"boat")],
        [iptc("café".encode()), (1, XMP_SEGMENT + xmp(["boat"]))],
        [(1, XMP_SEGMENT + packet) for packet in (xmp(["boat"]), xmp(["café"]), xmp())],
        [(1, XMP_SEGMENT + xmp(["boat", "café"]).decode().encode("utf-16-be"))],
        [(1, XMP_SEGMENT + xmp(["boat", "café"]).decode().encode("utf-32-le"))],
        [(1, XMP_SEGMENT + xmp()), *extended(xmp(["boat", "café"]))],
        [(1, b"Exif\0\0broken"), (1, XMP_SEGMENT + xmp(["boat", "café"]))],
        [(1, XMP_SEGMENT + bytes(99)), (1, XMP_SEGMENT + xmp(["boat", "café"]) + b"\0df:RDF>")],
    ],
    ids=["IPTC", "IPTC and XMP", "segments", "UTF-16", "UTF-32", "extended", "bad EXIF", "padding"],
)
def test_keywords_inside_a_jpeg_are_read_and_carried_over(library, segments):
    photos = make(library.photos, {"a.jpg": jpeg(*segments)})
    assert sorted(embedded_keywords(f"{photos}/a.jpg").tags) == ["boat", "café"]
    library.export({"a.jpg": ["sea"]})
    assert sorted(keywords(photos / "a.jpg.xmp").tags) == ["boat", "café", "sea"]


def test_broken_xmp_inside_an_image_is_not_taken_for_no_keywords(tmp_path):
    make(tmp_path, {"a.jpg": jpeg((1, XMP_SEGMENT + xmp(["boat"])[:300]))})
    with pytest.raises(ValueError, match="the XMP inside it is broken"):
        embedded_keywords(f"{tmp_path}/a.jpg")


def test_a_sidecar_with_keywords_is_the_later_word():
    embedded = read_keywords(xmp(["boat", "harbuor"]))
    assert image_tags(embedded, [read_keywords(xmp(["harbour"]))]) == ["harbour"]
    assert image_tags(embedded, [read_keywords(xmp())]) == ["boat", "harbuor"]


@needs_exiftool
@pytest.mark.parametrize("suffix", ["jpg", "tif"])
def test_a_new_sidecar_starts_with_the_photos_metadata(library, suffix):
    photo = make(library.photos, {f"a.{suffix}": ""}) / f"a.{suffix}"
    Image.new("RGB", (16, 16)).save(photo)
    run_exiftool(
        photo,
        *("-XMP:Rating=4", "-XMP:Title=Quay", "-HierarchicalSubject=Places|Rome"),
        *("-IPTC:Keywords=café", "-IPTC:Caption-Abstract=At dusk", "-IPTC:ObjectName=older"),
        *("-IPTC:DateCreated=2019:01:31", "-XPKeywords=boat;naïve", "-EXIF:Copyright=© Me"),
    )
    library.export({photo.name: ["Animals|Cats|Jaguar", "Animals", "Places"]})
    found = exiftool(f"{photo}.xmp")
    own = ["café", "boat", "naïve"]
    expected = {"Rating": 4, "Title": "Quay", "Description": "At dusk", "Rights": "© Me"} | {
        "DateCreated": "2019:01:31",
        "Subject": [*own, "Animals", "Cats", "Jaguar"],
        "HierarchicalSubject": ["Places|Rome", *own, "Animals|Cats|Jaguar"],
        "TagsList": ["Places/Rome", *own, "Animals/Cats/Jaguar"],
        "Validate": "OK",
    }
    assert {key: found.get(key) for key in expected} == expected


def test_a_sidecar_without_keywords_does_not_come_to_hide_the_photos(library):
    photos = make(library.photos, {"a.jpg": jpeg(iptc(b"boat")), "a.xmp": xmp()})
    library.export({"a.jpg": ["sea"]})
    assert keywords(photos / "a.xmp")[:2] == (["boat", "sea"], ["sea"])


@pytest.mark.parametrize(
    ("others", "kind", "name", "tags"),
    [
        (["a.AAE"], "xmp", "a.xmp", ["boat", "sea"]),
        (["a.MOV"], "xmp", "a.jpg.xmp", ["boat", "sea"]),
        (["a.nef"], "xmp", "a.jpg.xmp", ["boat", "sea"]),
        (["a.png"], "xmp", "a.jpg.xmp", ["sea"]),
        (["a.npz", "a.caption"], "txt", "a.txt", None),
    ],
)
def test_files_that_share_an_images_name(library, others, kind, name, tags):
    own = {"a.xmp": xmp(["boat"]), "a.txt": "boat, smile, ;)\n"}
    before = contents(make(library.photos, dict.fromkeys(("a.jpg", *others), "") | own))
    library.export({"a.jpg": ["sea"]}, format=kind)
    after = contents(library.photos)
    assert [n for n in after if after[n] != before.get(n) and n[0] != "."] == [name]
    if kind == "xmp":
        assert read_keywords(after[name]).tags == tags
    else:
        assert after[name] == b"boat, smile, ;), sea\n"


def test_tags_move_when_the_form_of_name_changes(library):
    make(library.photos, {"a.jpg": ""})
    library.export({"a.jpg": ["sea"]})
    library.export(naming="stem")
    assert [path.name for path in library.photos.glob("*.xmp")] == ["a.xmp"]


def test_tags_leave_a_short_name_that_has_become_ambiguous(library):
    make(library.photos, {"a.jpg": ""})
    library.export({"a.jpg": ["sea"]}, format="txt")
    make(library.photos, {"a.png": ""})
    library.export(format="txt")
    assert [path.name for path in library.photos.glob("*.txt")] == ["a.jpg.txt"]


@needs_exiftool
def test_a_list_that_stands_apart_from_its_property(library):
    bag = b"<rdf:Bag><rdf:li>boat</rdf:li></rdf:Bag>"
    packet = xmp(["boat"]).replace(b">" + bag, b' rdf:nodeID="n">')
    packet = packet.replace(b"<!-- a note -->", bag.replace(b">", b' rdf:nodeID="n">', 1))
    photos = make(library.photos, {"a.jpg": "", "a.xmp": packet})
    assert read_keywords(packet).tags == ["boat"]
    library.export({"a.jpg": ["sea"]})
    assert exiftool(photos / "a.xmp")["Subject"] == ["boat", "sea"]


@pytest.mark.parametrize(
    ("kind", "deleted"),
    [
        ("xmp", ["<rdf:li>Cat</rdf:li>"]),
        ("xmp", ["<rdf:li>Pets/Cat</rdf:li>"]),
        ("xmp", [f"<rdf:li>{value}</rdf:li>" for value in ("Cat", "Pets|Cat", "Pets/Cat")]),
        ("txt", ["Pets Cat, "]),
    ],
)
def test_a_tag_that_a_person_deleted_does_not_come_back(library, kind, deleted):
    sidecar = make(library.photos, {"a.jpg": ""}) / f"a.{kind}"
    options = {"format": kind, "naming": "stem"}
    library.export({"a.jpg": ["Pets|Cat", "sea"]}, **options)
    for text in deleted:
        assert text in sidecar.read_text()
        sidecar.write_text(sidecar.read_text().replace(text, ""))
    for tags in (["Pets|Cat", "sea"], ["sea"], [], ["sun", "Pets|Cat"]):
        library.export({"a.jpg": tags}, **options)
        kept = [tag for tag in tags if tag != "Pets|Cat"]
        if kind == "xmp":
            assert keywords(sidecar)[:4] == (kept, kept, "", ["Pets|Cat"])
        else:
            assert (sidecar.read_text().split() if kept else []) == kept
    library.undo()
    assert list(contents(library.photos)) == ["a.jpg"]


def test_a_keyword_that_a_person_corrected_does_not_live_on_in_distldas_copies(library):
    sidecar = make(library.photos, {"a.jpg": "", "a.xmp": xmp(["harbuor"])}) / "a.xmp"
    library.export({"a.jpg": ["sea"]})
    sidecar.write_text(sidecar.read_text().replace("harbuor", "harbour", 1))
    assert keywords(sidecar).tags == ["harbour", "sea"]
    library.export()
    assert "harbuor" not in sidecar.read_text()


def test_the_record_is_known_after_exiv2_has_respelt_its_namespace(library):
    sidecar = make(library.photos, {"a.jpg": ""}) / "a.jpg.xmp"
    library.export({"a.jpg": ["sea"]})
    sidecar.write_text(sidecar.read_text().replace('xmp:1:"', 'xmp:1:/"'))
    assert "xmp:1:/" in sidecar.read_text()
    assert keywords(sidecar).added == ["sea"]


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("darktable-cli"), reason="needs darktable")
def test_darktable_sees_the_persons_keywords_and_distldas(library, tmp_path):
    photos = make(library.photos, {"a.jpg": jpeg(), "a.jpg.xmp": xmp(["mine"], [], ["People/Ann"])})
    library.export({"a.jpg": ["Animals|Cats|Jaguar", "sea"]})
    line = ["darktable-cli", photos / "a.jpg", tmp_path / "developed.jpg", "--core"]
    line += ["--configdir", tmp_path, "--cachedir", tmp_path, "--library", tmp_path / "library.db"]
    line += ["--disable-opencl", "--conf", "write_sidecar_files=on import"]
    subprocess.run(line, check=True, capture_output=True)
    with closing(sqlite3.connect(tmp_path / "data.db")) as database:
        seen = {name for (name,) in database.execute("select name from tags")}
    expected = {"mine", "People|Ann", "Animals|Cats|Jaguar", "sea"}
    assert {name for name in seen if not name.startswith("darktable|")} == expected

    assert "darktable:" in (sidecar := photos / "a.jpg.xmp").read_text()
    assert keywords(sidecar).added == ["Animals|Cats|Jaguar", "sea"]
    assert library.export()["unchanged"] == 1
    library.undo()
    assert sorted(keywords(sidecar).tags) == ["People|Ann", "mine"]
    assert "darktable:" in sidecar.read_text()
    assert "distlda:added" not in sidecar.read_text()
