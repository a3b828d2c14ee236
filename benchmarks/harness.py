"""Timing, peak memory and reporting."""

import argparse
import atexit
import io
import json
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

EARLIER = "24477e3"  # the release that changes are measured against


def arguments(description, parts=(), has_tiny=False, **extra):
    """With `has_tiny`, `--tiny` may stand in for the two folders."""
    parser = argparse.ArgumentParser(description=description)
    folder = {"type": lambda path: Path(path).resolve(), "nargs": "?" if has_tiny else None}
    parser.add_argument("data", help="the data sets", **folder)
    parser.add_argument("work", help="a scratch folder", **folder)
    if has_tiny:
        parser.add_argument("--tiny", action="store_true", help="seconds, on generated input")
    if parts:
        parser.add_argument("--only", nargs="+", choices=parts, default=parts)
    for name, default in extra.items():
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, type=type(default))
    found = parser.parse_args()
    if found.work is None:
        if not found.tiny:
            parser.error("give the data sets and a scratch folder, or --tiny")
        found.work = Path(tempfile.mkdtemp())
        atexit.register(shutil.rmtree, found.work)
    found.work.mkdir(parents=True, exist_ok=True)
    details = Path("/proc/cpuinfo").read_text() if sys.platform == "linux" else ""
    name = re.search(r"model name\s*: (.*)", details)
    report(
        "machine",
        cpu=name[1] if name else platform.processor(),
        vnni="vnni" in details,
        cores=os.cpu_count(),
    )
    return found


def with_stand_ins(found, reads_names=False):
    """For `--tiny`: generated `data`, and in `encoder` the options that spare the download."""
    found.encoder = {}
    if found.tiny:
        from benchmarks.generated import stand_in_data
        from tests.support.generated import write_tiny_dinov2, write_tiny_siglip

        found.data = stand_in_data(found.work / "data")
        write = write_tiny_siglip if reads_names else write_tiny_dinov2
        found.encoder = {"weights": write(found.work / "weights")}
    return found


def flags(options):
    """Python's keywords as a command's words."""
    return [
        word for key, value in options.items() for word in (f"--{key.replace('_', '-')}", value)
    ]


def report(name, **figures):
    rounded = {k: float(f"{v:.4g}") if isinstance(v, float) else v for k, v in figures.items()}
    print(json.dumps({"benchmark": name, **rounded}), flush=True)


def fresh(path):
    """`path`, with nothing left of an earlier run."""
    for leftover in (path, *(Path(f"{path}{suffix}") for suffix in (".store", ".distlda"))):
        shutil.rmtree(leftover) if leftover.is_dir() else leftover.unlink(missing_ok=True)
    return path


def timed(function, repeats=1):
    """The median seconds, and the last result."""
    seconds = []
    for _ in range(repeats):
        started = time.perf_counter()
        result = function()
        seconds.append(time.perf_counter() - started)
    return sorted(seconds)[repeats // 2], result


@contextmanager
def peak_memory(processes):
    """Samples the resident memory of `processes()`. Gives a dict of each one's peak, in GB."""
    peaks, done = {}, threading.Event()

    def sample():
        while not done.wait(0.1):
            with suppress(psutil.Error):
                for process in processes():
                    peaks[process.pid] = max(
                        peaks.get(process.pid, 0), process.memory_info().rss / 1e9
                    )

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield peaks
    finally:
        done.set()
        sampler.join()


def earlier_release(work):
    """A folder with that release's package, or None where the checkout has no history."""
    line, root = ["git", "archive", EARLIER, "distlda"], Path(__file__).parents[1]
    found = subprocess.run(line, cwd=root, capture_output=True)
    if found.returncode:
        return None
    with tarfile.open(fileobj=io.BytesIO(found.stdout)) as archive:
        archive.extractall(work / EARLIER, filter="data")
    return work / EARLIER


def command(*words, env=None, cores=None, cwd=None):
    """Run `distlda`. Its JSON summary gains `wall` seconds, and the client's peak `client_gb`."""
    line = [sys.executable, "-m", "distlda", *map(str, words), "--json"]
    if cores:
        line = ["taskset", "-c", f"0-{cores - 1}", *line]
    started = time.perf_counter()
    with tempfile.TemporaryFile() as out:
        process = subprocess.Popen(line, stdout=out, env=os.environ | (env or {}), cwd=cwd)
        with peak_memory(lambda: [psutil.Process(process.pid)]) as peaks:
            status = process.wait()
            wall = time.perf_counter() - started
        out.seek(0)
        summary = json.load(out)
    if status:
        raise SystemExit(summary)
    return summary | {"wall": wall, "client_gb": peaks.get(process.pid, 0.0)}


def settings(**values):
    return [word for key, value in values.items() for word in ("--set", f"{key}={value}")]


def feature_stores(found, name, descriptor="dinov2"):
    """The training and test stores of a photo collection, encoded once for all benchmarks."""
    suffix = "" if descriptor == "dinov2" else f"-{descriptor}"
    stores = [found.work / f"{name}-{split}{suffix}.store" for split in ("train", "test")]
    for split, store in zip(("train", "test"), stores, strict=True):
        command("ingest", found.data / name / f"{split}.csv", store, "--descriptor", descriptor)
    return stores


def default_stores(found, name):
    """The training and test stores of the default descriptor: `--stores`/NAME/train and test."""
    stores = [
        Path(found.stores or found.work, name, split).resolve() for split in ("train", "test")
    ]
    for store in stores:
        if not store.exists():
            command("ingest", found.data / name / f"{store.name}.csv", store, *flags(found.encoder))
    return stores
