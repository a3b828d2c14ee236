import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import distlda
from distlda import DistldaError
from distlda.sources.reading import Reading
from distlda.sources.tables.table import find_table
from tests.support.commands import assert_same_tags, read_result
from tests.support.generated import planted, planted_bags

COUNTS, TAGS, _, _ = planted_bags(300)
DENSE, HAS = COUNTS.toarray(), TAGS.toarray()
LISTS = [[f"t{tag}" for tag in np.flatnonzero(row)] for row in HAS]
HEADER = "@relation r\n@attribute 'a b' numeric\n@attribute sea {0,1}\n@attribute c real\n@data\n"
LABELS = '<labels xmlns="http://mulan.sourceforge.net/labels"><label name="{}"/></labels>'


def pieces(path, **options):
    return find_table(str(path), Reading(**options), "needed", wants_images=False)


def read(path, **options):
    (piece,) = pieces(path, **options)
    (batch,) = piece.batches()
    return batch._replace(names=batch.names.to_pylist(), tags=batch.tags.to_pylist())


def write_arff(path, rows, sparse):
    names = [f"w{i} numeric" for i in range(60)] + [f"t{i} {{0,1}}" for i in range(10)]
    lines = [
        "{" + ",".join(f"{i} {v:g}" for i, v in enumerate(row) if v) + "}"
        if sparse
        else ",".join(f"{v:g}" for v in row)
        for row in np.hstack([DENSE, HAS])[rows]
    ]
    path.write_text(
        "\n".join(["@relation r", *(f"@attribute {n}" for n in names), "@data", *lines])
    )
    labels = "".join(f'<label name="t{i}"/>' for i in range(10))
    (path.parent / "bags.xml").write_text(f"<labels>{labels}</labels>")
    return path


@pytest.mark.parametrize(
    "text",
    [
        HEADER + "1.5,1,0\n0,0,-2\n",
        HEADER + "{0 1.5,1 1}\n{2 -2}",
        "\ufeff% note\r\n@RELATION 'a, b'\r\n\r\n@ATTRIBUTE \"a b\"\tNUMERIC\r\n"
        "@attribute sea { 1, 0 } % it's\r\n"
        "@attribute c INTEGER\r\n@DATA\r\n{ 0 '1.5' }\r\n% more\r\n 0 , '0' , -2e0 \r\n",
    ],
)
def test_arff_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "m-train.arff").write_bytes(text.encode())
    (tmp_path / "m.xml").write_text(LABELS.format("sea"))
    (tmp_path / "another.xml").write_text(LABELS.format("c"))
    batch = read(tmp_path / "m-train.arff")
    assert (batch.names, batch.tags, list(batch.specs[0].words)) == (
        ["1", "2"],
        [["sea"], []],
        ["a b", "c"],
    )
    assert batch.blocks[0].toarray().tolist() == [[1.5, 0], [0, -2]]


def test_arff_names_and_nominal_values(tmp_path):
    header = "@attribute id string\n@attribute hue {red,'sky, blue'}\n@attribute sea {0,1}\n@data\n"
    (tmp_path / "m.arff").write_text(header + "'it\\'s 5%','sky, blue',1\n{0 b}\n")
    (tmp_path / "m.xml").write_text(LABELS.format("sea"))
    batch = read(tmp_path / "m.arff")
    assert (batch.names, batch.blocks[0].toarray().tolist()) == (["it's 5%", "b"], [[0, 1], [1, 0]])


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("m.arff", HEADER + "1,1,1\n1,1\n", r"row 2 \(line 7\), has 2 values"),
        ("m.arff", HEADER + "1,1,1\n?,1,1\n", "row 2 .*NaN"),
        ("m.arff", HEADER + "1,1,1\n{0 nan}\n", "row 2 .*NaN"),
        ("m.arff", HEADER + "1,1,1\n{3 1}\n", "row 2 .*columns below 3"),
        ("m.arff", HEADER + "1,1,1\n{0 1,1 1\n", "row 2 .*columns below 3"),
        ("m.arff", HEADER + "1,2,1\n", "row 1 .*neither 0 nor 1"),
        ("m.arff", HEADER + "1,1,1\n2,1,-1\n", "row 2 has a negative count"),
        ("m.arff", HEADER, "has no rows"),
        ("m.arff", HEADER.replace("sea", "sky"), "XML.*names 'sea', which is no column"),
        ("m.dat", "1 0:1\n2 0:1\n", "row 2, announces 2 words and has 1"),
        ("m.dat", "1 0:1\n1 0:-1\n", "row 2, has a negative count"),
        ("m.dat", "1 0:1\n1 0:nan\n", "row 2, .*NaN"),
        ("m.dat", "hello\n", "row 1, is not a number"),
    ],
)
def test_a_bad_row_is_named(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    (tmp_path / "m.xml").write_text(LABELS.format("sea"))
    with pytest.raises(DistldaError, match=message):
        distlda.train(tmp_path / name, tmp_path / "model", method="corr-lda")


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ([[1.0, 2.0], [1.0], [3.0, 4.0]], "has 1 values where the others have 2"),
        ([[1.0, 2.0], None, [3.0, 4.0]], "has 0 values"),
        ([[1.0], [np.nan], [3.0]], "NaN"),
        ([[[1.0, 2.0]], [[1.0, 2.0], [np.inf, 0.0]], []], "NaN"),
        ([[[1.0, 2.0]], [[1.0, 2.0], [1.0]], []], "has 1 values"),
        (pa.array([[("a", 1)], [("b", -1)], []], pa.map_("string", "float")), "negative count"),
    ],
)
def test_a_bad_parquet_row_is_named(tmp_path, column, message):
    pq.write_table(pa.table({"id": ["x", "y", "z"], "f": column}), tmp_path / "t.parquet")
    with pytest.raises(DistldaError, match=f"row 2, called 'y', .*{message}.*column 'f'"):
        distlda.ingest(tmp_path / "t.parquet", tmp_path / "store")


