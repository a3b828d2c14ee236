"""Feature tables as the workers read them, without a store."""

import os
import pickle

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distlda import DistldaError
from distlda.sources import parquet_files
from distlda.sources.reading import Reading
from distlda.sources.tables import parquet
from distlda.sources.tables.table import find_table
from distlda.storage import files

ROWS = 60
VECTORS = np.random.default_rng(0).normal(size=(ROWS, 12)).astype(np.float32)
NAMES = [f"item{row}" for row in range(ROWS)]
TAGS = [["sea", "blue sky"][: row % 3] for row in range(ROWS)]
CELLS = [";".join(tags) for tags in TAGS]
NUMBERS = [str(row + 1) for row in range(ROWS)]
TABLE = pa.table({"id": NAMES, "tags": CELLS, "embedding": list(VECTORS)})


@pytest.fixture(autouse=True)
def _small_pieces(monkeypatch):
    monkeypatch.setattr(parquet, "PIECE_ROWS", 20)
    monkeypatch.setattr(parquet, "BATCH_ROWS", 7)


def pieces(path, **options):
    return find_table(str(path), Reading(**options), "needed", wants_images=False)


def read(path, **options):
    travelled = pickle.loads(pickle.dumps(pieces(path, **options)))
    batches = [batch for piece in travelled for batch in piece.batches()]
    return (
        [name for batch in batches for name in batch.names.to_pylist()],
        [tags for batch in batches for tags in batch.tags.to_pylist()],
        np.concatenate([batch.blocks[0] for batch in batches]).tolist(),
    )


def write_parts(folder, table, rows=5):
    for number, start in enumerate(range(0, len(table), rows)):
        pq.write_table(table[start : start + rows], folder / f"part.{number}.parquet")


@pytest.mark.parametrize(("group_rows", "sizes"), [(8, [16, 16, 16, 12]), (50, [50, 10])])
def test_pieces_are_whole_row_groups(tmp_path, group_rows, sizes):
    pq.write_table(TABLE, tmp_path / "t.parquet", row_group_size=group_rows)
    assert [piece.rows for piece in pieces(tmp_path / "t.parquet")] == sizes
    assert read(tmp_path / "t.parquet") == (NAMES, TAGS, VECTORS.tolist())


def test_a_table_says_how_it_is_read(tmp_path, caplog):
    pq.write_table(TABLE, tmp_path / "t.parquet")
    with caplog.at_level("INFO", "distlda"):
        pieces(tmp_path / "t.parquet")
    assert (
        "named by 'id'. Tags come from the column 'tags', split at ';': 'item1' has 'sea';"
        in caplog.text
    )


def test_a_folder_of_parts_is_one_table(tmp_path):
    write_parts(tmp_path, TABLE.drop_columns("id"))
    pq.write_table(TABLE.drop_columns("id")[:0], tmp_path / "part.00.parquet")
    (tmp_path / "_temporary").mkdir()
    for name in ("_SUCCESS", "README.md", ".part.0.parquet.crc", "_temporary/part.9.parquet"):
        (tmp_path / name).touch()
    assert read(tmp_path) == (NUMBERS, TAGS, VECTORS.tolist())
    (tmp_path / "photo.jpg").touch()
    assert pieces(tmp_path) is None


def test_rows_need_neither_names_nor_tags(tmp_path):
    write_parts(tmp_path, TABLE.select(["embedding"]), 25)
    assert read(tmp_path) == (NUMBERS, [[]] * ROWS, VECTORS.tolist())


def test_a_column_that_names_the_folders_may_hold_the_tags(tmp_path):
    table = TABLE.set_column(1, "label", [["cat", "big dog"] * 30]).append_column(
        "part", [[1] * 60]
    )
    pq.write_to_dataset(table, tmp_path, partition_cols=["label", "part"])
    names, tags, _ = read(tmp_path, tag_separator="none")
    assert dict(zip(names, tags, strict=True)) == {
        name: [tag] for name, tag in zip(NAMES, ["cat", "big dog"] * 30, strict=True)
    }


def test_all_parts_are_split_alike(tmp_path):
    cells = ["sea;sky"] * 55 + ["Paris, France"] * 5
    write_parts(tmp_path, TABLE.set_column(1, "tags", [cells]))
    assert read(tmp_path)[1][-1] == ["Paris, France"]


