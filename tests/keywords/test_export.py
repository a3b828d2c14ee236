import io
import shutil
import tarfile
from xml.etree import ElementTree

import pytest
from PIL import Image

import distlda
from distlda.errors import TooManyFailuresError
from distlda.keywords.xmp import read_keywords
from tests.sources.test_folders import tags as persons_tags
from tests.support.commands import distlda as command
from tests.support.commands import read_result
from tests.support.sidecars import contents, exiftool, needs_exiftool, xmp


@pytest.fixture
def folder(tmp_path, collection):
    (tmp_path / "photos").mkdir()
    for number, name in enumerate(("a.png", "a.jpg", "b [1]#%.png", "c.png")):
        shutil.copy(collection / f"images/test-00{number}.png", tmp_path / "photos" / name)
    return tmp_path / "photos"


def annotate(model, source, out, **options):
    distlda.annotate(model, source, out, **{"top_k": 2} | options)
    given = {}
    for image, _, tag, _ in read_result(out):
        given.setdefault(image, []).append(tag)
    return given


@needs_exiftool
def test_exiftool_reads_the_tags_and_all_that_was_there(model, folder, tmp_path):
    given = annotate(model, folder, tmp_path / "tags.csv")
    (folder / "c.xmp").write_bytes(xmp(["mine", given["c.png"][0].upper()], ["Pets|Cat"]))
    before = exiftool(folder / "c.xmp")
    command("export", tmp_path / "tags.csv")
    fields = ("Subject", "HierarchicalSubject", "TagsList", "Added")
    for name in ("a.png", "a.jpg", "b [1]#%.png"):
        found = exiftool(folder / f"{name}.xmp")
        del found["Wrote"], found["Result"]
        assert found == dict.fromkeys(fields, given[name]) | {"Validate": "OK"}
    added, found = given["c.png"][1:], exiftool(folder / "c.xmp")
    del found["Wrote"], found["Copied"], found["Result"]
    assert found == before | {
        "Subject": before["Subject"] + added,
        "HierarchicalSubject": ["Pets|Cat", *added],
        "TagsList": ["Pets/Cat", *before["Subject"], *added],
        "Added": added,
    }
    assert b"<!-- a note -->" in (folder / "c.xmp").read_bytes()
    assert "a\nb" in ElementTree.parse(folder / "c.xmp").find(".//{*}Description").attrib.values()


@pytest.mark.parametrize(
    ("kind", "own"), [("xmp", xmp(["mine"])), ("txt", b"mine;blue sky\r\n"), ("txt", b"")]
)
def test_a_dry_run_a_repeat_and_an_undo_leave_every_byte(model, folder, tmp_path, kind, own):
    (folder / f"c.{kind}").write_bytes(own)
    (folder / f"c.{kind}").chmod(0o640)
    before, persons, out = contents(folder), persons_tags(folder), tmp_path / "out"
    given = annotate(model, folder, out)
    planned = distlda.export(out, format=kind, naming="stem", dry_run=True)
    assert (planned["created"], planned["updated"], contents(folder)) == (3, 1, before)

    distlda.export(out, format=kind, naming="stem")
    written = {path.name for path in folder.glob(f"*.{kind}")}
    assert written == {f"{stem}.{kind}" for stem in ("a.png", "a.jpg", "b [1]#%", "c")}
    assert all(tag in (folder / f"c.{kind}").read_text() for tag in given["c.png"])
    for name in (f"c.{kind}", ".distlda-export.json"):
        assert (folder / name).stat().st_mode & 0o777 == 0o640
    assert persons_tags(folder) == persons
    assert distlda.export(out, format=kind)["unchanged"] == 4

    annotate(model, folder, out, top_k=1)
    assert distlda.export(out, format=kind)["updated"] == 4
    assert given["c.png"][1] not in (folder / f"c.{kind}").read_text()
    distlda.export(out, undo=True)
    assert contents(folder) == before


