"""An outage stops a run, in the same way each time, and never replaces good work."""

import shutil

import pytest

import distlda
from distlda.errors import StoppedError, TooManyFailuresError, UsageError
from distlda.features import guards
from distlda.storage import files
from distlda.storage.model import ModelFolder
from tests.support.commands import assert_same_tags, read_result
from tests.support.stores import counts, library, manifest, paint


@pytest.mark.parametrize("sampled", [20_000, 25])
def test_an_empty_mount_point_stops_the_run(colour_model, tmp_path, monkeypatch, sampled):
    monkeypatch.setattr(guards, "SAMPLED_IMAGES", sampled)
    photos, out = library(tmp_path / "in", range(5)), tmp_path / "tags.csv"
    library(photos / "nas", range(5, 50))
    distlda.annotate(colour_model, photos, out)
    before = out.read_bytes()
    (photos / "nas").rename(tmp_path / "unmounted")
    (photos / "nas").mkdir()
    for attempt in range(4):
        if attempt == 2:
            shutil.rmtree(f"{out}.store")  # The result alone still shows what is gone.
        with pytest.raises(StoppedError, match=r"4[456] of the 50 images .* are gone.*--force"):
            distlda.annotate(colour_model, photos, out)
    assert out.read_bytes() == before

    assert distlda.annotate(colour_model, photos, out, force=True)["removed"] == 45
    assert distlda.annotate(colour_model, photos, out)["images"] == 5


def test_photos_that_moved_or_were_filtered_out_are_not_gone(colour_model, tmp_path):
    photos, out = tmp_path / "in", tmp_path / "tags.csv"
    library(photos / "2026", range(40))
    distlda.annotate(colour_model, photos, out)
    (photos / "2026").rename(photos / "sorted")
    assert counts(distlda.annotate(colour_model, photos, out)) == [40, 0, 40, 0]
    assert distlda.annotate(colour_model, photos, out, include="0001.png")["images"] == 1


@pytest.mark.parametrize(("images", "gone", "stops"), [(30, 19, 0), (80, 20, 0), (79, 20, 1)])
def test_an_outage_is_over_a_quarter_and_at_least_twenty(tmp_path, images, gone, stops):
    photos, store = library(tmp_path / "in", range(images)), tmp_path / "store"
    distlda.ingest(photos, store, descriptor="colour")
    for path in sorted(photos.iterdir())[:gone]:
        path.unlink()
    if stops:
        with pytest.raises(StoppedError):
            distlda.ingest(photos, store)
    else:
        distlda.ingest(photos, store)
    assert distlda.info(store)["images"] == (images if stops else images - gone)


@pytest.mark.parametrize("missing", [5, 27])
def test_a_training_that_fails_publishes_nothing(tmp_path, missing):
    photos, model = library(tmp_path / "in", range(30)), tmp_path / "model"
    tagged, options = manifest(tmp_path / "m.csv", photos, range(30)), {"descriptor": "colour"}
    good = distlda.train(tagged, model, method="ridge", **options)["model"]
    for path in sorted(photos.iterdir())[:missing]:
        path.unlink()
    for place in (model, model, tmp_path / "new", tmp_path / "new"):
        with pytest.raises(StoppedError) as raised:
            distlda.train(tagged, place, **options)
        assert raised.value.summary["failed"] == missing
    assert distlda.info(model)["id"] == good
    assert not (tmp_path / "new/arrays").exists()
    assert distlda.evaluate(model, tagged, max_failures=1)["map"] == 1


def test_failures_count_on_every_run_and_keep_their_earlier_tags(colour_model, tmp_path):
    photos, out = library(tmp_path / "in", range(40)), tmp_path / "out"
    listed = manifest(tmp_path / "m.csv", photos, range(40))
    distlda.annotate(colour_model, listed, out, top_k=2)
    before = read_result(out)
    (photos / "0000.png").unlink()
    assert distlda.annotate(colour_model, listed, out, top_k=2)["failed"] == 1
    (photos / "0001.png").unlink()
    (photos / "0002.png").write_text("broken")
    for _ in range(2):
        with pytest.raises(TooManyFailuresError, match="3 of the 40 images failed") as raised:
            distlda.annotate(colour_model, listed, out, top_k=2)
        assert raised.value.summary["removed"] == 0
        assert_same_tags(read_result(out), before)

    # They keep them under another rule too, and are scored by it once they are back.
    distlda.annotate(colour_model, listed, out, top_k=1, max_failures=0.1)
    assert len(read_result(out)) == 37 + 3 * 2
    library(photos, range(3))
    assert distlda.annotate(colour_model, listed, out, top_k=1)["scored"] == 3
    assert_same_tags(read_result(out), before[::2])