def test_a_part_that_contradicts_the_sample_stops_the_run(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_files, "SAMPLE_ROWS", 8)
    write_parts(tmp_path, TABLE.set_column(1, "tags", [["sea"] * 59 + ["sea;sky"]]))
    with pytest.raises(DistldaError, match=r"part\.11\.parquet has ';' .*--tag-separator"):
        read(tmp_path)
    assert read(tmp_path, tag_separator=";")[1][-1] == ["sea", "sky"]


@pytest.mark.parametrize(
    ("other", "message"),
    [
        (TABLE.drop_columns("tags"), "differ in the column 'tags'"),
        (TABLE.set_column(1, "tags", [TAGS]), "differ in the type of a column"),
        (TABLE.set_column(2, "embedding", [list(VECTORS[:, :5])]), "5 values where .* have 12"),
        (TABLE.set_column(2, "embedding", [CELLS]), "holds string, unlike"),
    ],
)
def test_a_part_with_other_columns_is_named(tmp_path, other, message):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    pq.write_table(other, tmp_path / "b.parquet")
    with pytest.raises(DistldaError, match=message):
        read(tmp_path)


@pytest.mark.parametrize(("drop", "changed"), [([], 1), (["id"], 3)])
def test_a_version_changes_with_what_the_rows_depend_on(tmp_path, drop, changed):
    table = TABLE.drop_columns(drop)
    write_parts(tmp_path, table, 20)

    def versions(**options):
        return {piece.version for piece in pieces(tmp_path, **options)}

    before = versions()
    assert versions() == before
    assert not versions(tag_separator="none") & before
    pq.write_table(table[:19], tmp_path / "part.0.parquet")
    assert len(versions() - before) == changed


