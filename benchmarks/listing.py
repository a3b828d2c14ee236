"""Listing large generated sources: the first time, unchanged, and with 1% new.

Each listing runs in a process of its own, whose peak memory is the client's.
"""

import argparse
import json
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from benchmarks.harness import peak_memory, report

BUCKET = "generated-photos"
ROWS_PER_FILE = 500_000


def image_keys(numbers):
    """The objects' keys, which are in the order of their numbers, a thousand to a folder."""
    digits = pc.utf8_lpad(pa.array(numbers).cast(pa.string()), 10, "0")
    folders = pc.utf8_slice_codeunits(digits, 0, 7)
    return pc.binary_join_element_wise("photos/", folders, "/IMG_", digits, ".jpg", "")


def write_inventory(folder, numbers, day=1):
    """Add a report in Parquet to the S3 Inventory in `folder`, and return its manifest's path.

    It lists one object for each of `numbers`, whose size and ETag follow from the number. As a
    SOURCE, `folder` stands for the report of the latest `day`.
    """
    folder, numbers, keys = Path(folder), np.asarray(numbers, np.uint64), []
    (folder / "data").mkdir(parents=True, exist_ok=True)
    for start in range(0, len(numbers), ROWS_PER_FILE):
        some = numbers[start : start + ROWS_PER_FILE]
        mixed = some[:, None] * np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F], np.uint64)
        etags = np.frombuffer(mixed.tobytes().hex().encode(), "S32")
        columns = {
            "bucket": pa.repeat(BUCKET, len(some)),
            "key": image_keys(some),
            "size": (100_000 + mixed[:, 0] % 3_000_000).astype(np.int64),
            "e_tag": pa.array(etags).cast(pa.string()),
        }
        keys.append(f"data/{day}-{len(keys)}.parquet")
        pq.write_table(pa.table(columns), folder / keys[-1], row_group_size=131_072)
    manifest = folder / f"{np.datetime64('2026-12-31') + day}T01-00Z/manifest.json"
    manifest.parent.mkdir(exist_ok=True)
    head = {"sourceBucket": BUCKET, "destinationBucket": "arn:aws:s3:::generated-inventories"}
    files = [{"key": key, "size": (folder / key).stat().st_size} for key in keys]
    manifest.write_text(json.dumps(head | {"fileFormat": "Parquet", "files": files}))
    return manifest


def write_folder(folder, numbers):
    """Empty images, every tenth with a text sidecar."""
    for number, key in zip(numbers, image_keys(numbers).to_pylist(), strict=True):
        (path := folder / key).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        if number % 10 == 0:
            path.with_suffix(".txt").write_text(f"tag {number % 97}, tag {number % 89}")


def _list(source, work, workers, use):
    from distlda.engine.engine import Engine
    from distlda.keywords.tagged_listing import list_with_tags
    from distlda.sources.reading import Reading

    with peak_memory(lambda: [psutil.Process()]) as peaks, Engine(workers or None) as engine:
        children = psutil.Process().children(recursive=True)
        before = sum(sum(p.cpu_times()[:2]) for p in (psutil.Process(), *children))
        with peak_memory(lambda: children) as worker_peaks:
            started = time.perf_counter()
            listing = list_with_tags(engine, str(source), Reading(), use, str(work))
            seconds = time.perf_counter() - started
        figures = {
            "seconds": seconds,
            "core_seconds": sum(sum(p.cpu_times()[:2]) for p in (psutil.Process(), *children))
            - before,
            "client_gb": max(peaks.values(), default=0.0),
            "worker_gb": max(worker_peaks.values(), default=0.0),
        }
    return {part.digest for part in listing.parts}, figures


def measure(name, source, work, workers, earlier=frozenset(), use="unused"):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        digests, figures = pool.submit(_list, source, work, workers, use).result()
    report(name, parts=len(digests), new_parts=len(digests - earlier), **figures)
    return digests


def inventory_nights(scratch, count, workers):
    source, work = scratch / f"inventory-{count}", scratch / f"listed-{count}"
    name, numbers = f"inventory of {count:,}", 2 * np.arange(count)
    write_inventory(source, numbers)
    parts = measure(f"{name}, first", source, work, workers)
    measure(f"{name}, unchanged", source, work, workers, parts)
    numbers = 2 * np.arange(count + count // 100)
    write_inventory(source, numbers, day=2)
    parts = measure(f"{name}, 1% new at the end", source, work, workers, parts)
    random = np.random.default_rng(0)
    numbers = np.concatenate([numbers, random.choice(numbers, count // 100, replace=False) + 1])
    write_inventory(source, random.permutation(numbers), day=3)
    measure(f"{name}, 1% new everywhere, shuffled", source, work, workers, parts)


def folder_nights(scratch, count, workers):
    source, work, name = scratch / "folder", scratch / "listed-folder", f"folder of {count:,}"
    write_folder(source, np.arange(count))
    parts = measure(f"{name} with tags, first", source, work, workers, use="stored")
    write_folder(source, np.arange(count, count + count // 100))
    measure(f"{name} with tags, 1% new", source, work, workers, parts, use="stored")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tiny", action="store_true", help="only show that it runs")
    parser.add_argument("--workers", type=int, default=2, help="0 for threads")
    parser.add_argument("--inventories", type=int, nargs="*", default=[500_000, 5_000_000])
    parser.add_argument("--folder", type=int, default=100_000)
    asked = parser.parse_args()
    if asked.tiny:
        asked.workers, asked.inventories, asked.folder = 0, [2000], 200
    with tempfile.TemporaryDirectory() as scratch:
        for count in asked.inventories:
            inventory_nights(Path(scratch), count, asked.workers)
        if asked.folder:
            folder_nights(Path(scratch), asked.folder, asked.workers)
