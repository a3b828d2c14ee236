"""Undoing after a library has been rearranged, and what early versions wrote."""

import json
import re
import shutil

import pytest

from distlda.keywords.journal import JOURNAL, digest, pack
from distlda.keywords.xmp import read_keywords
from distlda.storage.result import open_result
from tests.support.sidecars import contents, make, write_result, xmp

TAGS = {"old/a.jpg": ["Pets|Cat", "sea"], "old/b.jpg": ["sea"], "c.jpg": ["sea"]}


@pytest.fixture
def before(library):
    own = {"old/a.xmp": xmp(["mine"]), "old/a.txt": "mine\n"}
    return contents(make(library.photos, dict.fromkeys(TAGS, "") | own))


@pytest.mark.parametrize("kind", ["xmp", "txt"])
@pytest.mark.parametrize("is_exported_again", [False, True])
def test_a_renamed_folder_is_found(library, before, kind, is_exported_again):
    library.export(TAGS, format=kind)
    moved = (library.photos / "old").rename(library.photos / "new")
    if is_exported_again:
        library.export({name.replace("old", "new"): TAGS[name] for name in TAGS}, format=kind)
    assert library.undo(dry_run=True)["removed"] == 2
    assert [library.undo()["failed"] for _ in range(2)] == [0, 0]
    moved.rename(library.photos / "old")
    assert contents(library.photos) == before


def test_a_renamed_folder_is_found_on_object_storage(library, s3, bucket):
    library.photos = f"{bucket}/p"
    s3.pipe({f"{bucket}/p/{name}": b"" for name in TAGS})
    library.export(TAGS)
    for path in s3.find(f"{bucket}/p/old"):
        s3.mv(path, path.replace("/old/", "/far/new/"))
    summary = library.undo()
    assert (summary["removed"], summary["failed"], len(s3.find(bucket))) == (3, 0, 3)


def test_a_renamed_library_is_listed_until_it_is_named(library, before, tmp_path):
    library.export(TAGS)
    moved = library.photos.rename(tmp_path / "moved")
    for _ in range(2):
        assert ["undo again with --root" in text for text in library.undo()["problems"]] == [
            True
        ] * 2
    assert library.undo(root=moved)["failed"] == library.undo()["failed"] == 0
    assert contents(moved) == before


@pytest.mark.parametrize("lost", ["journal", "record", "journal and name"])
def test_either_the_journal_or_the_record_in_a_sidecar_is_enough(library, before, lost):
    library.export(TAGS)
    folder = library.photos / "old"
    for path in folder.glob("*.xmp") if lost == "record" else ():
        path.write_text(re.sub(r"(?s)<distlda:(\w+).*?</distlda:\1>", "", path.read_text()))
    if "journal" in lost:
        (folder / JOURNAL).unlink()
    if "name" in lost:
        folder = folder.rename(library.photos / "new")
    assert library.undo()["failed"] == 0
    assert sorted(contents(folder)) == ["a.jpg", "a.txt", "a.xmp", "b.jpg"]
    assert read_keywords((folder / "a.xmp").read_bytes())[:2] == (["mine"], [])
    assert not re.search("distlda|TagsList|Pets", (folder / "a.xmp").read_text())


def test_a_photo_that_moved_with_its_sidecars(library, before):
    library.export(TAGS)
    library.export(format="txt")
    for path in list(library.photos.glob("old/b.*")):
        path.rename(library.photos / path.name)
    (problem,) = library.undo()["problems"]
    assert re.search(r"old/b\.txt: it is gone.*still has these tags: sea", problem)
    assert not (library.photos / "b.jpg.xmp").exists()


def test_text_sidecars_without_their_journal_are_listed(library, before, tmp_path):
    library.export(TAGS, format="txt")
    journal = shutil.move(library.photos / "old" / JOURNAL, tmp_path / "kept")
    summary = library.undo()
    assert (summary["removed"], summary["failed"]) == (1, 1)
    assert "Restore the journal" in summary["problems"][0]
    shutil.move(journal, library.photos / "old" / JOURNAL)
    assert library.undo()["failed"] == 0
    assert contents(library.photos) == before


def test_another_results_tags_stay_even_without_their_journal(library, before, tmp_path):
    library.export({"old/a.jpg": ["cat"]})
    first, library.out = library.out, tmp_path / "second"
    library.export({"old/a.jpg": [], "old/b.jpg": ["dog"]})
    assert "cat" in (library.photos / "old/a.xmp").read_text()
    (library.photos / "old" / JOURNAL).unlink()
    library.out = first
    assert library.undo()["updated"] == 1
    assert read_keywords((library.photos / "old/b.jpg.xmp").read_bytes()).added == ["dog"]


@pytest.mark.parametrize("is_edited", [False, True])
@pytest.mark.parametrize("is_updated", [False, True])
def test_what_version_0_3_exported(library, is_edited, is_updated):
    record = (
        b'<distlda:added xmlns:distlda="urn:distlda:xmp:1:"><rdf:Bag><rdf:li>cat</rdf:li>'
        b"</rdf:Bag></distlda:added></rdf:Description>"
    )
    original = {"a.xmp": xmp(["mine"]), "a.txt": b"mine\n"}
    written = {"a.xmp": xmp(["mine", "cat"]).replace(b"</rdf:Description>", record)}
    written["a.txt"] = b"mine, cat\n"
    entries = {
        name: {"owner": "x", "added": ["cat"], "original": pack(data)}
        | {"written": [digest(written[name])]}
        for name, data in original.items()
    }
    journal = json.dumps({"format": 1, "sidecars": entries})
    own = "yours" if is_edited else "mine"
    edited = {name: data.replace(b"mine", own.encode()) for name, data in written.items()}
    photos = make(library.photos, {"a.jpg": "", JOURNAL: journal} | edited)
    with open_result(str(write_result(library.out, photos, {"a.jpg": ["dog"]}))).claim(
        20
    ) as result:
        result.commit(export_id="x", exported={"": [str(photos)]})
    if is_updated:
        assert library.export()["updated"] == library.export(format="txt")["updated"] == 1
        assert read_keywords((photos / "a.xmp").read_bytes())[:2] == ([own, "dog"], ["dog"])
        assert (photos / "a.txt").read_text() == f"{own}, dog\n"
    assert library.undo()["updated"] == 2
    assert read_keywords((photos / "a.xmp").read_bytes())[:2] == ([own], [])
    assert (photos / "a.txt").read_text() == f"{own}\n"
    assert is_edited or contents(photos) == original | {"a.jpg": b""}
