"""A loaded model, the guard, precision by tag, search and duplicates.

`--stores DIR` takes NAME/train and NAME/test from there, and spares the encoding. `--split train`
judges on a third of the training images, for choosing settings without the test split.
"""

import csv
import itertools
import random
import shutil
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from PIL import Image

import distlda
from benchmarks.generated import esp_store
from benchmarks.harness import arguments, fresh, report, timed, with_stand_ins
from distlda.descriptors.encoder import load_encoders
from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.errors import StoppedError
from distlda.sources.decode import decode
from distlda.storage.model import ModelFolder
from distlda.storage.snapshots import rows_at_once
from distlda.storage.store import FeatureStore


def _rows(found, name, split):
    """Each tagged image's path and tags."""
    with open(found.data / name / f"{split}.csv") as stream:
        rows = [row for row in csv.DictReader(stream) if row["tags"]]
    return [(str(found.data / name / row["image"]), row["tags"].split(";")) for row in rows]


def _manifest(path, rows):
    with open(path, "w", newline="") as stream:
        lines = ((image, ";".join(tags)) for image, tags in rows)
        csv.writer(stream).writerows([("image", "tags"), *lines])
    return path


def _store(found, name, split):
    store = found.work / f"{name}-{split}.store"
    if not store.exists() and found.stores:
        shutil.copytree(Path(found.stores, name, split), store)
    elif not store.exists():
        distlda.ingest(found.data / name / f"{split}.csv", store, **found.encoder)
    return store


def _train(found, name, rows, model, **options):
    """The other training images are listed with no tag, or they would count as gone."""
    others = {image: [] for image, _ in _rows(found, name, "train")}
    manifest = _manifest(found.work / f"{name}.csv", (others | dict(rows)).items())
    return distlda.train(manifest, model, store=_store(found, name, "train"), **options)


def one_image(found):
    """A file's bytes through a loaded tagger, against decoding and the encoder, turn by turn."""
    model = fresh(found.work / "model")
    _train(found, "flickr8k", _rows(found, "flickr8k", "train"), model)
    tagger, descriptor = distlda.load(model), ModelFolder(str(model)).open().descriptor
    (encode,), size = load_encoders(descriptor), descriptor.spec.blocks[0].encoding.size
    ways = (tagger.predict, lambda data: encode([np.asarray(decode(data, size))]))
    seconds = ([], [])
    for number, (path, _) in enumerate(_rows(found, "flickr8k", "test")[:200]):
        data = Path(path).read_bytes()
        for at in (number % 2, 1 - number % 2):
            started = time.perf_counter()
            ways[at](data)
            seconds[at].append(time.perf_counter() - started)
    whole, alone = 1000 * np.median(seconds, axis=1)
    report("one image", tagger_ms=whole, decoding_and_encoder_ms=alone, ratio=whole / alone)


def _shuffled(rows, share, rng):
    """That share of the images swap their tags."""
    chosen = rng.sample(range(len(rows)), int(share * len(rows)))
    donor = dict(zip(chosen, rng.sample(chosen, len(chosen)), strict=True))
    return [(image, rows[donor.get(at, at)][1]) for at, (image, _) in enumerate(rows)]


def guard(found):
    """The live model has 600 images and lacks a fifth of the tags.

    An ordinary retraining draws 300 to 900 images anew and has every tag. It loses up to a tenth of
    its labels, and up to a tenth of its images swap their tags.
    """
    stopped, model = Counter(), found.work / "model"
    runs = {"ordinary": 1, "shuffled": 1} if found.tiny else {"ordinary": 25, "shuffled": 10}
    for name in ("flickr8k", "mirflickr"):
        pool, rng = _rows(found, name, "train"), random.Random(0)
        later = set(sorted({tag for _, tags in pool for tag in tags})[::5])
        first = rng.sample(pool, min(600, len(pool)))
        _train(found, name, [(i, set(tags) - later) for i, tags in first], fresh(model))
        for kind in (kind for kind, count in runs.items() for _ in range(count)):
            rows = _shuffled(first, 0.5, rng)
            if kind == "ordinary":
                lost = rng.uniform(0, 0.1)
                rows = rng.sample(pool, min(rng.randint(300, 900), len(pool)))
                rows = [(i, [tag for tag in tags if rng.random() > lost]) for i, tags in rows]
                rows = _shuffled(rows, rng.uniform(0, 0.1), rng)
            try:
                _train(found, name, rows, model)
                distlda.rollback(model)
            except StoppedError as error:
                stopped[kind] += error.summary["comparison"]["is_worse"]
    ordinary, shuffled = (2 * count for count in runs.values())
    report("ordinary retrainings", runs=ordinary, wrongly_stopped=stopped["ordinary"])
    report("half the labels shuffled", runs=shuffled, let_through=shuffled - stopped["shuffled"])


