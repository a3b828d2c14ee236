"""Training where not every missing tag is a no. The truth is planted in generated features."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distlda
from distlda.cli.printing import describe
from distlda.models.held_back import is_date
from tests.commands.test_decisions import tags_in, write_decisions
from tests.support import stores
from tests.support.commands import read_result

TAGS = np.array(list("abcdef"))


def planted(images, seed=0):
    """Each tag moves an image along an axis of its own."""
    random = np.random.default_rng(seed)
    truth = random.random((images, len(TAGS))) < 0.45
    truth[~truth.any(axis=1), 0] = True
    return np.c_[truth * 5, np.zeros((images, 6))] + random.normal(size=(images, 12)), truth


def write_table(path, vectors, tag_lists, name="{}".format):
    names = list(map(name, range(len(vectors))))
    tags = pa.array([list(map(str, own)) for own in tag_lists], pa.list_(pa.string()))
    pq.write_table(pa.table({"id": names, "tags": tags, "vector": vectors.tolist()}), path)
    return path


def train(source, model, **options):
    return distlda.train(
        source, model, method="ridge", settings={"ridge": 1, "sharpness": 1}, **options
    )


def scores_of(model, source):
    out = model.with_suffix(".csv")
    distlda.annotate(model, source, out, top_k=100)
    return {(image, tag): score for image, _, tag, score in read_result(out)}


def test_incomplete_labels_give_the_tags_that_nobody_typed(tmp_path):
    vectors, truth = planted(900)
    vectors, truth = vectors[truth.sum(axis=1) > 1], truth[truth.sum(axis=1) > 1]
    typed = TAGS[(np.random.default_rng(1).random(truth.shape) * truth).argmax(axis=1), None]
    source = write_table(tmp_path / "train.parquet", vectors[:500], typed[:500])
    test = write_table(tmp_path / "test.parquet", vectors[500:], map(TAGS.__getitem__, truth[500:]))
    plain = train(source, tmp_path / "plain")
    assert "--labels incomplete" in describe(plain)
    assert train(source, tmp_path / "filled", labels="incomplete")["filled_in"] > 400
    before, after = (distlda.evaluate(tmp_path / m, test)["micro_f1"] for m in ("plain", "filled"))
    assert after > max(0.9, before + 0.03)
    assert not train(test, tmp_path / "complete")["labels_look_incomplete"]


def test_a_verdict_teaches_its_own_tag_and_is_no_negative_for_the_others(tmp_path):
    vectors, truth = planted(500)
    # A kind of image that only looks like `a`, and of which none is tagged.
    is_mimic = (np.arange(500) >= 100) & truth[:, 0] & (np.arange(500) % 2 == 0)
    vectors[is_mimic, 8] += 6
    source = write_table(
        tmp_path / "all.parquet", vectors, [*map(TAGS.__getitem__, truth[:100]), *[[]] * 400]
    )
    rows = [(n, "a", "no") for n in np.flatnonzero(is_mimic) if n < 350]
    train(source, tmp_path / "before")
    summary = train(
        source, tmp_path / "after", decisions=write_decisions(tmp_path / "d.csv", *rows)
    )
    assert summary["verdicts"] == len(rows)

    def mean(scores, tag, images):
        return np.mean([scores[str(n), tag] for n in np.flatnonzero(images) if n >= 350])

    before, after = (scores_of(tmp_path / model, source) for model in ("before", "after"))
    assert mean(before, "a", is_mimic) > 0.7 > 0.3 > mean(after, "a", is_mimic)
    assert mean(after, "a", truth[:, 0] & ~is_mimic) > 0.6
    assert (
        mean(after, "b", truth[:, 1] & is_mimic) > mean(before, "b", truth[:, 1] & is_mimic) - 0.05
    )


def test_verdicts_on_tagged_images_give_the_model_of_corrected_labels(tmp_path):
    vectors, truth = planted(80)
    right = [[*TAGS[own]] for own in truth]
    wrong = [["z", *right[0]], ["z"], *right[2:]]
    rows = [(0, "Z", "no"), (1, "z", "no"), *((1, tag, "yes") for tag in right[1])]
    source = write_table(tmp_path / "right.parquet", vectors, right)
    train(source, tmp_path / "right")
    decisions = write_decisions(tmp_path / "d.csv", *rows)
    train(
        write_table(tmp_path / "wrong.parquet", vectors, wrong),
        tmp_path / "ruled",
        decisions=decisions,
    )
    assert scores_of(tmp_path / "ruled", source) == scores_of(tmp_path / "right", source)


def test_verdicts_reach_images_that_a_manifest_does_not_list(tmp_path):
    photos = stores.library(tmp_path / "photos", range(45))
    source = stores.manifest(tmp_path / "m.csv", photos, [n for n in range(30) if n % 3 < 2])
    rows = [(f"photos/{n:04d}.png", "blue", "yes") for n in range(2, 30, 3)]
    decisions = write_decisions(tmp_path / "d.csv", *rows, ("photos/0030.png", "red", "yes"))
    summary = train(source, tmp_path / "model", descriptor="colour", decisions=decisions)
    assert (summary["images"], summary["verdicts"]) == (31, 11)
    distlda.annotate(tmp_path / "model", photos, tmp_path / "tags.csv")
    assert tags_in(tmp_path / "tags.csv") == {f"{n:04d}.png": [stores.tag_of(n)] for n in range(45)}


@pytest.mark.parametrize("kind", ["xmp", "txt"])
def test_an_exported_tag_is_never_a_negative_and_a_deleted_one_is_a_no(
    tmp_path, colour_model, kind
):
    photos, out = stores.library(tmp_path / "photos", range(60)), tmp_path / "tags.csv"
    distlda.annotate(colour_model, photos, out)
    distlda.export(out, format=kind)
    for number in range(59):
        (sidecar,) = photos.glob(f"{number:04d}*.{kind}")
        text, tag = sidecar.read_text(), stores.tag_of(number)
        # A person tags the first few, and gives most of the others a tag of another kind.
        if number < 12:
            sidecar.unlink()
            (photos / f"{number:04d}.png.txt").write_text(tag)
        elif kind == "txt":
            sidecar.write_text(f"{tag}, zoo" if number < 58 else "")
        elif number < 58:
            sidecar.write_text(text.replace("<rdf:li>", "<rdf:li>zoo</rdf:li><rdf:li>", 1))
        else:
            sidecar.write_text(text.replace(f"<rdf:li>{tag}</rdf:li>", "", 1))
    summary = train(photos, tmp_path / "model", descriptor="colour")
    assert (summary["images"], summary["verdicts"], summary["filled_in"]) == (59, 1, 46)
    distlda.annotate(tmp_path / "model", photos, out, skip_tags=["zoo"])
    found = tags_in(out)
    assert all(found[f"{n:04d}.png"] == [stores.tag_of(n)] for n in range(58))
    distlda.export(out, format=kind)
    direct = train(photos, tmp_path / "model", descriptor="colour")
    assert direct["verdicts"] == 1

    distlda.ingest(photos, tmp_path / "store", descriptor="colour")
    distlda.prune(tmp_path / "store")
    stored = train(tmp_path / "store", tmp_path / "stored-model")
    assert (stored["verdicts"], stored["filled_in"]) == (1, direct["filled_in"])


def test_tags_that_are_not_visual_are_held_back(tmp_path):
    vectors, truth = planted(600)
    random, folder = np.random.default_rng(2), np.arange(600) // 15
    vectors = np.c_[vectors, random.normal(size=(40, 30))[folder]]
    vectors[folder % 5 == 0, 9] += 8
    tags = [
        [*TAGS[own], f"Years|{2019 + at % 2}", f"by {at % 7}"]
        + ["safari"] * (at % 5 == 0)
        + ["print"] * (random.random() < 0.6)
        for own, at in zip(truth, folder.tolist(), strict=True)
    ]
    source = write_table(tmp_path / "t.parquet", vectors, tags, lambda n: f"{n // 15}/{n}")
    summary = train(source, tmp_path / "model", tags=["by 0"])
    hidden = {"print", "Years|2019", "Years|2020", *(f"by {n}" for n in range(1, 7))}
    assert set(summary["held_back"]) == hidden

    def given(**rule):
        distlda.annotate(tmp_path / "model", source, tmp_path / "out.csv", **rule)
        return set().union(*tags_in(tmp_path / "out.csv").values())

    assert given() == {*TAGS, "safari", "by 0"}
    assert given(top_k=20) > hidden
    assert given(only_tags=["print"]) == {"print"}
    judged = distlda.evaluate(tmp_path / "model", source)["by_tag"]
    assert {row["tag"] for row in judged if row["given"]} == {*TAGS, "safari", "by 0"}


def test_a_tag_without_its_path_is_judged_as_the_one_tag_of_that_name(tmp_path):
    vectors, truth = planted(150)
    paths = np.array(["x|a", "x|b", "y|c", "z|c", "e", "f"])
    names = np.array(["a", "B", "c", "c", "Any|e", "f"])
    train(
        write_table(tmp_path / "1.parquet", vectors, map(paths.__getitem__, truth)), tmp_path / "m"
    )
    flat = write_table(tmp_path / "2.parquet", vectors, map(names.__getitem__, truth))
    judged = distlda.evaluate(tmp_path / "m", flat)
    assert judged["unknown_tags"] == ["c"]
    assert {row["tag"] for row in judged["by_tag"] if row["recall"] > 0.9} == {
        "x",
        *paths[[0, 1, 4, 5]],
    }


def test_the_report_doubts_the_labels_of_training_images_by_held_out_scores(tmp_path):
    vectors, truth = planted(300)
    lacking, extra = (
        np.flatnonzero(truth[:, 1] & truth[:, 2])[:5],
        np.flatnonzero(~truth[:, 3])[-3:],
    )
    truth[lacking, 1], truth[extra, 3] = False, True
    tags = [[*TAGS[own], *["rare"] * (n in (150, 151))] for n, own in enumerate(truth)]
    source = write_table(tmp_path / "t.parquet", vectors, tags)
    # So sharp a fit repeats every label that it saw.
    settings = {"ridge": 0.01, "sharpness": 3}
    distlda.train(source, tmp_path / "m", method="ridge", settings=settings)
    distlda.evaluate(tmp_path / "m", source, report=tmp_path / "r.html")
    page = (tmp_path / "r.html").read_text()
    sections = dict(re.findall(r"<h2>Labels that may be (.*?)</h2>(.*?)(?=<h2>)", page, re.S))
    assert all(f"<small>{n}</small>" in sections["missing"] for n in lacking)
    assert sum(f"<small>{n}</small>" in sections["wrong"] for n in extra) >= 2
    assert "rare" not in sections["wrong"]
    assert page.index("Labels that may be wrong") < page.index("Curves")


def test_what_is_a_date():
    dates = ["2019", "2019-05-03", "3 May 2019", "Sep. 1987", "20190503", "When|2019", "2019|May"]
    assert all(map(is_date, dates))
    assert not any(
        map(is_date, ["may", "747", "2019|Kenya", "Peugeot 2008", "1024", "marble 2019"])
    )


def test_holdout_keeps_bursts_together_and_out_of_the_model(tmp_path):
    vectors, truth = planted(100)
    vectors = np.repeat(vectors, 3, axis=0) + np.random.default_rng(0).normal(0, 0.01, (300, 12))
    source = write_table(
        tmp_path / "t.parquet", vectors, map(TAGS.__getitem__, np.repeat(truth, 3, axis=0))
    )
    held = train(source, tmp_path / "model", holdout="30%")["holdout"]
    assert 50 < held["images"] < 130
    assert (held["images"] % 3, held["trained_on"]) == (0, 0)
    assert held["map"] > 0.9
    assert distlda.evaluate(tmp_path / "model", source)["trained_on"] == 300 - held["images"]
    with pytest.raises(distlda.DistldaError, match="keeps out 300 of 300"):
        train(source, tmp_path / "model", holdout=1)


@pytest.mark.slow
def test_a_topic_model_takes_all_of_it_at_once(tmp_path):
    photos = stores.library(tmp_path / "photos", range(90))
    source = stores.manifest(tmp_path / "m.csv", photos, range(60))
    rows = [(f"photos/{n:04d}.png", "red", "no") for n in range(60, 84, 3)]
    options = {"descriptor": "colour", "method": "csgm-lda", "settings": {"topics": 3}}
    options |= {"labels": "incomplete", "holdout": 0.2}
    distlda.train(source, tmp_path / "before", **options)
    decisions = write_decisions(tmp_path / "d.csv", *rows)
    distlda.train(source, tmp_path / "after", decisions=decisions, **options)
    before, after = (scores_of(tmp_path / model, photos) for model in ("before", "after"))
    assert after["0087.png", "red"] < before["0087.png", "red"] - 0.1
    assert after["0088.png", "green"] == pytest.approx(before["0088.png", "green"], abs=0.01)
