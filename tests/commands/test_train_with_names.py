"""`train` with a generated SigLIP, whose text tower is replaced where it must be right."""

import csv

import numpy as np
import pytest

import distlda
from distlda.cli.printing import describe
from distlda.errors import DistldaError
from distlda.models import names
from tests.support.generated import write_tiny_siglip


@pytest.fixture(scope="module")
def siglip(tmp_path_factory):
    return write_tiny_siglip(tmp_path_factory.mktemp("siglip"))


@pytest.fixture(scope="module")
def store(tmp_path_factory, collection, siglip):
    folder = tmp_path_factory.mktemp("encoded") / "store"
    distlda.ingest(collection / "train.csv", folder, weights=siglip)
    return folder


@pytest.fixture
def apt_names(monkeypatch, store):
    """A text points from the mean of the images without its tag to that of those with it."""
    stored = distlda.open_store(store).load()
    features, tags = stored["features"].values, [c.split(";") for c in stored["tags"].values]

    def embed(text):
        has_tag = np.array([text in own for own in tags])
        centred = features - features.mean(axis=0)
        direction = np.linalg.lstsq(centred, has_tag - has_tag.mean(), rcond=1e-2)[0]
        return 0.06 * direction

    monkeypatch.setattr(names, "embed_texts", lambda _, texts, __: np.float32([*map(embed, texts)]))
    monkeypatch.setattr(names, "SIGLIP_PROMPTS", {"{}": 1})
    return sorted(set().union(*tags) - {""})


def manifest(collection, path, change):
    with open(collection / "train.csv") as given, open(path, "w", newline="") as written:
        rows = enumerate(csv.DictReader(given))
        changed = [(collection / row["image"], change(at, row["tags"])) for at, row in rows]
        csv.writer(written).writerows([("image", "tags"), *changed])
    return path


def test_a_source_with_no_tags_learns_from_names_alone(tmp_path, collection, siglip, apt_names):
    source = manifest(collection, tmp_path / "all.csv", lambda at, tags: "")
    summary = distlda.train(source, tmp_path / "model", weights=siglip, tags=",".join(apt_names))
    assert summary["uncalibrated_tags"] == apt_names
    assert "was not measured" in describe(summary)
    judged = distlda.evaluate(tmp_path / "model", collection / "test.csv")
    assert judged["map"] > 0.7
    assert judged["micro_f1"] > 0.5


def test_the_summary_says_which_tags_not_to_rely_on(tmp_path, collection, siglip, store, apt_names):
    new, *others = apt_names

    def change(at, tags):
        kept = [tag for tag in tags.split(";") if tag != new] + ["ours"] + ["thin"] * (at < 2)
        return ";".join(kept) if at < 150 else ""

    (tmp_path / "tags.txt").write_text(f"XK-7\t{new}\n")
    source = manifest(collection, tmp_path / "some.csv", change)
    summary = distlda.train(
        source, tmp_path / "model", weights=siglip, tags_file=tmp_path / "tags.txt"
    )
    assert summary["computed"] == 200  # the untagged images too
    assert summary["uncalibrated_tags"] == ["XK-7"]
    assert summary["thin_tags"] == ["thin"]
    assert summary["tags_without_counter_examples"] == ["ours"]
    assert not set(others) & set(summary["doubted_names"])
    precision, recall = (summary["held_out"][f"micro_{key}"] for key in ("precision", "recall"))
    assert summary["held_out"]["micro_f1"] == pytest.approx(2 / (1 / precision + 1 / recall))
    text = describe(summary)
    assert f"{precision:.0%} of the tags that it gave were right" in text
    assert "Not calibrated on examples, so the scores only rank images (1 tag): XK-7" in text

    renamed = manifest(collection, tmp_path / "new.csv", lambda _, t: "XK-7" * (new in t) or "ours")
    assert distlda.evaluate(tmp_path / "model", renamed)["map"] > 0.6  # 0.75 or so is the most


def test_names_can_be_left_unread_and_need_the_weights_of_an_own_model(tmp_path, store, siglip):
    def train(**options):
        return distlda.train(store, tmp_path / "model", method="ridge", tags="owl", **options)

    assert train()["tags_without_evidence"] == ["owl"]
    assert train(weights=siglip)["uncalibrated_tags"] == ["owl"]
    assert not train(weights=siglip, settings={"names": False})["reads_names"]


def test_fused_descriptors_match_names_as_one_does(tmp_path, collection, siglip):
    def new_tags_scores(descriptor):
        model, out = tmp_path / descriptor, tmp_path / f"{descriptor}.csv"
        options = {"descriptor": descriptor, "weights": siglip, "method": "ridge", "tags": "owl"}
        assert distlda.train(collection / "test.csv", model, **options)["reads_names"]
        distlda.annotate(model, collection / "test.csv", out, top_k=1, only_tags="owl")
        with open(out) as rows:
            return [
                float(row["score"])
                for row in sorted(csv.DictReader(rows), key=lambda r: r["image"])
            ]

    alone, fused = (np.log(new_tags_scores(name)) for name in ("siglip2", "colour+siglip2"))
    assert np.corrcoef(alone, fused)[0, 1] > 0.95


def test_a_descriptor_that_reads_no_text_refuses_names_alone(tmp_path, collection):
    with pytest.raises(DistldaError, match="cannot learn from their names alone"):
        distlda.train(collection / "images", tmp_path / "model", descriptor="colour", tags="owl")


@pytest.mark.parametrize(
    ("value", "added"),
    [
        ("Birds|Owl,blue whale", {"Birds", "Birds|Owl", "blue whale"}),
        ("Birds|Owl", {"Birds", "Birds|Owl"}),
        ("blue whale", {"blue whale"}),
        ("Paris, France; owl", {"Paris, France", "owl"}),
    ],
)
def test_an_option_lists_tags_with_commas_or_semicolons(store, apt_names, tmp_path, value, added):
    model = tmp_path / "model"
    distlda.train(store, model, tags=value, skip_tags="sea;tree")
    assert set(distlda.load(model).tags) == added | set(apt_names) - {"sea", "tree"}
    distlda.annotate(model, store, tmp_path / "out.csv", only_tags=value, top_k=9)
    with open(tmp_path / "out.csv") as stream:
        assert {row["tag"] for row in csv.DictReader(stream)} == added - {"Birds"}
