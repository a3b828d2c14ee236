"""Running the command as a user does, and reading what it wrote."""

import csv
import json
import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import fsspec
import pyarrow.parquet as pq
import pytest

COMMAND = [sys.executable, "-m", "distlda"]
REPOSITORY = Path(__file__).parents[2]


def start(*arguments, env=None, **options):
    return subprocess.Popen(
        [*COMMAND, *map(str, arguments)],
        env=os.environ | (env or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
        **options,
    )


def fault_environment(folder, script):
    """For processes that meet a scripted fault. faults/sitecustomize.py explains the two."""
    paths = [str(REPOSITORY / "tests/support/faults"), *filter(None, [os.getenv("PYTHONPATH")])]
    return {"PYTHONPATH": os.pathsep.join(paths), "FAULT_FOLDER": str(folder), "FAULT": script}


def finish(process, status=0):
    """Returns standard output, parsed if it is JSON, and standard error."""
    try:
        out, err = process.communicate(timeout=240)
    finally:
        process.kill()
    assert process.returncode == status, err
    return json.loads(out) if "--json" in process.args and out else out, err


def distlda(*arguments, status=0, **options):
    return finish(start(*arguments, **options), status)


def read_result(url):
    """(image, rank, tag, score) for each row of a CSV or a folder."""
    fs, path = fsspec.core.url_to_fs(str(url), use_listings_cache=False)
    if path.endswith(".csv"):
        rows = list(csv.DictReader(fs.read_text(path, "utf-8").splitlines()))
    else:
        rows = pq.read_table(f"{path}/{fs.read_text(f'{path}/LATEST')}", filesystem=fs).to_pylist()
    return [(row["image"], int(row["rank"]), row["tag"], float(row["score"])) for row in rows]


def assert_same_tags(found, expected):
    """Every image's tags exactly once, with scores within 0.001."""
    scores = {(image, tag): score for image, _, tag, score in found}
    assert len(scores) == len(found) > 0
    assert scores == pytest.approx({(image, tag): s for image, _, tag, s in expected}, abs=1e-3)


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.02)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
