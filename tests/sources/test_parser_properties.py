"""What a writer wrote is read back, and a damaged file gives a result or a clear error."""

import csv
import io
import json
import random
import unicodedata
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pytest

from distlda import DistldaError
from distlda.sources.annotations import read_json_source
from distlda.sources.manifest import read_manifest
from distlda.sources.reading import Reading
from distlda.sources.tables.table import find_table
from distlda.sources.tags import split_cells, split_column

WORDS = ["sea", "blue sky", "café", "猫", "NA", "007", "it's", 'a 5" nail', "jaguar (car)", "50%"]
SCRAPS = [
    *(bytes([byte]) for byte in b"\0\r\n\t \"',;|:%?{}[]()\\-.019\xe9\xff"),
    *(b"1e19", b"nan", b"null", b"\\ud800", b"[" * 3000, b"9" * 30, b"@data", b"\xef\xbb\xbf"),
]
SEEDS = range(8)


def draw_tags(rng):
    return [WORDS[:2], *(rng.sample(WORDS, rng.randrange(4)) for _ in range(rng.randrange(1, 9)))]


def write_csv(folder, rng, tags):
    text, mark = io.StringIO(), rng.choice(";|,")
    writer = csv.writer(
        text,
        delimiter=rng.choice(",;\t"),
        lineterminator=rng.choice(["\n", "\r\n", "\r"]),
        quoting=rng.choice([csv.QUOTE_ALL, csv.QUOTE_MINIMAL]),
    )
    writer.writerow(["image", "note", "tags"])
    for number, own in enumerate(tags):
        cell = rng.choice([mark.join, f"{mark} ".join, repr, json.dumps]) if number else mark.join
        writer.writerow([f"{number}.jpg", rng.choice(WORDS), cell(own)])
    (folder / "m.csv").write_bytes(text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig"])))
    return folder / "m.csv"


def write_json_lines(folder, rng, tags):
    forms = [list, lambda own: [{"name": tag, "id": 3} for tag in own], lambda own: {"labels": own}]
    lines = (
        json.dumps({"image": f"{n}.jpg", "tags": rng.choice(forms)(own)}, ensure_ascii=n % 2)
        for n, own in enumerate(tags)
    )
    (folder / "m.jsonl").write_bytes(rng.choice(["\n", "\r\n", "\n\n"]).join(lines).encode())
    return folder / "m.jsonl"


def write_coco(folder, rng, tags):
    ids = rng.sample(range(1000), len(tags))
    coco = {
        "images": [{"id": id_, "file_name": f"{n}.jpg"} for n, id_ in enumerate(ids)],
        "categories": [{"id": n, "name": word} for n, word in enumerate(WORDS)],
        "annotations": [
            {"image_id": id_, "category_id": WORDS.index(tag), "segmentation": [[1, 2]]}
            for id_, own in zip(ids, tags, strict=True)
            for tag in own
        ],
    }
    (folder / "m.json").write_text(json.dumps(coco, indent=rng.choice([None, 1])))
    return folder / "m.json"


def counts_of(tags):
    """Features that a test can work out again from the tags."""
    return np.array([[len(own), 0, sum(map(len, own)) / 2] for own in tags])


def write_arff(folder, rng, tags):
    quoted = ["'{}'".format(word.replace("'", "\\'")) for word in WORDS]
    lines = ["@relation r", *(f"@attribute w{n} numeric" for n in range(3))]
    lines += [*(f"@attribute {word} {{0,1}} % a tag" for word in quoted), "@data"]
    for counts, own in zip(counts_of(tags), tags, strict=True):
        row = [*counts, *(int(word in own) for word in WORDS)]
        sparse = "{" + ", ".join(f"{at} {value}" for at, value in enumerate(row) if value) + "}"
        lines.append(rng.choice([sparse, ",".join(map(str, row))]))
    names = (word.replace('"', "&quot;") for word in WORDS)
    labels = "".join(f'<label name="{name}"/>' for name in names)
    (folder / "m.xml").write_bytes(f"<labels>{labels}</labels>".encode())
    (folder / "m.arff").write_bytes(rng.choice(["\n", "\r\n"]).join(lines).encode())
    return folder / "m.arff"


def write_ldac(folder, rng, tags):
    pairs = (rng.sample([f"{w}:{c:g}" for w, c in enumerate(row)], 3) for row in counts_of(tags))
    (folder / "m.tags").write_bytes("\n".join(map(";".join, tags)).encode())
    (folder / "m.dat").write_text("\n".join(f"3 {' '.join(row)}" for row in pairs))
    return folder / "m.dat"


def write_columns(folder, rng, tags):
    with open(folder / "t.csv", "w", newline="", encoding="utf-8") as stream:
        writer = csv.writer(stream, delimiter=rng.choice(",;\t"))
        writer.writerow(["tags", "f0", "f1", "f2"])
        for own, counts in zip(tags, counts_of(tags), strict=True):
            writer.writerow([";".join(own), *counts])
    return folder / "t.csv"


WRITERS = [write_csv, write_json_lines, write_coco, write_arff, write_ldac, write_columns]


def read(path):
    """The tags, and a feature table's blocks."""
    if pieces := find_table(str(path), Reading(), "needed", wants_images=False):
        batches = list(pieces[0].batches())
        return [own for b in batches for own in b.tags.to_pylist()], [b.blocks[0] for b in batches]
    if path.suffix == ".json":
        return read_json_source(str(path), Reading())[1]["tags"].to_pylist(), []
    return read_manifest(str(path), Reading())["tags"].to_pylist(), []


def damaged(data, rng):
    data = bytearray(data)
    for _ in range(rng.randint(1, 3)):
        at, other = rng.randrange(len(data) + 1), rng.randrange(len(data) + 1)
        scrap = rng.choice([b"", rng.choice(SCRAPS), data[other : other + 20]])
        data[at : at + rng.choice([0, 1, 1, 8, 200])] = scrap
    return bytes(data)


@pytest.mark.parametrize("write", WRITERS)
def test_what_was_written_is_read_back(tmp_path, write):
    for rng in map(random.Random, SEEDS):
        tags = draw_tags(rng)
        found, blocks = read(write(tmp_path, rng, tags))
        assert list(map(sorted, found)) == list(map(sorted, tags))
        for block in blocks:
            dense = block if isinstance(block, np.ndarray) else block.toarray()
            np.testing.assert_array_equal(dense, counts_of(tags))


@pytest.mark.parametrize("write", WRITERS)
def test_a_damaged_file_gives_clean_tags_or_a_clear_error(tmp_path, write):
    rng, read_files = random.Random(0), 0
    for _ in range(60):
        path = write(tmp_path, rng, draw_tags(rng))
        path.write_bytes(damaged(path.read_bytes(), rng))
        with suppress(DistldaError):
            assert all(tag and tag == tag.strip() for own in read(path)[0] for tag in own)
            read_files += 1
    assert 0 < read_files < 60


@pytest.mark.parametrize("seed", SEEDS)
def test_splitting_agrees_with_plain_python(seed):
    rng = random.Random(seed)
    # Only ASCII in some, for which splitting takes a quicker way.
    letters = ["ab;", "abbb ;", "aab ;\t\u00a0e\u0301猫"][seed % 3]
    for _ in range(40):
        cells = [
            "".join(rng.choices(letters, k=rng.randrange(7))) for _ in range(rng.randint(1, 3))
        ]
        pieces = ((" ".join(piece.split()) for piece in cell.split(";")) for cell in cells)
        expected = [[unicodedata.normalize("NFC", tag) for tag in own if tag] for own in pieces]
        assert split_cells(cells, ";") == expected
        assert split_column(pa.array(["(x:0)", *cells])[1:], ";").to_pylist() == expected


def test_a_header_in_cp1252_names_the_option(tmp_path):
    for name, text in (("m.csv", "image,café\na.jpg,1\n"), ("t.csv", "é1,é2,é3\n.1,.2,.3\n")):
        (tmp_path / name).write_bytes(text.encode("cp1252"))
        with pytest.raises(DistldaError, match=r"line 1, is not UTF-8.*--encoding cp1252"):
            read(tmp_path / name)
