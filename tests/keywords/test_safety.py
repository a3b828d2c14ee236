"""A sidecar is a person's file: races, kills, permissions and damage."""

import errno
import fcntl
import itertools
import json
import os
import sys
import tempfile
import threading
import time
from pathlib import Path

import pytest

from distlda.keywords.exporting import guarded, journal_page
from distlda.keywords.exporting.folder_export import export_rows
from distlda.keywords.exporting.orders import Settings
from distlda.keywords.exporting.placing import Row
from distlda.keywords.exporting.undoing import undo
from distlda.keywords.journal import JOURNAL, read_journal
from distlda.keywords.xmp import read_keywords
from tests.support.sidecars import contents, make, xmp

KINDS = [("xmp", xmp(["mine"]), xmp(["mine", "later"])), ("txt", b"mine\n", b"mine, later\n")]
as_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs to change users")
NOBODY = 65534


@pytest.fixture
def public():
    """Only its owner can reach pytest's own folder."""
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder)


def tags_in(path):
    if path.suffix == ".xmp":
        return read_keywords(path.read_bytes()).tags
    return path.read_text().strip().split(", ")


def export_here(folder, tags, owner="one", kind="xmp"):
    settings = Settings(owner, f"{folder}.{owner}", kind)
    rows = [Row(str(folder), str(folder), *pair) for pair in tags.items()]
    return export_rows(rows, {}, settings, run=1)


def undo_here(folder, owner="one"):
    return undo(Settings(owner, f"{folder}.{owner}", undo=True), {}, None, map)


def in_child(function):
    """The exit status of a copy of this process that calls `function`."""
    if (child := os.fork()) == 0:
        try:
            os._exit(function() or 0)
        finally:
            os._exit(99)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


def test_an_image_that_the_result_does_not_list_is_left_alone(library):
    before = contents(
        make(library.photos, dict.fromkeys(("a.jpg", "b.jpg", "c.jpg", "d/e.jpg"), ""))
    )
    library.export({name: ["cat"] for name in before})
    summary = library.export({"a.jpg": ["cat"], "b.jpg": []})
    assert (summary["removed"], summary["unchanged"]) == (1, 1)
    assert {path.name[0] for path in library.photos.rglob("*.xmp")} == {"a", "c", "e"}
    assert library.undo()["removed"] == 3
    assert contents(library.photos) == before


@pytest.mark.parametrize(("kind", "own", "later"), KINDS, ids=["xmp", "txt"])
@pytest.mark.parametrize("step", ["replace", "_rename"])
@pytest.mark.parametrize("exists", [True, False])
def test_a_keyword_saved_during_an_export_stays(
    library, monkeypatch, kind, own, later, step, exists
):
    """`_rename` is the very last moment, after the file has been compared once more."""
    sidecar = make(library.photos, {"a.jpg": ""}) / f"a.jpg.{kind}"
    if exists:
        sidecar.write_bytes(own)
    real = getattr(guarded, step)

    def save_first(*arguments):
        monkeypatch.setattr(guarded, step, real)
        sidecar.write_bytes(later)
        return real(*arguments)

    monkeypatch.setattr(guarded, step, save_first)
    assert library.export({"a.jpg": ["cat"]}, format=kind, naming="full")["updated"] == 1
    assert tags_in(sidecar) == ["mine", "later", "cat"]
    library.undo()
    assert contents(library.photos) == {"a.jpg": b"", sidecar.name: later}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells")
def test_a_sidecar_that_a_program_is_in_the_middle_of_saving_is_skipped(library):
    sidecar = make(library.photos, {"a.jpg": "", "a.txt": "mine"}) / "a.txt"
    with sidecar.open("w") as stream:
        (problem,) = library.export({"a.jpg": ["cat"]}, format="txt")["problems"]
        stream.write("mine, later")
    assert problem.endswith("another program is writing it")
    assert contents(library.photos) == {"a.jpg": b"", "a.txt": b"mine, later"}


@pytest.mark.parametrize("lacking", ["renameat2", "hard links", "locks"])
def test_on_a_disk_that_offers_less(library, monkeypatch, lacking):
    def refuse(*arguments):
        raise OSError(errno.ENOTSUP, "not supported")

    monkeypatch.setattr(guarded, "_RENAME", None)
    if lacking != "renameat2":
        monkeypatch.setattr(
            *((os, "link") if lacking == "hard links" else (fcntl, "flock")), refuse
        )
    before = contents(make(library.photos, {"a.jpg": "", "a.txt": "mine", "b.jpg": ""}))
    library.export({"a.jpg": ["cat"], "b.jpg": ["cat"]}, format="txt")
    assert [tags_in(library.photos / f"{name}.txt") for name in "ab"] == [["mine", "cat"], ["cat"]]
    library.undo()
    assert (contents(library.photos), len(os.listdir(library.photos))) == (before, 3)


