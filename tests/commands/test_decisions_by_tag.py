"""Rules for each tag, exclusive classes, and pictures unlike any that a model has seen."""

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn import metrics

import distlda
from distlda.cli.printing import describe
from distlda.errors import UsageError
from distlda.methods.data import Examples, Rows, Size
from distlda.methods.familiarity import Strangers, fit_familiarity, measure_likeness, withhold_trust
from tests.support import stores
from tests.support.commands import read_result


def write_classes(path, rows, seed):
    """Three overlapping classes, and the features."""
    rng = np.random.default_rng(seed)
    classes = rng.integers(3, size=rows)
    features = rng.normal(2 * np.eye(8)[classes])
    columns = {"id": np.arange(rows), "tags": np.array(list("abc"))[classes], "vector": [*features]}
    pd.DataFrame(columns).to_parquet(path)
    return columns["tags"], features


@pytest.fixture(scope="module")
def classes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("classes")
    write_classes(folder / "train.parquet", 600, 0)
    assert distlda.train(folder / "train.parquet", folder / "model", method="ridge")["exclusive"]
    return folder, *write_classes(folder / "test.parquet", 500, 1)


def test_thresholds_from_a_file_combine_with_top_k(model, tmp_path, expected):
    (tmp_path / "t.csv").write_text("Tag;Threshold\nSea;0,001\nday;100%\ntree;\n")
    options = {"top_k": 3, "threshold": 0.3, "thresholds": tmp_path / "t.csv"}
    summary = distlda.annotate(model, f"{model}.store", tmp_path / "out", **options)
    rows = pd.DataFrame(expected, columns=["image", "rank", "tag", "score"])
    rows = rows[rows["score"] >= rows["tag"].map({"sea": 0.001, "day": 1}).fillna(0.3)]
    wanted = rows.groupby("image").head(3)
    found = [(image, tag) for image, _, tag, _ in read_result(tmp_path / "out")]
    assert found == list(zip(wanted["image"], wanted["tag"], strict=True))
    assert summary["thresholds"]["tree"] == 0.3
    for text, message in [("see,0.5", "Did you mean 'sea'"), ("sea,80", "from 0 to 1")]:
        (tmp_path / "t.csv").write_text(f"tag,threshold\n{text}\n")
        with pytest.raises(UsageError, match=message):
            distlda.annotate(model, f"{model}.store", tmp_path / "out", **options)


def test_classes_are_calibrated_and_one_each(classes, tmp_path):
    folder, truth, features = classes
    scores = distlda.load(folder / "model").predict_proba(features)
    is_right = np.array(list("abc"))[scores.argmax(axis=1)] == truth
    assert scores.max(axis=1).mean() == pytest.approx(is_right.mean(), abs=0.05)
    np.testing.assert_allclose(scores.sum(axis=1), 1, atol=1e-5)
    best = np.array(list("abc"))[scores.argmax(axis=1)].tolist()
    for only, wanted in [([], best), (["b"], [tag for tag in best if tag == "b"])]:
        distlda.annotate(folder / "model", folder / "test.parquet", tmp_path / "o", only_tags=only)
        assert [row[2] for row in read_result(tmp_path / "o")] == wanted


def test_classes_are_judged_as_scikit_learn_judges_them(classes, tmp_path):
    folder, truth, features = classes
    tagger = distlda.load(folder / "model")
    given, scores = np.ravel(tagger.predict(features)), tagger.predict_proba(features)
    summary = distlda.evaluate(
        folder / "model", folder / "test.parquet", report=tmp_path / "r.html"
    )
    assert summary["accuracy"] == pytest.approx(metrics.accuracy_score(truth, given))
    assert summary["precision"] == pytest.approx(
        metrics.precision_score(truth, given, average="macro")
    )
    matrix = [[summary["confusion"][true].get(tag, 0) for tag in "abc"] for true in "abc"]
    assert matrix == metrics.confusion_matrix(truth, given).tolist()
    rows = sorted(summary["by_tag"], key=lambda row: row["tag"])
    assert [row["f1"] for row in rows] == pytest.approx(
        metrics.f1_score(truth, given, average=None)
    )
    assert rows[0]["ap"] == pytest.approx(
        metrics.average_precision_score(truth == "a", scores[:, 0])
    )
    assert "one class an image: accuracy 0.8" in describe(summary)
    assert "Confusions" in (tmp_path / "r.html").read_text()


def test_classes_can_be_kept_independent(classes, tmp_path):
    folder, _, features = classes
    distlda.train(folder / "train.parquet", tmp_path / "model", method="ridge", exclusive="no")
    assert np.ptp(distlda.load(tmp_path / "model").predict_proba(features).sum(axis=1)) > 0.1


def test_a_row_far_from_all_others_gets_no_confident_class(classes):
    near, far = distlda.load(classes[0] / "model").predict_proba(np.eye(8)[[0, 0]] * [[3], [30]])
    assert near[0] > 0.9
    assert far.max() < 0.4


def test_a_blank_picture_gets_no_tag(weights, tmp_path):
    numbers = range(0, 90)
    photos = stores.library(tmp_path / "photos", numbers)
    tagged = stores.manifest(tmp_path / "m.csv", photos, numbers)
    distlda.train(tagged, tmp_path / "model", method="ridge", weights=weights, exclusive=False)
    black, red = np.zeros((64, 64, 3), np.uint8), stores.paint(tmp_path / "red.png", 900)
    tagger = distlda.load(tmp_path / "model")
    assert tagger.predict_proba(black).max() < 0.04
    assert tagger.predict(red) == [["red"]]


@pytest.mark.parametrize(("tagged", "examples"), [(0, 300), (0, 5), (5, 300)])
def test_names_still_tag_new_kinds_and_what_people_tag_is_no_stranger(tagged, examples):
    features = np.random.default_rng(0).normal(size=(400, 200)).astype(np.float32)
    blank, pattern = (np.full((1, 200), value, np.float32) for value in (0.4, -0.4))
    features[100 : 100 + tagged], features[200 : 200 + tagged] = blank, pattern
    rows = Rows(features[:300], csr_array((300, 1), dtype=bool), np.arange(300))
    known = Examples(rows, np.arange(300), np.ones((1, 200)), rows.take(slice(0)))
    size = Size(300, 200, np.array([examples]), 800, 0, 300)
    model = fit_familiarity(known, size, Strangers(blank, pattern))
    new, scores = np.vstack([features[300:], blank, pattern, features[:1] + 5]), np.ones((103, 1))
    withhold_trust(scores, model, measure_likeness(model, new), 0)
    assert (scores[:100] == 1).all()
    by_name = examples == 5
    assert (scores[100:, 0] > 0.5).tolist() == [tagged > 0, tagged > 0 or by_name, by_name]
