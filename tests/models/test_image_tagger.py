"""`distlda.load` gives what `annotate` gives."""

import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import dask.bag
import numpy as np
import pytest
from PIL import Image

import distlda
from distlda.errors import DistldaError, UsageError
from tests.support import stores
from tests.support.commands import read_result


@pytest.fixture(scope="module")
def paths(collection):
    return sorted(collection.glob("images/train-*"))[:12]


def test_each_kind_of_image_gets_the_scores_of_annotate(model, paths, expected):
    before = sorted(model.parent.rglob("*"))
    tagger, known = distlda.load(model), {(image, tag): s for image, _, tag, s in expected}
    wanted = [[known[f"images/{path.name}", tag] for tag in tagger.tags] for path in paths]
    arrays = [np.asarray(Image.open(path)) for path in paths]
    kinds = [
        paths,
        map(str, paths),
        [path.read_bytes() for path in paths],
        list(map(Image.open, paths)),
        np.stack(arrays),
        [array / 255 for array in arrays],
    ]
    for images in kinds:
        np.testing.assert_allclose(tagger.predict_proba(images), wanted, atol=1e-4)
    for one in (paths[0], arrays[0]):
        np.testing.assert_allclose(tagger.predict_proba(one), wanted[:1], atol=1e-4)
    assert tagger.predict_proba([]).shape == (0, len(tagger.tags))
    stored = distlda.open_store(f"{model}.store")["features"].sel(image=f"images/{paths[0].name}")
    np.testing.assert_allclose(tagger.embed(paths[0])[0], stored, atol=1e-5)
    assert sorted(model.parent.rglob("*")) == before


@pytest.mark.parametrize("rule", [{}, {"top_k": 2}, {"precision": 0.9}])
def test_predict_gives_the_tags_of_annotate(model, paths, tmp_path, rule):
    distlda.annotate(model, f"{model}.store", tmp_path / "tags.csv", **rule)
    rows = read_result(tmp_path / "tags.csv")
    wanted = [[tag for image, _, tag, _ in rows if image.endswith(path.name)] for path in paths]
    assert distlda.load(model).predict(paths, **rule) == wanted


def test_threads_and_processes_share_one_tagger(model, paths):
    tagger = distlda.load(model)
    scores, pickled = list(map(tagger.predict_proba, paths)), pickle.dumps(tagger)
    assert len(pickled) < 5000
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(pickle.loads(pickled).predict_proba, paths))
    np.testing.assert_array_equal(found, scores)
    bag = dask.bag.from_sequence(paths, npartitions=2).map_partitions(tagger.predict)
    assert bag.compute(scheduler="processes", num_workers=1) == tagger.predict(paths)


def test_a_pickle_keeps_to_its_model_and_a_table_model_takes_rows(tmp_path):
    table, folder = stores.write_table(tmp_path / "t.parquet", range(60)), tmp_path / "model"
    distlda.train(table, folder, method="ridge")
    pickled, rows = pickle.dumps(distlda.load(folder)), 3 * np.eye(4)[:3]
    distlda.train(table, folder, method="ridge", skip_tags=["red"])
    assert pickle.loads(pickled).predict(rows) == [["red"], ["green"], ["blue"]]
    with pytest.raises(UsageError, match="rows of 4 finite numbers"):
        distlda.load(folder).predict(["a.jpg"])


def test_bad_input_is_named(model, paths, tmp_path):
    tagger = distlda.load(model)
    for image, message in [
        (tmp_path / "none.jpg", "none.jpg cannot be read: no such file"),
        (b"text", "Image 1 cannot be read: not a JPEG"),
        (np.zeros((3, 32, 32), np.uint8), r"Image 1 has the shape \(3, 32, 32\)"),
        (np.full((8, 8, 3), -1.0), "Image 1 has values outside"),
        (None, "Image 1 is not a path"),
    ]:
        with pytest.raises(DistldaError, match=message):
            tagger.predict([paths[0], image])
    shutil.copytree(model, tmp_path / "copy", ignore=shutil.ignore_patterns("*.onnx", "guards"))
    with pytest.raises(DistldaError, match="missing"):
        distlda.load(tmp_path / "copy")