def test_a_sidecar_saved_just_before_its_removal_stays(library, monkeypatch):
    sidecar, rename = make(library.photos, {"a.jpg": ""}) / "a.txt", os.rename
    library.export({"a.jpg": ["cat"]}, format="txt")

    def save_first(source, target):
        monkeypatch.setattr(os, "rename", rename)
        sidecar.write_text("cat, later\n")
        rename(source, target)

    monkeypatch.setattr(os, "rename", save_first)
    library.undo()
    assert sidecar.read_text() == "later\n"


def test_a_keyword_saved_during_an_export_to_object_storage_stays(library, s3, bucket, monkeypatch):
    library.photos, real = f"{bucket}/p", guarded.replace
    s3.pipe({f"{bucket}/p/{name}": b"mine" for name in ("a.jpg", "a.txt", "b.jpg")})
    saved = set()

    def save_first(url, *arguments):
        if url not in saved:
            saved.add(url)
            s3.pipe(url, b"mine, later")
        return real(url, *arguments)

    monkeypatch.setattr(guarded, "replace", save_first)
    assert library.export({"a.jpg": ["cat"], "b.jpg": ["cat"]}, format="txt")["updated"] == 2
    assert {s3.cat_file(url) for url in saved} == {b"mine, later, cat"}
    assert library.export(format="txt")["unchanged"] == 2
    s3.rm_file(f"{bucket}/p/a.txt")
    assert library.export(format="txt")["created"] == 1


def test_two_exports_into_one_folder_take_turns(tmp_path, monkeypatch):
    before = contents(folder := make(tmp_path / "p", {"a.jpg": "", "b.jpg": ""}))
    write = journal_page.Page.write
    monkeypatch.setattr(journal_page.Page, "write", lambda *a: (time.sleep(0.05), write(*a)))
    threads = [
        threading.Thread(target=export_here, args=(folder, {f"{name}.jpg": [name]}, name, "txt"))
        for name in "ab"
    ]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    entries = read_journal((folder / JOURNAL).read_bytes(), "").sidecars
    assert {name: list(e.added) for name, e in entries.items()} == {"a.txt": ["a"], "b.txt": ["b"]}
    assert [undo_here(folder, name).counts for name in "ab"] == [{"removed": 1}] * 2
    assert contents(folder) == before


def kill_at(step):
    """End this process, with no cleaning up, before its `step`th change to a disk."""
    steps = itertools.count()

    def dying(real):
        return lambda *arguments: os._exit(9) if next(steps) == step else real(*arguments)

    for holder, name in ((guarded, "_rename"), (os, "replace"), (os, "rename"), (os, "unlink")):
        setattr(holder, name, dying(getattr(holder, name)))


@pytest.mark.parametrize(("kind", "own", "later"), KINDS, ids=["xmp", "txt"])
@pytest.mark.parametrize("killed", ["export", pytest.param("undo", marks=pytest.mark.slow)])
def test_a_kill_at_any_point_loses_nothing_and_leaves_nothing(tmp_path, kind, own, later, killed):
    images = dict.fromkeys(("a.jpg", "b.jpg", "c.jpg"), "")
    first, second = {"a.jpg": ["x", "y"], "b.jpg": ["x"]}, {"a.jpg": ["y", "z"], "b.jpg": []}
    second["c.jpg"] = ["z"]
    for step in itertools.count():
        before = contents(folder := make(tmp_path / str(step), images | {f"a.{kind}": own}))
        export_here(folder, first, kind=kind)

        def run(step=step, folder=folder):
            kill_at(step)
            export_here(folder, second, kind=kind) if killed == "export" else undo_here(folder)

        if (status := in_child(run)) == 0:
            break
        assert status == 9
        if step % 2:
            # No tag that the kill kept from being written is taken for one that a person deleted.
            assert not export_here(folder, first | {"a.jpg": ["x", "z"]}, kind=kind).problems
            assert tags_in(folder / f"a.{kind}") == ["mine", "x", "z"]
            assert tags_in(next(folder.glob(f"b.*{kind}"))) == ["x"]
            assert [path.name for path in folder.glob(".*")] == [JOURNAL]
        assert not undo_here(folder).problems
        assert contents(folder) == before
    assert step > 8


