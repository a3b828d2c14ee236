import random

import pytest

from distlda.errors import DistldaError
from distlda.models.tags_file import read_tags_file

DESCRIBED = {"owl": "", "SKU-17": "a red kettle, seen from the side", "Käse": ""}


def read(folder, text, encoding="utf-8"):
    (folder / "tags").write_bytes(text.encode(encoding) if isinstance(text, str) else text)
    return read_tags_file(str(folder / "tags"), encoding)


@pytest.mark.parametrize(
    "text",
    [
        "owl\nSKU-17\ta red kettle, seen from the side\nKäse",
        "\ufeffowl \r\n\r\n# my\r\nSKU-17\ta red kettle,  seen from the side\r\nKa\u0308se\r\nOwl",
        'owl\t\rSKU-17\t"a red kettle, seen from the side"\rKäse\t\r',
        'tag,description\nowl,\nSKU-17,"a red kettle, seen from the side"\nKäse\n,\n',
        "sep=;\nOurs\nDescription;Tag;\n;owl;\na red kettle, seen from the side;SKU-17;\n;Käse;",
        'id\tKeyword\tdescription\n1\towl\n2\tSKU-17\t"a red kettle,\nseen from the side"\n3\tKäse',
        '```csv\ntag,description\nowl,\nSKU-17,"a red kettle, seen from the side"\nKäse,\n```\n',
    ],
    ids=["list", "untidy", "tabs", "csv", "spreadsheet", "other columns", "code fence"],
)
def test_files_as_people_save_them(tmp_path, text):
    assert read(tmp_path, text) == DESCRIBED
    assert read(tmp_path, text.removeprefix("\ufeff"), "utf-16") == DESCRIBED


@pytest.mark.parametrize(
    ("text", "tags"),
    [
        ("[Animals]\n\tBirds\n\t\tOwl\n\t\t\t{Strix}\n", ["Birds", "Owl"]),
        (
            "Animals|Birds|Owl\nlabel\n#sunset\n007\n",
            ["Animals|Birds|Owl", "label", "#sunset", "007"],
        ),
        ("tag\nParis, France\nEvent: wedding\n", ["Paris, France", "Event: wedding"]),
    ],
    ids=["lightroom", "odd names", "one column"],
)
def test_each_line_is_one_tag(tmp_path, text, tags):
    assert read(tmp_path, text) == dict.fromkeys(tags, "")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("owl\ncat, dog\n", "line 2, 'cat, dog' may be one tag, several"),
        ("owl: a bird of the night\n", "line 1"),
        ("tag,description\nowl,a bird, at night\n", "line 2, has more cells"),
        ("tag,description\n,a bird\n", "line 2, has a description but no tag"),
        ('tag,description\nowl,"a bird\ncat,\n', "Check its quotes"),
        ("owl\ta bird\nOwl\ta logo\n", "line 2, gives 'owl' a second description"),
        ("image,tags\na.jpg,owl\n", "lists images"),
        ("\n# nothing\n", "lists no tags"),
        ("Käse".encode("cp1252"), "--encoding"),
        ("owl".encode("utf-16-le"), "--encoding"),
    ],
)
def test_an_unclear_file_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(DistldaError, match=message):
        read(tmp_path, text)


def test_any_text_gives_clean_tags_or_a_message(tmp_path):
    rng, refused = random.Random(0), 0
    pieces = ["tag", "description", "owl", *',;\t|"\n\r\0 #{}']
    for _ in range(300):
        try:
            found = read(tmp_path, "".join(rng.choices(pieces, k=rng.randrange(12))))
        except DistldaError:
            refused += 1
            continue
        assert all(tag and tag == " ".join(tag.split()) for tag in found)
    assert 0 < refused < 300