def precision(found):
    """MIRFlickr's tags under `--precision 80%`. An image with no label has none of them."""
    rows, truth = (_rows(found, "mirflickr", split) for split in ("train", found.split))
    taught, truth = rows if found.split == "test" else rows[: 2 * len(rows) // 3], dict(truth)
    model, out = fresh(found.work / "model"), fresh(found.work / "tags.parquet")
    _train(found, "mirflickr", taught, model)
    source = found.data / "mirflickr" / f"{found.split}.csv"
    distlda.annotate(
        model, source, out, store=_store(found, "mirflickr", found.split), precision=0.8
    )
    given, right, seen = Counter(), Counter(), dict(taught)
    for row in pq.read_table(out).to_pylist():
        if (path := str(found.data / "mirflickr" / row["image"])) not in seen:
            given[row["tag"]] += 1
            right[row["tag"]] += row["tag"] in truth.get(path, ())
    judged = [right[tag] / count for tag, count in given.items() if count >= 20]
    report(
        "precision by tag",
        tags=len(judged),
        holding=sum(share >= 0.7 for share in judged),
        lowest=min(judged, default=None),
        overall=right.total() / max(1, given.total()),
        recall=right.total() / sum(len(tags) for path, tags in truth.items() if path not in seen),
    )


def _read_features(partition):
    partition.read_blocks(partition.read_rows(["segment", "row"]))


def search(found):
    """Generated rows of 256 features, searched for one of them. Both read from the page cache."""
    rows, width, tags = (1000, 16, 20) if found.tiny else (1_000_000, 256, 20)
    store = esp_store(found.data, found.work / "rows.store", rows, width, tags)
    taught = esp_store(found.data, found.work / "few.store", 500, width, tags)
    model, out = fresh(found.work / "model"), fresh(found.work / "out")
    distlda.train(taught, model, method="ridge")
    distlda.annotate(model, store, out, top_k=1)

    def read():
        stored = FeatureStore(str(store)).open().contents()
        partitions = stored.partitions(rows_at_once(stored.layout.row_bytes))
        with Engine() as engine:
            list(engine.stream(task(_read_features, partition=p) for p in partitions))

    ways = (read, lambda: distlda.search(out, like=f"generated/{rows // 2:09d}.jpg"))
    reading, searching = np.median([[timed(way)[0] for way in ways] for _ in range(5)], axis=0)
    report("search --like", rows=rows, read=reading, search=searching, ratio=searching / reading)


def _plant(source, path, kind, rng):
    photo = Image.open(source).convert("RGB")
    if kind in ("cropped", "all three"):
        margins = [rng.uniform(0, 0.08) * side for side in photo.size * 2]
        photo = photo.crop((*margins[:2], photo.width - margins[2], photo.height - margins[3]))
    if kind in ("resized", "all three"):
        scale = rng.uniform(0.5, 0.9)
        photo = photo.resize([int(scale * side) for side in photo.size], Image.Resampling.LANCZOS)
    photo.save(path, quality=rng.randint(30, 70) if kind in ("recompressed", "all three") else 90)
    return str(path)


def duplicates(found):
    """300 copies of Flickr8k's photos. Any other pair that is grouped counts as wrong."""
    photos, rng = [path for path, _ in _rows(found, "flickr8k", found.split)], random.Random(1)
    folder, original_of = fresh(found.work / "copies"), {}
    folder.mkdir()
    kinds = itertools.cycle(("resized", "recompressed", "cropped", "all three"))
    for number, photo in enumerate(rng.sample(photos, min(300, len(photos) // 2))):
        original_of[_plant(photo, folder / f"{number}.jpg", next(kinds), rng)] = photo
    manifest = _manifest(found.work / "all.csv", [(path, []) for path in [*photos, *original_of]])
    summary = distlda.duplicates(manifest, store=_store(found, "flickr8k", found.split), force=True)
    pairs = [pair for one in summary["groups"] for pair in itertools.combinations(one["images"], 2)]
    right = sum(original_of.get(a, a) == original_of.get(b, b) for a, b in pairs)
    figures = {"recall": right / len(original_of), "precision": right / max(1, len(pairs))}
    report("duplicates", images=summary["images"], planted=len(original_of), **figures)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (one_image, guard, precision, search, duplicates)}
    given = with_stand_ins(arguments(__doc__, list(parts), has_tiny=True, stores="", split="test"))
    for name in given.only:
        parts[name](given)
