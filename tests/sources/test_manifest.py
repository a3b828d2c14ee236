import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distlda import DistldaError
from distlda.sources.tags import MAX_TAGS, choose_vocabulary, split_cells
from tests.support.listings import list_once

CLEAN = [("in/a.jpg", ["blue sky", "café"]), ("in/b.jpg", ["NA"]), ("in/c.jpg", [])]


def listed(path, column="tags", **options):
    table, _ = list_once(path, tags_column=column, **options)
    return [(row["url"].removeprefix(f"{path.parent}/"), row["tags"]) for row in table]


@pytest.mark.parametrize(
    "text",
    [
        "image,tags\nin/a.jpg,blue sky;café\nin/b.jpg,NA\nin/c.jpg,\n",
        "\ufeffImage , TAGS\r\nin\\a.jpg , blue\u00a0sky ; cafe\u0301;\r\n"
        "\r\n,\r\nin\\b.jpg,NA\r\nin\\c.jpg",
        "image,tags\rin/a.jpg,blue sky|café\rin/b.jpg,NA\rin/c.jpg,\r",
        'sep=;\nimage;tags;;\nin/a.jpg;"blue sky;café";;\nin/b.jpg;NA;;\nin/c.jpg;;;\n',
        "image;tags\nin/a.jpg\0;blue sky, café\0\nin/b.jpg;NA\nin/c.jpg;\n",
        "Our photos, 2026\n\nid\ttags\timage\n"
        "1\tblue sky;café\t./in/a.jpg\n2\tNA\tin/b.jpg\n3\t\tin/c.jpg\n",
        '"image","tags"\n"in/a.jpg","blue sky\ncafé"\n'
        '"in/b.jpg","NA"\n"image","tags"\n"in/c.jpg",""\n',
        "image,blue sky,café,NA,note\nin/a.jpg,1,TRUE,0,x y\nin/b.jpg,0,,1.0,\nin/c.jpg,0,0,0,z\n",
        "Image\nImage,Tag\nin/a.jpg,blue sky\nin/a.jpg,café\nin/b.jpg,NA\nin/c.jpg,\n",
        "image,tags\nin/a.jpg,\"['blue sky', 'café']\"\nin/b.jpg,['NA']\nin/c.jpg,[]\n",
        'image, tags\nin/a.jpg, "blue sky, café"\nin/b.jpg, "NA"\nin/c.jpg, ""\n',
        "image,tags\nin/a.jpg,blue sky\nin/b.jpg,NA\n"
        "in/../in/a.jpg,café\nin/a.jpg,café\nin/c.jpg,\n",
    ],
)
def test_a_manifest_reads_the_same_however_it_was_saved(tmp_path, text):
    (tmp_path / "m.csv").write_bytes(text.encode())
    assert listed(tmp_path / "m.csv") == CLEAN


@pytest.mark.parametrize("tags", [[t for _, t in CLEAN], ["blue sky;café", "NA", None]])
def test_parquet_holds_tags_as_lists_or_text(tmp_path, tags):
    pq.write_table(
        pa.table({"Image": [i for i, _ in CLEAN], "labels": tags}), tmp_path / "m.parquet"
    )
    assert listed(tmp_path / "m.parquet", "labels") == CLEAN


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no column named 'image'"),
        (b"file,tags\na.jpg,sky\n", "no column named 'image'"),
        (b"image,tags\n", "No images found"),
        (b"image,tags\na.jpg,sky\nb.jpg,sky,sea\n", "line 3, has more cells"),
        (b"image,tags\na.jpg,sky\n,sea\n", "line 3, has tags but no image"),
        (b'image,tags\na.jpg,sky\nb.jpg,"sea\nc.jpg,sun\n', "after line 2.*quotes"),
        (b"image,tags\na.jpg,caf\xe9\n", "line 2, is not UTF-8"),
        ("image,tags\n".encode("utf-16"), "line 1, is not UTF-8"),
        (b"image,tags\na.jpg,sky sea\nb.jpg,sea\n", "'sky sea' may be .* --tag-separator space"),
        (b"image,sky\n" + b"a.jpg,1e0\n" * 2 + b"Total,2\n", "row 3 .*'sky' holds '2'"),
        (b"image,tags,Tags\na.jpg,sky,sea\n", "2 columns named 'tags'"),
        (b"image\ns3://key:hunter2@bucket/a.jpg\n", "^A URL holds a password(?!.*hunter2)"),
        (b"image\nhttp://127.0.0.1/a.jpg?X-Amz-Signature=hunter2\n", "^A URL holds(?!.*hunter2)"),
    ],
)
def test_a_doubtful_manifest_names_its_fault(tmp_path, content, message):
    (tmp_path / "m.csv").write_bytes(content)
    with pytest.raises(DistldaError, match=message):
        listed(tmp_path / "m.csv")


