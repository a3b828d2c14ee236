"""Which columns of a manifest are its tags, and what the syntax in their cells means."""

import csv
import json

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from distlda import DistldaError
from distlda.sources.annotations import read_json_source
from distlda.sources.manifest import find_rules, how_read, read_manifest
from distlda.sources.reading import Reading
from distlda.sources.separators import choose_separator, count_separators
from distlda.sources.tags import split_cells


def tags_of(path, use="needed", **options):
    return read_manifest(str(path), Reading(**options), use)["tags"].to_pylist()


@pytest.fixture
def from_csv(tmp_path):
    def read(text, **options):
        (tmp_path / "m.csv").write_text(text.replace(" / ", "\n"))
        return tags_of(tmp_path / "m.csv", **options)

    return read


@pytest.mark.parametrize("face", [";)", ";d", ";-)", ":|", "|_|", ";_;", "wink ;)", "wink;)"])
def test_a_face_separates_nothing(face):
    assert split_cells(["cat, sofa", f"dog, {face}, sun"]) == [
        ["cat", "sofa"],
        ["dog", face, "sun"],
    ]


@pytest.mark.parametrize("mark", ";|")
def test_one_odd_cell_does_not_choose_the_separator(mark):
    cells = ["cat, sofa", "dog, grass", f"tea{mark} cake, table"]
    with pytest.raises(DistldaError, match=r"2 images have ','.*--tag-separator ','"):
        split_cells(cells)
    assert split_cells(cells, ",")[2] == [f"tea{mark} cake", "table"]


def test_one_comma_does_not_join_tags_that_spaces_separate(from_csv):
    text = 'image,tags / a,cat sofa indoors / b,dog grass sun / c,"cat hello, world"'
    with pytest.raises(DistldaError, match="'cat sofa indoors' may be one tag or several"):
        from_csv(text)
    breeds = "image,tags / a,golden retriever / b,labrador retriever / c,pug;toy poodle"
    assert from_csv(breeds) == [["golden retriever"], ["labrador retriever"], ["pug", "toy poodle"]]


def test_the_counts_of_a_columns_pieces_add_up():
    pieces = [pa.array(["a;b", None, "c, d"]), pa.array(["e;f, g", "['h', 'i']", ""])]
    total = count_separators(pieces[0]) + count_separators(pieces[1])
    assert total == count_separators(pa.chunked_array(pieces)) == {";": 2, ",": 1}
    assert choose_separator(total, "here") == ";"


@pytest.mark.parametrize("mark", "\uff0c\u3001\uff1b\u060c")
def test_wide_marks_split(mark):
    assert split_cells([f"猫{mark}沙发", "草"]) == [["猫", "沙发"], ["草"]]


@pytest.mark.parametrize(
    ("cell", "expected"),
    [
        (r"(cat:1.2), poster \(object\)", ["cat", "poster (object)"]),
        ("((cat)), [dog], {{sun}}, (sea: .5)", ["cat", "dog", "sun", "sea"]),
        ("(cat, red sofa:1.3), (dog:0), (sun:-1)", ["cat", "red sofa"]),
        (r"(poster \(object\):1.1), (jaguar (car))", ["poster (object)", "jaguar (car)"]),
        ("16:9, (a) and (b), :), (:, smile :)", ["16:9", "(a) and (b)", ":)", "(:", "smile :)"]),
        ("[cat, dog]", ["cat", "dog"]),
        ("{cat,dog}", ["cat", "dog"]),
        ("[3, 17]", ["3", "17"]),
        ("[ 3 17]", ["3", "17"]),
        ("[np.int64(3), np.str_('sea')]", ["3", "sea"]),
        ("['sea' 'it\\'s, blue']", ["sea", "it's, blue"]),
        ("('sea', 'sky')", ["sea", "sky"]),
        ('c("sea", "sky")', ["sea", "sky"]),
        ("set()", []),
        ('["caf\\u00e9", null]', ["café"]),
        ('{"choices":["cat","sofa"]}', ["cat", "sofa"]),
        ('[{"x": 1.5, "width": 20, "rectanglelabels": ["cat"]}]', ["cat"]),
        ("[{'id': 7, 'name': 'cat'}, {'name': 'dog', 'confidence': 0}]", ["cat"]),
        ('[{"name": null, "confidence": 1}]', []),
        ('{"cat": true, "dog": false}', ["cat"]),
        ('[["cat", 1], ["dog", 0]]', ["cat"]),
    ],
)
def test_syntax_is_no_tag(cell, expected):
    assert split_cells([cell, "plain"]) == [expected, ["plain"]]