@pytest.mark.parametrize("method", ["corr-lda", "auto"])
def test_dense_and_sparse_arff_and_any_workers_give_one_model(tmp_path, method):
    results, test = [], write_arff(tmp_path / "bags-test.arff", slice(200, None), True)
    for sparse, options in ((True, {}), (False, {"partition_rows": 37, "workers": 2})):
        source, model = (
            write_arff(tmp_path / f"bags-{sparse}.arff", slice(200), sparse),
            tmp_path / f"{sparse}",
        )
        distlda.train(source, model, method=method, settings={"topics": 5}, **options)
        distlda.annotate(model, test, f"{model}.csv", top_k=10)
        results.append(read_result(f"{model}.csv"))
    assert_same_tags(*results)
    assert distlda.evaluate(model, test)["map"] > 0.45
    assert distlda.train(source, model, method=method, settings={"topics": 5})["reused"] == 200
    stored = distlda.open_store(f"{model}.store")
    assert stored["counts"].size == COUNTS[:200].nnz
    assert distlda.CorrLDA(5).fit(stored).predict_proba(stored).shape == (200, 10)


def test_lda_c_with_a_vocabulary_tags_and_unseen_words(tmp_path):
    def write(name, rows, extra=""):
        pairs = (
            [f"{i}:{v:g}" for i, v in enumerate(row) if v] + extra.split() for row in DENSE[rows]
        )
        (tmp_path / f"{name}.dat").write_text("".join(f"{len(p)} {' '.join(p)}\r\n" for p in pairs))
        (tmp_path / f"{name}.tags").write_text("\n".join(map(";".join, LISTS[rows])))
        return tmp_path / f"{name}.dat"

    (tmp_path / "vocab.txt").write_text("\n".join(f"word{i}" for i in range(61)))
    shared = {"store": tmp_path / "store"}
    distlda.ingest(write("unseen", slice(200, None), "60:5"), **shared)
    distlda.train(write("train", slice(200)), tmp_path / "model", method="corr-lda", **shared)
    distlda.annotate(tmp_path / "model", tmp_path / "unseen.dat", tmp_path / "a", top_k=3, **shared)
    distlda.annotate(tmp_path / "model", write("test", slice(200, None)), tmp_path / "b", top_k=3)
    assert_same_tags(read_result(tmp_path / "a"), read_result(tmp_path / "b"))

    distlda.train(tmp_path / "train.dat", tmp_path / "lda", method="lda", settings={"topics": 5})
    first = {topic["words"][0] for topic in distlda.info(tmp_path / "lda")["topics"]}
    assert first == {f"word{word}" for word in planted_bags(300)[2].argmax(axis=0)}


@pytest.mark.parametrize("method", ["ridge", "corr-lda", "2pknn"])
def test_parquet_embeddings(tmp_path, method):
    features, tags, _ = planted(500, spread=1.0)
    columns = {"image": [f"{i}.jpg" for i in range(500)], "embedding": list(features)}
    frame = pd.DataFrame(columns | {f"t{i}": column for i, column in enumerate(tags.T)})
    frame[:350].to_parquet(tmp_path / "train.parquet")
    frame[300:].to_parquet(tmp_path / "test.parquet")
    distlda.train(tmp_path / "train.parquet", tmp_path / "model", method=method)
    found = distlda.evaluate(
        tmp_path / "model", tmp_path / "test.parquet", report=tmp_path / "r.html"
    )
    assert found["map"] > tags.mean() + 0.25
    assert (found["trained_on"], found["trained_on_examples"][0]) == (50, "300.jpg")


def test_frames_and_weighted_words_train_as_one(tmp_path):
    rng = np.random.default_rng(0)
    frames = [rng.normal(size=(rng.integers(30), 4)).tolist() for _ in DENSE]
    social = [[(f"w{i}", v / 3) for i, v in enumerate(row) if v] for row in DENSE]
    table = pa.table(
        {"tags": LISTS, "audio": frames, "social": pa.array(social, pa.map_("string", "float"))}
    )
    pq.write_table(table[:200], tmp_path / "train.parquet")
    pq.write_table(table[200:], tmp_path / "test.parquet")

    def accuracy(weights):
        settings = {"bag_weights": weights, "codewords": 16, "topics": 5}
        options = {"method": "corr-lda", "settings": settings, "force": True}
        distlda.train(tmp_path / "train.parquet", tmp_path / "model", **options)
        return distlda.evaluate(tmp_path / "model", tmp_path / "test.parquet")["map"]

    assert accuracy("audio:0.5,social:2") > accuracy({"social": 0}) + 0.2
    assert distlda.open_store(tmp_path / "model.store")["frames"].shape[0] == sum(
        map(len, frames[:200])
    )
    with pytest.raises(DistldaError, match="Did you mean 'audio'"):
        accuracy("audi:1")


def test_a_manifests_boxes_are_no_features(photos, weights, tmp_path):
    pq.write_table(
        pa.table({"image": ["photos/test-000.png"], "box": [[1.0, 2.0]]}), tmp_path / "m.parquet"
    )
    assert pieces(tmp_path / "m.parquet") is None