@pytest.mark.parametrize(
    ("kind", "edit"),
    [
        ("xmp", lambda text: text.replace("<rdf:li>", "<rdf:li>later</rdf:li><rdf:li>", 1)),
        ("txt", lambda text: f"{text.strip()}, later\n"),
    ],
)
def test_what_a_person_adds_later_is_theirs_and_survives_an_undo(
    model, folder, tmp_path, kind, edit
):
    given = annotate(model, folder, tmp_path / "out")
    distlda.export(tmp_path / "out", format=kind, naming="full")
    sidecar = folder / f"c.png.{kind}"
    sidecar.write_text(edit(sidecar.read_text()))
    assert persons_tags(folder)["c.png"] == ["later"]
    distlda.export(tmp_path / "out", undo=True)
    assert persons_tags(folder)["c.png"] == ["later"]
    assert not any(tag in sidecar.read_text() for tag in given["c.png"])


def test_a_new_sidecar_does_not_hide_embedded_keywords(model, folder, tmp_path):
    Image.new("RGB", (32, 32)).save(folder / "d.jpg", xmp=xmp(["mine"]))
    given = annotate(model, folder, tmp_path / "out")
    distlda.export(tmp_path / "out")
    assert read_keywords((folder / "d.jpg.xmp").read_bytes())[:2] == (
        ["mine", *given["d.jpg"]],
        given["d.jpg"],
    )


def test_a_broken_or_linked_sidecar_is_left_alone(model, folder, tmp_path):
    (tmp_path / "elsewhere").write_bytes(xmp())
    (folder / "a.png.xmp").symlink_to(tmp_path / "elsewhere")
    (folder / "c.xmp").write_text("<broken")
    annotate(model, folder, tmp_path / "out")
    summary, error = command("export", tmp_path / "out", "--json", status=1)
    assert (summary["created"], summary["failed"]) == (2, 2)
    assert "c.xmp, which is left as it is" in error
    assert ((folder / "c.xmp").read_text(), (tmp_path / "elsewhere").read_bytes()) == (
        "<broken",
        xmp(),
    )


def test_nothing_is_written_outside_the_named_place(model, folder, tmp_path):
    (inner := tmp_path / "inner").mkdir()
    (inner / "link").symlink_to(folder)
    (inner / "m.csv").write_text(f"image\n../photos/a.png\n{folder}/a.jpg\nlink/c.png\n")
    with tarfile.open(inner / "0.tar", "w") as tar:
        for name in ("../../../photos/x.png", "y.png"):
            member = tarfile.TarInfo(name)
            member.size = len(data := (folder / "c.png").read_bytes())
            tar.addfile(member, io.BytesIO(data))
    before = contents(folder)
    for source, options, failed in (
        ("m.csv", {}, 3),
        ("0.tar", {}, 2),
        ("0.tar", {"to": inner / "to"}, 1),
    ):
        annotate(model, inner / source, tmp_path / "out")
        with pytest.raises(TooManyFailuresError) as caught:
            distlda.export(tmp_path / "out", **options)
        assert (caught.value.summary["failed"], contents(folder)) == (failed, before)
    assert [path.name for path in tmp_path.rglob("*.xmp")] == ["y.png.xmp"]
    annotate(model, inner / "m.csv", tmp_path / "other")
    assert distlda.export(tmp_path / "other", root=tmp_path)["created"] == 3


def test_two_places_stay_apart_and_a_moved_result_undoes_both(model, folder, tmp_path):
    annotate(model, folder, tmp_path / "out")
    distlda.export(tmp_path / "out", to=tmp_path / "other")
    assert distlda.export(tmp_path / "out")["removed"] == 0
    assert distlda.export((tmp_path / "out").rename(tmp_path / "moved"), undo=True)["removed"] == 8


def test_on_object_storage(model, folder, tmp_path, s3, bucket):
    s3.pipe({f"{bucket}/p/{name}": (folder / name).read_bytes() for name in ("a.png", "c.png")})
    given = annotate(model, f"{bucket}/p", f"{bucket}/tags.csv")
    distlda.export(f"{bucket}/tags.csv")
    assert read_keywords(s3.cat_file(f"{bucket}/p/c.png.xmp")).tags == given["c.png"]
    s3.pipe(f"{bucket}/p/a.txt", b"mine")
    assert distlda.ingest(f"{bucket}/p", tmp_path / "store", descriptor="colour")["images"] == 2
    assert distlda.open_store(tmp_path / "store")["tags"].values.tolist() == ["mine", ""]
    distlda.export(f"{bucket}/tags.csv", undo=True)
    assert len(s3.ls(f"{bucket}/p")) == 3