def test_json_lines(tmp_path):
    lines = '\ufeff{"Image": "in/a.jpg", "tags": ["blue sky", "café"]}\r\n\r\n'
    (tmp_path / "m.jsonl").write_text(
        lines + '{"Image": "in/b.jpg", "tags": "NA"}\n{"Image": "in/c.jpg"}'
    )
    assert listed(tmp_path / "m.jsonl") == CLEAN
    (tmp_path / "m.jsonl").write_text(lines + '{"Image": "in/b')
    with pytest.raises(DistldaError, match="line 3, is not one JSON object"):
        listed(tmp_path / "m.jsonl")


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_options_name_the_columns_and_the_encoding(tmp_path, encoding):
    text = "File\tKeywords\r\nin/a.jpg\tblue sky;café\r\nin/b.jpg\tNA\r\nin/c.jpg\t\r\n"
    (tmp_path / "m.txt").write_bytes(text.encode(encoding))
    assert listed(tmp_path / "m.txt", "keywords", image_column="file", encoding=encoding) == CLEAN


@pytest.mark.parametrize(
    ("cells", "separator", "expected"),
    [
        (["007", "null", "1.50"], None, [["007"], ["null"], ["1.50"]]),
        (["blue sky", "sea", "dog"], None, [["blue sky"], ["sea"], ["dog"]]),
        (["sky  sea", "sea"], "space", [["sky", "sea"], ["sea"]]),
        (["sky sea", '"Paris, France"'], "none", [["sky sea"], ["Paris, France"]]),
    ],
)
def test_cells_are_text(tmp_path, cells, separator, expected):
    (tmp_path / "m.csv").write_text(
        "image,tags\n" + "".join(f"{i}.jpg,{c}\n" for i, c in enumerate(cells))
    )
    assert [tags for _, tags in listed(tmp_path / "m.csv", tag_separator=separator)] == expected


def test_a_table_like_a_result_gives_tags_only_to_a_step_that_needs_them(tmp_path):
    (tmp_path / "m.csv").write_text("image,rank,tag,score\na.jpg,1,sky,0.9\nb.jpg,1,sea,0.8\n")
    assert listed(tmp_path / "m.csv", use="stored") == [("a.jpg", []), ("b.jpg", [])]
    assert listed(tmp_path / "m.csv") == [("a.jpg", ["sky"]), ("b.jpg", ["sea"])]


def test_an_accent_is_found_however_the_disk_spells_it(tmp_path):
    (tmp_path / "cafe\u0301.jpg").touch()
    (tmp_path / "m.csv").write_text("image\ncaf\u00e9.jpg\n")
    assert listed(tmp_path / "m.csv") == [("cafe\u0301.jpg", [])]


def test_one_separator_holds_for_a_column():
    assert split_cells(["Paris, France", "sky;sea"]) == [["Paris, France"], ["sky", "sea"]]


def test_spellings_of_a_tag_become_the_commonest():
    assert choose_vocabulary({"Sky": 1, "sky": 2, "STRASSE": 1, "Straße": 3}) == ["sky", "Straße"]
    with pytest.raises(DistldaError, match="the limit is 20,000"):
        choose_vocabulary(dict.fromkeys(map(str, range(MAX_TAGS + 1)), 1))


def test_a_folder_gives_each_picture_once(tmp_path):
    for name in ("a.JPG", "x.jpg/a.png", "._a.JPG", ".cache/b.jpg", "@eaDir/c.jpg", "notes.tar"):
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).touch()
    (tmp_path / "x.jpg/loop").symlink_to(tmp_path)
    (tmp_path / "alias").symlink_to(tmp_path / "x.jpg")
    rows, passed_over = list_once(tmp_path)
    assert [row["image"] for row in rows] == ["a.JPG", "x.jpg/a.png"]
    assert passed_over == {".tar": 1}
