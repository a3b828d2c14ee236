"""Every command and its Python function: time, peak memory, and the floor that the time has.

A floor uses every core. It is decoding and the encoder alone, or else moving the bytes alone and,
where features are read, the one product of features and tags that any linear method needs.
The cells go to WORK/timings.csv.
"""

import csv
import json
import os
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import cache, partial

import fsspec
import numpy as np
import psutil
from threadpoolctl import threadpool_limits

from benchmarks.generated import esp_store, mixed_photos
from benchmarks.harness import arguments, flags, fresh, peak_memory, report, timed, with_stand_ins
from distlda.descriptors.catalogue import DEFAULT
from distlda.descriptors.encoder import load_encoders
from distlda.sources.decode import decode
from distlda.storage.model import ModelFolder
from distlda.storage.store import FeatureStore
from tests.support.servers import S3Server

COLUMNS = ("step", "place", "images", "api", "seconds", "floor", "peak_gb")
CORES = os.cpu_count()
TAGS = 24
# The call alone is timed, once its modules are loaded.
PYTHON = """
import json, sys, time, distlda
name, words, options = json.loads(sys.argv[1])
step = getattr(distlda, name)
started = time.perf_counter()
step(*words, **options)
print(time.perf_counter() - started)
"""


def measure(api, name, words, options):
    line = [sys.executable, "-c", PYTHON, json.dumps([name, list(map(str, words)), options])]
    if api == "command":
        line = [sys.executable, "-m", "distlda", name, *map(str, [*words, *flags(options)])]
    started = time.perf_counter()
    process = psutil.Popen(line, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True)
    with peak_memory(lambda: [process, *process.children(recursive=True)]) as peaks:
        out, err = process.communicate()
        seconds = time.perf_counter() - started
    if process.returncode:
        raise SystemExit(err)
    return (seconds if api == "command" else float(out)), sum(peaks.values())


def on_every_core(function, repeats):
    """Seconds for each call."""
    with threadpool_limits(1), ThreadPoolExecutor(CORES) as pool:
        return timed(lambda: list(pool.map(function, range(repeats))))[0] / repeats


def encoder_floor(store, manifest):
    """Seconds for each image: decoding, and the encoder."""
    descriptor = FeatureStore(str(store)).open().descriptor
    size, encoders = descriptor.spec.blocks[0].encoding.size, load_encoders(descriptor)
    names = [line.partition(",")[0] for line in manifest.read_text().splitlines()[1:101]]
    photos = [(manifest.parent / name).read_bytes() for name in names]
    decoding = timed(lambda: [decode(data, size) for data in photos])[0] / len(photos) / CORES
    pixels = np.asarray(decode(photos[1], size))
    return decoding, on_every_core(lambda _: [encode([pixels]) for encode in encoders], 60)


def read_all(url):
    """The seconds, and the bytes read."""
    fs, path = fsspec.core.url_to_fs(str(url), use_listings_cache=False)
    seconds, contents = timed(lambda: fs.cat(fs.find(path)))
    return seconds, sum(map(len, contents.values()))


