"""A person's verdicts, as `annotate` and `train` take them."""

import csv
import shutil

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distlda
from distlda.keywords.decisions import read_decisions
from tests.support import stores


def write_decisions(path, *rows):
    with path.open("w", newline="") as stream:
        csv.writer(stream).writerows([("image", "tag", "verdict"), *rows])
    return path


def tags_in(path):
    tags = {}
    for row in csv.DictReader(path.read_text().splitlines()):
        tags.setdefault(row["image"], []).append(row["tag"])
        assert int(row["rank"]) == len(tags[row["image"]])
    return tags


def test_a_later_row_overrides_what_it_repeats_or_contradicts(tmp_path):
    rows = [("a", "Sea", "yes"), ("a", "sea", " NO"), ("'=b", "'-x", "Yes"), ("a", "sky", "")]
    rows += [("c", "A|B", "yes"), ("c", "A", "no"), ("d", "A", "no"), ("d", "A | B", "yes")]
    rows += [("e", "A", "yes"), ("e", "A|B", "no")]
    assert read_decisions(str(write_decisions(tmp_path / "d.csv", *rows))) == {
        "a": {"sea": False},
        "=b": {"-x": True},
        "c": {"A": False},
        "d": {"A|B": True},
        "e": {"A": True, "A|B": False},
    }


def test_decisions_may_be_parquet(tmp_path):
    columns = {"Image": ["a", "a"], "tag": [7, 8], "verdict": [True, False]}
    pq.write_table(pa.table(columns), tmp_path / "d.parquet")
    assert read_decisions(str(tmp_path / "d.parquet")) == {"a": {"7": True, "8": False}}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("image,tag,verdict\na,sea,maybe\n", "a has the verdict 'maybe'"),
        ("image,tag\na,sea\n", "no column named 'verdict'"),
        ("", "no column named 'image'"),
        ("image,tag,verdict\na,,yes\n", "no image or no tag"),
    ],
)
def test_bad_decisions_name_the_cause(tmp_path, text, cause):
    (tmp_path / "d.csv").write_text(text)
    with pytest.raises(distlda.DistldaError, match=cause):
        read_decisions(str(tmp_path / "d.csv"))


def test_annotate_obeys_verdicts_and_scores_only_what_they_change(tmp_path, colour_model, caplog):
    photos, out = stores.library(tmp_path / "photos", range(9)), tmp_path / "tags.csv"

    def annotate(*rows, **options):
        decisions = write_decisions(tmp_path / "d.csv", *rows)
        options = options or {"threshold": 0.5}
        summary = distlda.annotate(colour_model, photos, out, decisions=decisions, **options)
        return [summary[key] for key in ("scored", "added", "removed")], tags_in(out)

    _, plain = annotate()
    rows = [("0000.png", "RED", "no"), ("0001.png", "Blue", "yes"), ("0002.png", "new", "yes")]
    counts, tags = annotate(*rows, ("absent.png", "red", "no"))
    assert counts == [3, 2, 1]
    assert (tags.get("0000.png"), tags["0001.png"]) == (None, ["blue", "green"])
    assert tags["0002.png"] == ["new", "blue"]
    assert "absent.png" in caplog.text
    assert annotate(*rows)[0] == [0, 0, 0]
    assert annotate(*rows[1:])[0] == [1, 1, 0]
    assert annotate() == ([2, 0, 2], plain)

    _, tags = annotate(*rows, top_k=1, skip_tags=["green"])
    assert [tags[f"000{n}.png"] for n in range(3)] == [["blue"], ["blue"], ["new"]]
    _, tags = annotate(*rows, skip_tags=[])  # The model's own rule gives one class.
    assert [tags[f"000{n}.png"] for n in (1, 2)] == [["blue"], ["new", "blue"]]


def test_a_corrected_result_is_trained_on_as_it_is(tmp_path, colour_model):
    photos, out = stores.library(tmp_path / "photos", range(24)), tmp_path / "tags.csv"
    distlda.annotate(colour_model, photos, out)
    options = {"descriptor": "colour", "method": "ridge"}
    with pytest.raises(distlda.DistldaError, match="is as distlda wrote it"):
        distlda.train(out, tmp_path / "model", **options)
    lines = out.read_text().replace('"blue"', "navy").replace(",", ";").splitlines()
    out.write_text("\r\n".join([lines[0], *lines[2:], "0001.png;;dark, wet;"]))
    decisions = read_decisions(str(out))
    assert decisions["0000.png"] == {"red": False}
    assert decisions["0001.png"] == {"green": True, "dark, wet": True}
    assert decisions["0002.png"] == {"blue": False, "navy": True}
    for source in (out, shutil.copy(out, tmp_path / "saved as.csv")):
        assert distlda.train(source, tmp_path / "model", **options)["images"] == 23
        assert distlda.load(tmp_path / "model").tags == ["dark, wet", "green", "navy", "red"]


def test_a_typed_accent_finds_a_name_that_macos_stored(tmp_path, colour_model):
    photos, stored = stores.library(tmp_path / "photos", range(30)), "cafe\u0301.png"
    for number in range(30):
        (photos / f"{number:04d}.png.txt").write_text(stores.tag_of(number))
    stores.paint(photos / stored, 30)
    options = {"decisions": write_decisions(tmp_path / "d.csv", ("caf\xe9.png", "blue", "yes"))}
    distlda.annotate(colour_model, photos, tmp_path / "tags.csv", **options)
    assert tags_in(tmp_path / "tags.csv")[stored] == ["blue"]
    options |= {"descriptor": "colour", "method": "ridge"}
    assert distlda.train(photos, tmp_path / "model", **options)["verdicts"] == 1