def test_a_version_changes_with_the_files_beside(tmp_path):
    (tmp_path / "t.dat").write_text("1 0:1\n")
    seen = {pieces(tmp_path / "t.dat")[0].version}
    for name, text in (("t.tags", "sea"), ("vocab.txt", "wave"), ("t.tags", "skies")):
        (tmp_path / name).write_text(text)
        seen.add(pieces(tmp_path / "t.dat")[0].version)
    assert len(seen) == 4


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"sku": NAMES}, NAMES),
        ({"article": NAMES, "split": ["train", "test"] * 30, "colour": ["red"] * 60}, NAMES),
        ({"product_id": range(60), "title": [f"a {n}" for n in NAMES]}, list(map(str, range(60)))),
        (
            {"colour": ["red"] * 60, "price": np.arange(60) / 2, "__index_level_0__": range(60)},
            NUMBERS,
        ),
    ],
)
def test_a_key_names_the_rows(tmp_path, columns, expected):
    table = pa.table(columns | {"tags": CELLS, "embedding": list(VECTORS)})
    pq.write_table(table, tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet")[0] == expected


@pytest.mark.parametrize(
    "columns",
    [{"sku": NAMES, "url": NAMES[::-1]}, {"sku ": NAMES, "ean_code": range(60)}],
)
def test_two_keys_stop_the_run_until_one_is_named(tmp_path, columns):
    pq.write_table(pa.table(columns | {"embedding": list(VECTORS)}), tmp_path / "t.parquet")
    with pytest.raises(DistldaError, match=r"'sku ?' or .*--image-column"):
        pieces(tmp_path / "t.parquet")
    assert read(tmp_path / "t.parquet", image_column="sku")[0] == NAMES
    assert read(tmp_path / "t.parquet", image_column="none")[0] == NUMBERS
    with pytest.raises(DistldaError, match="no column named 'skew'"):
        pieces(tmp_path / "t.parquet", image_column="skew")


@pytest.mark.parametrize("value", [1e19, -2e15, 1e300])
def test_a_value_too_large_to_square_is_refused(tmp_path, value):
    vectors = VECTORS.astype(float)
    vectors[41, 3] = value
    table = TABLE.set_column(2, "embedding", [list(vectors)])
    pq.write_table(table, tmp_path / "t.parquet", row_group_size=9)
    with pytest.raises(DistldaError, match=r"row 42, called 'item41', .*the limit of 1e\+15"):
        read(tmp_path / "t.parquet")


def plain_frame(prefix="f"):
    # In the order of text, where f10 comes before f2.
    columns = {f"{prefix}{at}": VECTORS[:, at].astype(float) for at in sorted(range(12), key=str)}
    return pd.DataFrame({"sku": NAMES, "price": np.arange(ROWS) / 7, **columns, "tags": CELLS})


@pytest.mark.parametrize("prefix", ["f", "", "emb_"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("t.parquet", None),
        ("t.csv", {}),
        ("t.csv", {"sep": ";", "decimal": ",", "encoding": "utf-8-sig", "lineterminator": "\r\n"}),
        ("t.tsv", {"sep": "\t", "index": False}),
    ],
)
def test_numbered_columns_are_an_embedding(tmp_path, name, options, prefix):
    frame, path = plain_frame(prefix), tmp_path / name
    frame.to_parquet(path) if options is None else frame.to_csv(path, **options)
    assert read(path) == (NAMES, TAGS, VECTORS.tolist())
    # A model asks for its features by the name that it stored.
    name = next(pieces(path)[0].batches()).specs[0].name
    assert read(path, features=[name])[2] == VECTORS.tolist()


def test_other_columns_of_numbers_must_be_named(tmp_path):
    frame = pd.DataFrame(VECTORS[:, :3].astype(float), columns=["red", "green", "blue"])
    frame.assign(tags=CELLS).to_csv(tmp_path / "t.csv", index=False)
    with pytest.raises(DistldaError, match="--features 'red,green,blue'"):
        pieces(tmp_path / "t.csv")
    for features in (["red,green,blue"], ["red", "green", "blue"]):
        assert read(tmp_path / "t.csv", features=features) == (
            NUMBERS,
            TAGS,
            VECTORS[:, :3].tolist(),
        )


def test_a_cell_that_is_no_number_is_named(tmp_path):
    frame = plain_frame().astype({"f3": object})
    frame.loc[4, "f3"] = "#N/A"
    frame.to_csv(tmp_path / "t.csv")
    with pytest.raises(DistldaError, match=r"row 5, called 'item4', .*missing.* column 'f3'"):
        read(tmp_path / "t.csv")


@pytest.mark.parametrize(
    "text",
    [
        "image,t1,t2,t3\na.jpg,1.0,0.0,1.0\n",
        "image,tags,x1,y1,x2,y2,x3,y3\na.jpg,sea,1.5,2,3,4,5,6\n",
        "image,tags,p1,p2,p3\nhere.jpg,sea,0.5,0.2,0.3\n",
    ],
)
def test_a_manifests_numbers_are_no_features(tmp_path, text):
    (tmp_path / "here.jpg").touch()
    (tmp_path / "m.csv").write_text(text)
    assert pieces(tmp_path / "m.csv") is None


@pytest.mark.parametrize("array", [VECTORS, np.asfortranarray(VECTORS), VECTORS.astype(">f8")])
def test_an_array_takes_names_and_tags_from_beside_it(tmp_path, array):
    np.save(path := tmp_path / "t.npy", array)
    assert read(path) == (NUMBERS, [[]] * ROWS, VECTORS.tolist())
    (tmp_path / "t.tags").write_text("\r\n".join(CELLS))
    assert read(path) == (NUMBERS, TAGS, VECTORS.tolist())
    plain_frame()[["sku", "tags"]].to_csv(tmp_path / "t.csv")
    assert read(path) == (NAMES, TAGS, VECTORS.tolist())
    plain_frame()[["sku", "tags"]][1:].to_csv(tmp_path / "t.csv")
    with pytest.raises(DistldaError, match=r"has 59 rows .* has 60"):
        read(path)


def test_an_array_that_is_cut_or_pickled_is_refused(tmp_path):
    np.save(tmp_path / "cut.npy", VECTORS)
    os.truncate(tmp_path / "cut.npy", 1000)
    np.save(tmp_path / "pickled.npy", np.array([{}, []], object))
    for name in ("cut.npy", "pickled.npy"):
        with pytest.raises(DistldaError, match="is not a whole array of numbers"):
            read(tmp_path / name)


@pytest.mark.parametrize("name", ["parts", "t.csv", "t.npy"])
def test_a_table_in_a_bucket_reads_as_on_disk(tmp_path, bucket, name):
    (tmp_path / "parts").mkdir()
    write_parts(tmp_path / "parts", TABLE, 25)
    plain_frame().to_csv(tmp_path / "t.csv")
    np.save(tmp_path / "t.npy", VECTORS)
    for path in tmp_path.rglob("*.*"):
        files.write(f"{bucket}/{path.relative_to(tmp_path)}", path.read_bytes())
    assert read(f"{bucket}/{name}") == (NAMES, TAGS, VECTORS.tolist())
