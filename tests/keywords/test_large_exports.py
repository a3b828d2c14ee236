"""Exports that are shared among tasks, and exports with little to do."""

import os

import pytest

import distlda
from distlda.keywords.exporting import guarded, sharing
from distlda.keywords.journal import JOURNAL, is_journal, read_journal
from distlda.keywords.xmp import read_keywords
from tests.support.sidecars import contents, make, xmp

TAGS = {f"flat/cat.{number}.jpg": [f"tag {number}"] for number in range(40)}
TAGS |= {f"{number % 5}/{number}.png": ["sea", "sky"] for number in range(12)}


def exported(photos):
    return {
        name.removesuffix(".xmp"): read_keywords(data).added
        for name, data in contents(photos).items()
        if name.endswith(".xmp")
    }


def test_only_what_changed_is_read_and_every_change_is_noticed(library, monkeypatch):
    photos = make(library.photos, dict.fromkeys(TAGS, "") | {"0/0.png.xmp": xmp(["sea", "sky"])})
    library.export(TAGS)
    journal, read, names = (photos / "flat" / JOURNAL).stat(), guarded.read, set()
    monkeypatch.setattr(guarded, "read", lambda url, *a: (names.add(url), read(url, *a))[1])
    assert library.export(TAGS)["unchanged"] == len(TAGS)
    assert set(map(os.path.basename, names)) == {JOURNAL}
    assert (photos / "flat" / JOURNAL).stat().st_ino == journal.st_ino

    (photos / "1/1.png.xmp").unlink()
    # The same size and time, as `exiftool -P` leaves them.
    edited, times = photos / "0/0.png.xmp", (photos / "0/0.png.xmp").stat()
    edited.write_bytes(xmp(["sea", "sun"]))
    os.utime(edited, ns=(times.st_atime_ns, times.st_mtime_ns))
    summary = library.export(TAGS | {"2/2.png": ["sea"]})
    assert (summary["created"], summary["updated"]) == (1, 2)
    sidecars = {os.path.basename(url) for url in names if url.endswith(".xmp")}
    assert sidecars == {f"{n}.png.xmp" for n in range(3)}


@pytest.mark.parametrize("to", [None, "elsewhere"])
def test_a_folder_that_grows_large_is_shared_among_tasks(library, monkeypatch, tmp_path, to):
    before = contents(make(library.photos, dict.fromkeys(TAGS, "")))
    options = {"to": tmp_path / to} if to else {}
    place = options.get("to", library.photos)
    library.export(dict.fromkeys(list(TAGS)[:10], ("old",)), **options)
    monkeypatch.setattr(f"{distlda.export.__module__}.SMALL_JOB_IMAGES", 0)
    monkeypatch.setattr(sharing, "LARGE_FOLDER", 20)
    monkeypatch.setattr(sharing, "SHARE_ROWS", 10)
    assert len(library.export(TAGS, part_images=7, dry_run=True, **options)["changes"]) == 52
    summary = library.export(**options)
    assert (summary["created"], summary["updated"], exported(place)) == (42, 10, TAGS)
    pages = [path for path in (place / "flat").iterdir() if is_journal(path.name)]
    listed = [name for page in pages for name in read_journal(page.read_bytes(), "").sidecars]
    assert len(listed) == len(set(listed)) == 40
    assert len(pages) > 20
    assert library.export(**options)["unchanged"] == 52

    monkeypatch.undo()
    assert library.export({"flat/cat.1.jpg": ["new"]}, **options)["updated"] == 1
    assert library.undo()["removed"] == 52
    assert contents(place) == ({} if to else before)


@pytest.mark.slow
def test_on_worker_processes(library):
    before = contents(make(library.photos, dict.fromkeys(TAGS, "")))
    assert library.export(TAGS, part_images=7, workers=2)["created"] == 52
    assert exported(library.photos) == TAGS
    assert library.undo(workers=1)["removed"] == 52
    assert contents(library.photos) == before
