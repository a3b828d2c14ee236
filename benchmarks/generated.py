"""Generated inputs: stores of features, and photos that are crops of real ones."""

import csv
import io
import random
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image
from scipy.sparse import csr_array

import distlda
from distlda.commands.drawing import draw_collection
from distlda.methods.data import Rows
from distlda.storage.blocks import spans

PART_ROWS = 65_536


def stand_in_data(folder):
    """A few generated pictures in the layout of the real data sets, for `--tiny`."""
    for name in ("corel5k", "mirflickr", "flickr8k", "espgame-tags"):
        for split, count in (("train", 40), ("test", 12)):
            draw_collection(str(folder / name), split, count)
    return folder


def esp_table(data, folder, rows, width, tags=268):
    """Add Parquet parts with these `rows` of an endless table, whose tags follow ESP-Game's lists.

    More tags come from shifted copies of its own. A row's features depend on its tags.
    """
    with open(data / "espgame-tags/train.csv") as stream:
        lists = [row["tags"].split(";") for row in csv.DictReader(stream) if row["tags"]]
    number = {tag: i for i, tag in enumerate(sorted(set().union(*lists)))}
    starts = np.cumsum([0, *map(len, lists)])
    flat = np.array([number[tag] for own in lists for tag in own])
    rng = np.random.default_rng(0)
    moves, scenes = (rng.standard_normal((count, width), np.float32) for count in (tags, 500))
    favourite, names = rng.integers(500, size=(tags, 8)), [f"tag{n:04d}" for n in range(tags)]
    folder.mkdir(parents=True, exist_ok=True)
    for first in range(rows.start, rows.stop, PART_ROWS):
        own, rng = np.arange(first, min(rows.stop, first + PART_ROWS)), np.random.default_rng(first)
        edges, places = spans(starts[own % len(lists)], starts[own % len(lists) + 1])
        shifts = len(number) * rng.integers(-(-tags // len(number)), size=len(own))
        drawn = (flat[places] + shifts.repeat(np.diff(edges))) % tags
        has_tag = csr_array((np.ones(len(drawn), np.float32), drawn, edges), (len(own), tags))
        features = rng.standard_normal((len(own), width), np.float32)
        features += 0.5 * scenes[favourite[drawn[edges[:-1]], rng.integers(8, size=len(own))]]
        features += 4 / width**0.5 * (has_tag @ moves)
        columns = {
            "image": [f"generated/{row:09d}.jpg" for row in own.tolist()],
            "tags": pa.ListArray.from_arrays(edges.astype(np.int32), pa.array(names).take(drawn)),
            "features": pa.FixedSizeListArray.from_arrays(features.ravel(), width),
        }
        options = {"compression": "none", "use_dictionary": ["tags.list.element"]}
        pq.write_table(pa.table(columns), folder / f"part-{first:09d}.parquet", **options)
    return folder


def esp_file(data, path, rows, width, tags):
    """`esp_table` as a single file, which is all that the earlier release reads."""
    if not path.exists():
        parts = sorted(esp_table(data, path.with_suffix(".parts"), rows, width, tags).iterdir())
        options = {"compression": "none", "use_dictionary": False}
        with pq.ParquetWriter(path, pq.read_schema(parts[0]), **options) as writer:
            for part in parts:
                writer.write_table(pq.read_table(part), row_group_size=16_384)
        shutil.rmtree(parts[0].parent)
    return path


def esp_store(data, path, images, width, tags=268):
    if not path.exists():
        table = esp_table(data, path.with_suffix(".table"), range(images), width, tags)
        distlda.ingest(table, path)
        shutil.rmtree(table)
    return path


def generated_rows(count, seed, tags, width):
    """Each row has three tags, of which some are far commoner than others, and a scene."""
    world, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    moves, scenes = (world.standard_normal((n, width), np.float32) for n in (tags, 16))
    drawn = (tags * rng.random(3 * count) ** 2).astype(int)
    has_tag = csr_array(
        (np.ones(3 * count, bool), (np.arange(count).repeat(3), drawn)), (count, tags)
    )
    features = rng.standard_normal((count, width), np.float32) + rng.choice(scenes, count)
    features += 0.3 * (has_tag @ moves)
    return Rows(features, has_tag, rng.integers(2**64, size=count, dtype=np.uint64))


def crops(data, folder, count):
    """`count` different JPEGs cut from Corel-5K's training photos, and their manifest."""
    manifest = folder / "all.csv"
    if manifest.exists():
        return manifest
    with open(data / "corel5k/train.csv") as stream:
        rows = [row for row in csv.DictReader(stream) if row["tags"]]
    rng, lines = random.Random(0), ["image,tags"]
    for number in range(count):
        row, name = rows[number % len(rows)], f"{number // 1000:03d}/{number:06d}.jpg"
        photo = Image.open(data / "corel5k" / row["image"])
        box = [
            rng.uniform(0, 24),
            rng.uniform(0, 24),
            *(side - rng.uniform(0, 24) for side in photo.size),
        ]
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        photo.resize(photo.size, box=box).save(folder / name, quality=90)
        lines.append(f"{name},{row['tags']}")
    manifest.write_text("\n".join(lines))
    return manifest


def large_photo(source, size=(4000, 3000), seed=0):
    """A small photo enlarged, with a sensor's noise, so that it is as large a JPEG as a phone's."""
    pixels = np.asarray(Image.open(source).convert("RGB").resize(size, Image.Resampling.BICUBIC))
    noise = np.random.default_rng(seed).normal(0, 4, (*pixels.shape[:2], 1)).astype(np.float32)
    stream = io.BytesIO()
    Image.fromarray((pixels + noise).clip(0, 255).astype(np.uint8)).save(stream, "JPEG", quality=90)
    return stream.getvalue()


def mixed_photos(data, folder, count):
    """Crops of MIRFlickr's test photos at 640 x 480, each hundredth at 12 megapixels instead."""
    manifest = folder / f"{count}.csv"
    if manifest.exists():
        return manifest
    with open(data / "mirflickr/test.csv") as stream:
        rows = [row for row in csv.DictReader(stream) if row["tags"]]
    lines = ["image,tags"]
    for number in range(count):
        row, name = rows[number % len(rows)], f"{number // 1000:03d}/{number:06d}.jpg"
        source, rng = data / "mirflickr" / row["image"], random.Random(number)
        lines.append(f"{name},{row['tags']}")
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        if (folder / name).exists():
            continue
        if number % 100 == 0:
            (folder / name).write_bytes(large_photo(source, seed=number))
        else:
            box = [rng.uniform(0, 40) + 88 * (corner > 1) for corner in range(4)]
            photo = Image.open(source).convert("RGB")
            photo.resize((640, 480), Image.Resampling.BILINEAR, box).save(folder / name, quality=90)
    manifest.write_text("\n".join(lines))
    return manifest