def stored_floor(store, images):
    reading, size = read_all(f"{store}/segments")
    features = np.ones((images, size // (4 * images)), np.float32)
    return reading + timed(lambda: features @ np.ones((features.shape[1], TAGS), np.float32))[0]


def writing_floor(folder):
    """Writing those files again, without waiting for the disk."""
    fs, path = fsspec.core.url_to_fs(str(folder), use_listings_cache=False)
    contents = {f"{name}.copy": data for name, data in fs.cat(fs.find(path)).items()}
    return timed(lambda: fs.pipe(contents))[0]


def upload(manifest):
    names = [line.partition(",")[0] for line in manifest.read_text().splitlines()[1:]]
    names.append(manifest.name)
    fsspec.filesystem("s3").put(
        [str(manifest.parent / name) for name in names], [f"bench/photos/{name}" for name in names]
    )
    return f"s3://bench/photos/{manifest.name}"


class Timer:
    """One place, size and interface. Each floor is measured right after its step."""

    def __init__(self, table, manifest, source, folder, **labels):
        self.table, self.manifest, self.source = table, manifest, source
        self.folder, self.labels = folder, labels

    def time(self, label, floor, name, *words, **options):
        seconds, peak = measure(self.labels["api"], name, words, options)
        cells = self.labels | {"seconds": seconds, "floor": floor(), "peak_gb": peak}
        report(label, **cells)
        self.table.writerow({"step": label, **cells})

    def ingest(self, descriptor):
        store = f"{self.folder}/{descriptor}.store"

        def floor():
            return self.labels["images"] * sum(encoder_floor(store, self.manifest))

        self.time(
            f"ingest {descriptor}", floor, "ingest", self.source, store, descriptor=descriptor
        )
        return store

    def _stored_floor(self, store):
        return cache(partial(stored_floor, store, self.labels["images"]))

    def use(self, store, methods):
        """The commands that need only stored features."""
        folder, source, floor = self.folder, self.source, self._stored_floor(store)
        for method in methods:
            model = f"{folder}/{method}"
            self.time(f"train {method}", floor, "train", store, model, method=method)
            self.time(f"annotate {method}", floor, "annotate", model, store, f"{model}.csv")

        model, out = f"{folder}/{methods[0]}", f"{folder}/tags.csv"
        stored = {} if source == store else {"store": store}
        self.time("annotate, nothing to encode", floor, "annotate", model, source, out, **stored)
        self.time("annotate, nothing new", floor, "annotate", model, source, out, **stored)
        self.time("evaluate", floor, "evaluate", model, store)
        self.time("evaluate --report", floor, "evaluate", model, store, report=f"{out}.html")
        tag = ModelFolder(model).open().model["tags"][0]
        self.time("search", floor, "search", out, tag)
        self.time("review", floor, "review", out, f"{folder}/review.html")
        self.time("duplicates", floor, "duplicates", source, **stored)
        self.time("info", lambda: read_all(f"{model}/arrays")[0], "info", model)

    def use_on_photos(self, store):
        folder, floor, ridge = self.folder, self._stored_floor(store), {"method": "ridge"}
        sidecars, job = f"{folder}/sidecars", f"{folder}/tuned.toml"
        self.time("prune", floor, "prune", store)
        out = f"{folder}/tags.csv"
        self.time("export", lambda: writing_floor(sidecars), "export", out, to=sidecars)
        self.time("tune", floor, "tune", store, folds=1, out=job, **ridge)
        self.time("run", floor, "run", job)
        self.time("compare", floor, "compare", store, store, out=f"{folder}/compared", **ridge)


def time_all(found, table, size, place):
    manifest = mixed_photos(found.data, found.work / "mixed", size)
    source = upload(manifest) if place == "s3" else manifest
    for api in found.apis.split():
        folder = f"s3://bench/{api}-{size}" if place == "s3" else fresh(found.work / "timing")
        timer = Timer(table, manifest, source, folder, place=place, images=size, api=api)
        stores = [timer.ingest(descriptor) for descriptor in found.descriptors.split()]
        timer.use(stores[0], found.methods.split())
        timer.use_on_photos(stores[0])


def time_rows(found, table):
    """On far more generated features than there is time to encode."""
    store = esp_store(found.data, found.work / f"rows-{found.rows}.store", found.rows, 256, TAGS)
    for api in found.apis.split():
        labels = {"place": "disk", "images": found.rows, "api": api}
        timer = Timer(table, None, store, fresh(found.work / "timing"), **labels)
        timer.use(store, found.methods.split())


if __name__ == "__main__":
    given = arguments(
        __doc__,
        has_tiny=True,
        sizes="20 2000",
        rows=200_000,
        places="disk",
        apis="command python",
        descriptors=DEFAULT,
        methods="auto",
    )
    if with_stand_ins(given).tiny:
        tiny = {"sizes": "20", "places": "disk", "apis": "command", "descriptors": "colour"}
        vars(given).update(tiny, methods="ridge", rows=0)
    with open(given.work / "timings.csv", "w", newline="") as stream, ExitStack() as exits:
        table = csv.DictWriter(stream, COLUMNS)
        table.writeheader()
        if "s3" in given.places:
            server = S3Server(fresh(given.work / "minio"))
            server.start()
            exits.callback(server.stop)
            os.environ.update(server.environment)
            fsspec.filesystem("s3").mkdir("bench")
        for size in map(int, given.sizes.split()):
            for place in given.places.split():
                time_all(given, table, size, place)
        if given.rows:
            time_rows(given, table)