def test_a_run_fails_while_most_new_images_do(colour_model, tmp_path):
    photos, out = library(tmp_path / "in", range(40)), tmp_path / "out"
    options = {"max_failures": 0.3}
    distlda.annotate(colour_model, photos, out)
    library(photos, range(40, 49))
    for number in range(11):
        (photos / f"cut-{number}.png").touch()
    for _ in range(2):
        with pytest.raises(TooManyFailuresError, match="11 of the 20 new images failed"):
            distlda.annotate(colour_model, photos, out, **options)
    distlda.annotate(colour_model, photos, out, force=True, **options)
    paint(photos / "later.png", 50)
    assert counts(distlda.annotate(colour_model, photos, out, **options)) == [61, 1, 49, 11]


def test_trouble_that_may_pass_is_tried_again(tmp_path, monkeypatch):
    from distlda.features import encoding
    from distlda.sources.decoder import BadImageError

    def time_out(*_):
        raise BadImageError("decoding took more than 60 s", permanent=False)

    photos, store = library(tmp_path / "in", range(2)), tmp_path / "store"
    distlda.ingest(photos, store, descriptor="colour")
    paint(photos / "slow.png", 2)
    with monkeypatch.context() as patch:
        patch.setattr(encoding, "decode_pixels", time_out)
        assert counts(distlda.ingest(photos, store, max_failures=1)) == [3, 0, 2, 1]
    assert counts(distlda.ingest(photos, store)) == [3, 1, 2, 0]


def test_a_training_killed_in_its_last_clean_up_runs_again(colour_model, tmp_path, monkeypatch):
    def half_remove(self, name):
        for path in (tmp_path / "model" / name).rglob("zarr.json"):
            path.unlink()
        raise KeyboardInterrupt

    arguments, options = (f"{colour_model}.store", tmp_path / "model"), {"method": "csgm-lda"}
    with monkeypatch.context() as patch:
        patch.setattr(ModelFolder, "remove_workspace", half_remove)
        with pytest.raises(KeyboardInterrupt):
            distlda.train(*arguments, **options)
    assert list(tmp_path.glob("model/training/*/method/state.json"))
    distlda.train(*arguments, **options)
    assert not (tmp_path / "model/training").exists()


def test_a_model_outlives_the_trainings_that_run_while_it_is_used(
    colour_model, tmp_path, monkeypatch
):
    from distlda.commands import annotate

    model, gather = shutil.copytree(colour_model, tmp_path / "model"), annotate.gather
    first = distlda.info(model)["id"]

    def gather_during_trainings(*arguments):
        for _ in range(3):
            distlda.train(f"{colour_model}.store", model, method="ridge")
        return gather(*arguments)

    monkeypatch.setattr(annotate, "gather", gather_during_trainings)
    assert (
        distlda.annotate(model, library(tmp_path / "in", range(3)), tmp_path / "o")["model"]
        == first
    )
    monkeypatch.setattr("distlda.storage.folder.GRACE_SECONDS", 0)
    distlda.train(f"{colour_model}.store", model, method="ridge")
    assert len(list(model.glob("arrays/*"))) == 2


@pytest.mark.parametrize("content", [b"", b"[]", b'{"pid": 1}', b"\xff"])
def test_a_broken_lease_file_blocks_nothing(colour_model, tmp_path, content):
    distlda.annotate(colour_model, f"{colour_model}.store", tmp_path / "out")
    files.write(f"{tmp_path}/out/lease/crashed.json", content)
    assert distlda.annotate(colour_model, f"{colour_model}.store", tmp_path / "out")["scored"] == 0


@pytest.mark.parametrize("at", [1, 2])
def test_a_path_that_is_not_utf8_is_refused_by_name(colour_model, tmp_path, at):
    arguments = [colour_model, tmp_path, tmp_path / "out"]
    arguments[at] = tmp_path / "caf\udce9"
    with pytest.raises(UsageError, match=r"caf\\udce9' is not UTF-8"):
        distlda.annotate(*arguments)