def test_the_separator_none_takes_a_cell_as_it_is():
    assert split_cells(["(cat:1.2)", '{"cut'], "none") == [["(cat:1.2)"], ['{"cut']]


@pytest.mark.parametrize(
    ("cell", "message"),
    [
        ('{"choices":["cat","so', "not a whole one"),
        ('{"who": "me", "what": "cat"}', "the fields 'who', 'what'"),
        ('[{"name": "cat", "score": 0.4}]', "--min-confidence"),
        ("[0, 1, 0]", "a number for every tag"),
        ("[0.25 0.75]", "a number for every tag"),
        ("[True, False]", "a number for every tag"),
    ],
)
def test_doubtful_syntax_stops_the_run(tmp_path, cell, message):
    with open(tmp_path / "m.csv", "w", newline="") as stream:
        csv.writer(stream).writerows([("image", "tags"), ("a", cell), ("b", cell)])
    with pytest.raises(DistldaError, match=message):
        tags_of(tmp_path / "m.csv")
    assert tags_of(tmp_path / "m.csv", "unused") == [[], []]


RECORDS = [
    {"image": "a", "tags": [{"name": "cat", "score": 0.9}, {"name": "dog", "score": 0.2}]},
    {"image": "b", "tags": [{"name": "sea, rough", "score": 0.5}], "exif": {"a": "x", "b": "y"}},
    {"image": "c", "tags": None},
]


def test_tag_objects_read_alike_in_json_lines_an_array_and_parquet(tmp_path):
    (tmp_path / "m.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    (tmp_path / "m.json").write_text(json.dumps(RECORDS, indent=1), "utf-8-sig")
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "m.parquet")
    expected = [["cat"], ["sea, rough"], []]
    assert tags_of(tmp_path / "m.jsonl", min_confidence=0.5) == expected
    assert tags_of(tmp_path / "m.parquet", min_confidence=0.5) == expected
    folder, table = read_json_source(str(tmp_path / "m.json"), Reading(min_confidence=0.5))
    assert (folder, table["tags"].to_pylist()) == (str(tmp_path), expected)


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("image,tag,Confidence / a,cat,1 / a,dog,0 / b,dog,1.0", {}, [["cat"], [], ["dog"]]),
        ("image,tag,verdict / a,cat,yes / b,dog,no", {}, [["cat"], []]),
        ("image,tag,present / a,cat,1 / a,dog,-1", {}, [["cat"], []]),
        ("image;tag;conf / a;cat;0,9 / b;dog;20%", {"min_confidence": 0.5}, [["cat"], []]),
        ("image,tags,score / a,cat,4.5 / b,dog,0", {}, [["cat"], ["dog"]]),
        ("image,labels,is_valid / a,cat,True / b,dog,False", {}, [["cat"], ["dog"]]),
        ("image,cat,dog,is_train,fold / a,1,0,1,0 / b,0,1,0,1", {}, [["cat"], ["dog"]]),
        ("image,bus,train / a,1,0 / b,0,1", {}, [["bus"], ["train"]]),
        (",image,cat / 0,a,1 / 1,b,0", {}, [["cat"], []]),
        ("image,hat,scarf / a,1,0 / b,-1,1 / c,-1.0,", {}, [["hat"], ["scarf"], []]),
        ("image,year,hat / a,-1,1 / b,-1,0 / c,2020,0", {}, [["hat"], [], []]),
        ("image,breed,ok / a,pug,1 / b,lab,0", {"yes_no_columns": ["*"]}, [["ok"], []]),
        ("image,has_a,has_b,ok / a,1,0,1", {"yes_no_columns": ["HAS_*"]}, [["has_a"]]),
        ("image,a,b / x,.9,.1", {"yes_no_columns": ["*"], "min_confidence": 0.5}, [["a"]]),
    ],
)
def test_the_right_columns_become_the_tags(from_csv, text, options, expected):
    assert from_csv(text, **options) == expected


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,labels,checked,sharp / a,cat,1,0 / b,dog,0,1", "--tags-column 'labels'"),
        ("image,breed,checked / a,pug,True / b,lab,False", "--tags-column 'breed'"),
        ("image,breed,is_sharp,isDark / a,pug,1,0 / b,lab,0,1", "--tags-column 'breed'"),
        ("image,hat / a,1 / b,-1 / c,-1 / d,?", "'hat' holds '\\?'"),
        ("image,tag,score,score / a,cat,1,0 / a,dog,0,1", "several columns named 'score'"),
        ("image,tag,confidence / a,cat,0.9 / b,dog,0.1", "'confidence' .*--min-confidence"),
        ("image,tag,score / a,cat,0.9 / a,dog,0.1", "'score' .*--min-confidence"),
    ],
)
def test_columns_that_could_be_read_two_ways_stop_the_run(from_csv, text, message):
    with pytest.raises(DistldaError, match=message):
        from_csv(text)