def test_what_an_early_version_left_when_killed_is_removed(library):
    names = [f".{digit * 16}.distlda-partial" for digit in "01"]
    make(library.photos, dict.fromkeys(("a.jpg", *names), ""))
    os.utime(library.photos / names[0], (0, 0))
    library.export({"a.jpg": ["cat"]})
    assert [path.name for path in library.photos.glob(".*partial")] == names[1:]


@as_root
def test_a_sidecar_keeps_its_owner_and_attributes_and_a_new_one_is_as_private_as_its_image(library):
    photos = make(library.photos, {"a.jpg": "", "b.jpg": "", "a.xmp": xmp(["mine"])})
    for name in ("a.xmp", "b.jpg"):
        os.chown(photos / name, 1234, 5678)
        os.chmod(photos / name, 0o640)
    try:
        os.setxattr(photos / "a.xmp", "user.colour", b"red")
    except OSError:
        pytest.skip("this disk has no extended attributes")
    assert library.export({"a.jpg": ["cat"], "b.jpg": ["cat"]})["updated"] == 1
    for found in (os.stat(photos / name) for name in ("a.xmp", "b.jpg.xmp", JOURNAL)):
        assert (found.st_uid, found.st_gid, found.st_mode & 0o777) == (1234, 5678, 0o640)
    library.undo()
    assert os.getxattr(photos / "a.xmp", "user.colour") == b"red"


@as_root
def test_another_users_sidecar_stays_theirs(public):
    photos = make(public / "p", {"a.jpg": "", "a.txt": "shared\n", "b.jpg": "", "b.txt": "own\n"})
    before = contents(photos)
    for path, mode in ((public, 0o777), (photos, 0o777), (photos / "a.txt", 0o666)):
        path.chmod(mode)

    def as_nobody(step):
        os.setgid(NOBODY)
        os.setuid(NOBODY)
        return step().counts["failed"]

    tags = {"a.jpg": ["cat"], "b.jpg": ["cat"]}
    assert in_child(lambda: as_nobody(lambda: export_here(photos, tags, kind="txt"))) == 1
    assert [(photos / name).read_text() for name in ("a.txt", "b.txt")] == [
        "shared, cat\n",
        "own\n",
    ]
    assert (photos / "a.txt").stat().st_uid == 0
    assert in_child(lambda: as_nobody(lambda: undo_here(photos))) == 0
    assert contents(photos) == before


def test_each_sidecar_that_cannot_be_written_is_listed_and_the_rest_are_done(library):
    long = "c" * 250 + ".jpg"
    deep = xmp().replace(b"<!-- a note -->", b"<a>" * 3000 + b"</a>" * 3000)
    images = dict.fromkeys(("a.jpg", "b.jpg", long, "d.jpg", "z.jpg"), "")
    photos = make(library.photos, images | {"a.xmp": xmp(), "d.xmp": deep})
    (photos / "a.xmp").chmod(0o444)
    os.mkfifo(photos / "b.xmp")
    before = contents(photos)
    summary = library.export({name: ["cat"] for name in images})
    causes = ["it is read-only", "not a plain file", "File name too long", "nested too deeply"]
    assert (summary["created"], summary["failed"]) == (1, 4)
    assert all(map(str.endswith, summary["problems"], causes))
    assert list(read_journal((photos / JOURNAL).read_bytes(), "").sidecars) == ["z.jpg.xmp"]
    assert library.undo()["failed"] == 0
    assert contents(photos) == before


@pytest.mark.parametrize(
    "journal",
    [
        [],
        {"format": "one", "sidecars": {}},
        {"format": 1, "sidecars": []},
        {"format": 1, "sidecars": {"a.txt": 3}},
        {"format": 1, "sidecars": {"a.txt": {"owner": "", "added": "cat", "original": None}}},
        {"format": 9},
    ],
)
def test_a_journal_of_the_wrong_shape_stops_only_its_own_folder(library, journal):
    make(library.photos, {"a.jpg": "", JOURNAL: json.dumps(journal), "d/b.jpg": ""})
    summary = library.export({"a.jpg": ["cat"], "d/b.jpg": ["cat"]})
    assert (summary["created"], summary["failed"]) == (1, 1)
    cause = "has a later format" if journal == {"format": 9} else "is damaged"
    assert f"{library.photos / JOURNAL} {cause}" in summary["problems"][0]
