"""Decoding a large photo, reading a large manifest, and streaming a large feature table."""

import argparse
import csv
import io
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet as pq
from PIL import Image

from benchmarks.generated import large_photo
from benchmarks.harness import EARLIER, earlier_release, report, timed
from distlda.sources.decoder import decode_pixels
from distlda.sources.reading import Reading
from distlda.sources.tables.table import find_table

ROOT = Path(__file__).resolve().parents[1]
SIZE = (196, 196)
WIDTH = 256
# Reads the manifest once for each line of its input, and prints the wall and CPU seconds.
READER = """
import sys, time
from distlda.sources.manifest import read_manifest
from distlda.sources.reading import Reading
for path in sys.stdin:
    wall, cpu = time.perf_counter(), time.process_time()
    read_manifest(path.strip(), Reading())
    print(time.perf_counter() - wall, time.process_time() - cpu, flush=True)
"""


def photo(data, tiny):
    if data:
        source = min((data / "corel5k/images").rglob("*.jp*g"))
    else:
        Image.effect_mandelbrot((384, 256), (-2, -1, 1, 1), 50).save(source := io.BytesIO(), "PNG")
    jpeg, repeats = large_photo(source, (400, 300) if tiny else (4000, 3000)), 1 if tiny else 21
    decode_pixels(jpeg, SIZE, 60)  # Starts the decoder's process.
    ours, pixels = timed(lambda: decode_pixels(jpeg, SIZE, 60), repeats)
    theirs, plain = timed(lambda: Image.open(io.BytesIO(jpeg)).convert("RGB").resize(SIZE), repeats)
    difference = float(np.abs(pixels - np.asarray(plain, float)).mean())
    figures = {"seconds": ours, "pillow_seconds": theirs, "ratio": theirs / ours}
    report("large JPEG", megabytes=len(jpeg) / 1e6, **figures, mean_difference=difference)


def tag_cells(data):
    if data:
        with open(data / "espgame-tags/train.csv") as stream:
            return [row["tags"] for row in csv.DictReader(stream)]
    rng = np.random.default_rng(0)
    return [";".join(f"tag{t}" for t in rng.integers(268, size=1 + n % 8)) for n in range(5000)]


def time_readers(path, versions, repeats):
    """Each version's median wall and CPU seconds. They take turns, each in its own process."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    readers = [
        subprocess.Popen(
            [sys.executable, "-c", READER],
            cwd=at,
            env=os.environ | {"PYTHONPATH": str(at)},
            **pipes,
        )
        for at in versions
    ]

    def ask(reader):
        print(path, file=reader.stdin, flush=True)
        return list(map(float, reader.stdout.readline().split()))

    seconds = [[ask(reader) for reader in readers] for _ in range(1 + repeats)]
    for reader in readers:
        reader.communicate()
    return np.median(seconds[1:], axis=0).tolist()


def manifests(work, cells, rows, repeats, kinds):
    images = [f"photos/{n // 1000:04d}/IMG_{n:07d}.jpg" for n in range(rows)]
    table = pa.table({"image": images, "tags": [cells[n % len(cells)] for n in range(rows)]})
    versions = [ROOT, *filter(None, [earlier_release(work)])]
    for kind in kinds:
        path = work / f"manifest.{kind}"
        pairs, figures = zip(*table.to_pydict().values(), strict=True), {}
        if kind == "csv":
            path.write_text("image,tags\n" + "".join(f"{image},{tags}\n" for image, tags in pairs))
            figures["pyarrow_seconds"] = timed(lambda p=path: pyarrow.csv.read_csv(p), repeats)[0]
        elif kind == "jsonl":
            records = ({"image": image, "tags": tags.split(";")} for image, tags in pairs)
            path.write_text("\n".join(map(json.dumps, records)))
        else:
            pq.write_table(table, path)
        (wall, cpu), *earlier = time_readers(path, versions, 1 if kind == "jsonl" else repeats)
        for old_wall, old_cpu in earlier:
            figures |= {f"seconds_at_{EARLIER}": old_wall, f"cpu_seconds_at_{EARLIER}": old_cpu}
        report(f"manifest, {kind}", rows=rows, seconds=wall, cpu_seconds=cpu, **figures)


def feature_table(work, cells, rows):
    """Generated embeddings, against Arrow's bare read of the same column."""
    path, step = work / "features.parquet", min(rows, 50_000)
    values = np.random.default_rng(0).standard_normal(step * WIDTH, np.float32)
    columns = {
        "tags": [cells[n % len(cells)] for n in range(step)],
        "embedding": pa.ListArray.from_arrays(np.arange(step + 1) * WIDTH, values),
    }
    schema = pa.table({"id": [0] * step} | columns).schema
    with pq.ParquetWriter(path, schema, use_dictionary=False) as writer:
        for start in range(0, rows, step):
            writer.write_table(pa.table({"id": np.arange(start, start + step)} | columns))
    finding, pieces = timed(lambda: find_table(str(path), Reading(), "needed", False))
    cpu = time.process_time()
    ours, read = timed(lambda: sum(len(b.names) for piece in pieces for b in piece.batches()))
    cpu = time.process_time() - cpu
    file = pq.ParquetFile(path, buffer_size=2**22, pre_buffer=False)
    bare, _ = timed(lambda: sum(map(len, file.iter_batches(4096, columns=["embedding"]))))
    report(
        f"feature table, {WIDTH} wide, one core",
        rows=read,
        seconds_to_find=finding,
        seconds=ours,
        cpu_seconds=cpu,
        megabytes_per_second=read * WIDTH * 4 / 1e6 / ours,
        pyarrow_seconds=bare,
    )


def main():
    parts = ("photo", "csv", "parquet", "jsonl", "table")
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, help="the data sets; else input is generated")
    parser.add_argument("work", nargs="?", type=Path, help="a scratch folder")
    parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    parser.add_argument("--tiny", action="store_true", help="a few seconds, on generated input")
    found = parser.parse_args()
    data = None if found.tiny else found.data
    if found.work:
        found.work.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=found.work) as folder:
        work, cells = Path(folder).resolve(), tag_cells(data)
        if "photo" in found.only:
            photo(data, found.tiny)
        kinds = [kind for kind in parts[1:4] if kind in found.only]
        if kinds:
            manifests(work, cells, *((1000, 1) if found.tiny else (1_000_000, 9)), kinds)
        if "table" in found.only:
            feature_table(work, cells, 1000 if found.tiny else 2_000_000)


if __name__ == "__main__":
    main()