def test_a_manifest_says_how_it_was_read(tmp_path):
    (tmp_path / "m.csv").write_text("image,Tags,conf\na,cat;dog,1\n")
    table = read_manifest(str(tmp_path / "m.csv"), Reading())
    assert how_read(table) == "the column 'Tags', split at ';', where 'conf' is 1"


def test_parts_of_a_manifest_follow_one_rule(tmp_path):
    parts = {"a": ["sea;sky", "sun;sand", "sea"], "b": ["sea", "Paris, France"]}
    for name, cells in parts.items():
        pq.write_table(pa.table({"image": cells, "tags": cells}), tmp_path / f"{name}.parquet", 1)
    urls = [str(tmp_path / f"{name}.parquet") for name in parts]
    table = read_manifest(urls[1], Reading(), "needed", [1], find_rules(urls, Reading(), "needed"))
    assert table["tags"].to_pylist() == [["Paris, France"]]


@pytest.mark.parametrize(
    ("numbers", "kind"),
    [([1, -1], {"names": ["cat", "dog, small"]}), ([[1], []], [{"names": ["cat", "dog, small"]}])],
)
def test_hugging_faces_classes_have_their_names(tmp_path, numbers, kind):
    images = [{"bytes": b"x", "path": "a.jpg"}, {"bytes": b"y", "path": None}]
    metadata = {"huggingface": json.dumps({"info": {"features": {"label": kind}}})}
    table = pa.table({"image": images, "label": numbers}, metadata=metadata)
    pq.write_table(table, tmp_path / "m.parquet")
    found = read_manifest(str(tmp_path / "m.parquet"), Reading()).to_pydict()
    assert found == {"image": ["a.jpg", "2"], "tags": [["dog, small"], []]}


@pytest.mark.parametrize("column", ["file_name", "image"])
def test_hugging_faces_metadata_files(tmp_path, column):
    (tmp_path / "metadata.csv").write_text(f"{column},tags\na.jpg,cat\n")
    (tmp_path / "metadata.jsonl").write_text(json.dumps({column: "a.jpg", "tags": ["cat"]}))
    assert tags_of(tmp_path / "metadata.csv") == tags_of(tmp_path / "metadata.jsonl") == [["cat"]]


def test_a_workbook(tmp_path):
    book, path = openpyxl.Workbook(), tmp_path / "m.xlsx"
    book.active.append(["Read me first"])
    rows = [["Our photos"], [], [None, "Image", "Tags"], [None, "a.jpg", "sea;café\nsky"]]
    sheet = book.create_sheet("Photos")
    for row in [*rows, [], [None, 7, 2024], [None, "c.jpg"]]:
        sheet.append(row)
    book.save(path)
    assert read_manifest(str(path), Reading()).to_pydict() == {
        "image": ["a.jpg", "7", "c.jpg"],
        "tags": [["sea", "café", "sky"], ["2024"], []],
    }
    book.copy_worksheet(sheet)
    book.save(path)
    with pytest.raises(DistldaError, match=r"several sheets \(Photos, Photos Copy\)"):
        tags_of(path)
    path.write_bytes(path.read_bytes()[:500])
    with pytest.raises(DistldaError, match="cannot be read as a workbook"):
        tags_of(path)


@pytest.mark.parametrize(("part", "field"), [("images", "file_name"), ("categories", "name")])
def test_coco_refuses_one_id_for_two_things(tmp_path, part, field):
    coco = {
        "images": [{"id": 1, "file_name": "a.jpg"}] * 2,
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [{"image_id": 1, "category_id": 1}],
    }
    (tmp_path / "c.json").write_text(json.dumps(coco))
    table = read_json_source(str(tmp_path / "c.json"), Reading())[1]
    assert table.to_pylist() == [{"image": "a.jpg", "tags": ["cat"]}]
    coco[part].append({"id": "1", field: "other"})
    (tmp_path / "c.json").write_text(json.dumps(coco))
    with pytest.raises(DistldaError, match=r"id 1 to both .* and 'other'"):
        read_json_source(str(tmp_path / "c.json"), Reading())
