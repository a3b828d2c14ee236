"""Small sources that are quick to ingest, and reading what a store holds."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

import distlda

COLOURS = {"red": (200, 40, 40), "green": (40, 200, 40), "blue": (40, 40, 200)}


def paint(path, number):
    """A small picture that no other number gives. Its tag is `tag_of(number)`."""
    noise = np.random.default_rng(number).integers(-40, 40, (12, 12, 3))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray((noise + COLOURS[tag_of(number)]).astype(np.uint8)).save(path)
    return path


def tag_of(number):
    return list(COLOURS)[number % 3]


def library(folder, numbers, suffix=".png"):
    for number in numbers:
        paint(folder / f"{number:04d}{suffix}", number)
    return folder


def manifest(path, folder, numbers):
    rows = (f"{folder.name}/{number:04d}.png,{tag_of(number)}\n" for number in numbers)
    path.write_text("image,tags\n" + "".join(rows))
    return path


def write_table(path, numbers, name="{}".format):
    """A feature table whose row for a number is always the same."""
    rows = [np.random.default_rng(n).normal(np.eye(4)[n % 3] * 3).tolist() for n in numbers]
    columns = {"id": list(map(name, numbers)), "tags": list(map(tag_of, numbers)), "vector": rows}
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)
    return path


def features_by_name(store):
    dataset = distlda.open_store(store)
    names = dataset["image"].values
    assert len(set(names)) == len(names)
    return dict(zip(names, map(bytes, dataset["features"].values), strict=True))


def counts(summary):
    return [summary[key] for key in ("images", "computed", "reused", "failed")]
