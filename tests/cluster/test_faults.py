"""Faults with real processes. Each must end with the tags of an undisturbed run."""

import os
import re
import shutil
import signal
import subprocess

import psutil
import pytest

import distlda
from tests.support.commands import (
    COMMAND,
    assert_same_tags,
    fault_environment,
    finish,
    read_result,
    start,
    wait_until,
)
from tests.support.commands import distlda as command

pytestmark = pytest.mark.slow

STAGES = {
    "ingest": "5:receipts/",
    "em": r"4:training/.*/shared/zarr\.json",
    "annotation": r"6:/run-.*/part-\d+\.parquet",
}


@pytest.fixture
def fault(tmp_path):
    (tmp_path / "faults").mkdir()
    return lambda script="none:1:^$": fault_environment(tmp_path / "faults", script)


@pytest.fixture
def job(collection, weights, tmp_path):
    (tmp_path / "job.toml").write_text(f"""
partition_rows = 20
[[step]]
command = "train"
source = "{collection}/train.csv"
model = "model"
weights = "{weights}"
settings = {{ topics = 4, iterations = 4 }}
[[step]]
command = "annotate"
model = "model"
source = "model.store"
out = "out"
top_k = 9
""")
    return tmp_path / "job.toml"


def writes(tmp_path, pattern):
    return len(re.findall(pattern, (tmp_path / "faults/writes").read_text()))


def survivors(process):
    found = []
    for other in psutil.process_iter(["status"]):
        try:
            if os.getsid(other.pid) == process.pid and other.info["status"] != psutil.STATUS_ZOMBIE:
                found.append(other)
        except OSError:
            continue
    return found


@pytest.mark.parametrize("stage", STAGES)
def test_a_killed_worker(job, fault, expected, tmp_path, stage):
    command("run", job, "--workers", 2, env=fault(f"kill-self:{STAGES[stage]}"))
    assert (tmp_path / "faults/fired").exists()
    assert_same_tags(read_result(tmp_path / "out"), expected)


@pytest.mark.parametrize("stage", STAGES)
def test_a_killed_client_redoes_only_what_was_in_flight(
    job, fault, model, expected, tmp_path, stage
):
    arguments = ("run", job, "--workers", 2, "--json")
    if stage == "annotation":
        arguments = (
            "annotate",
            model,
            f"{model}.store",
            tmp_path / "out",
            "--top-k",
            9,
            "--partition-rows",
            20,
            *arguments[2:],
        )
    killed = start(*arguments, env=fault(f"kill-client:{STAGES[stage]}"))
    finish(killed, -signal.SIGKILL)
    wait_until(lambda: not survivors(killed))
    assert not (tmp_path / "out/LATEST").exists()
    saved = distlda.info(tmp_path / "model.store")["awaiting_commit"] if stage == "ingest" else 200

    summary, _ = command(*arguments, env=fault())
    assert_same_tags(read_result(tmp_path / "out"), expected)
    assert writes(tmp_path, r"/run-.*/part-\d+\.parquet") == 10
    if stage != "annotation":
        assert summary["steps"][0]["reused"] == saved > 50
        # The seed, the start and four iterations.
        assert writes(tmp_path, r"training/.*/shared/zarr\.json") == 6
        assert summary["steps"][0]["objective"] == pytest.approx(
            distlda.info(model)["training"]["objective"]
        )


def test_a_kill_in_the_last_clean_up_costs_nothing(model, expected, fault, tmp_path):
    store, settings = f"{model}.store", ("--set", "topics=4", "--set", "iterations=4")
    arguments = ("train", store, tmp_path / "model", *settings)
    command(*arguments, env=fault("kill-deleting:4:model/training$"), status=-signal.SIGKILL)
    assert any(path.is_file() for path in (tmp_path / "model/training").rglob("*"))
    distlda.annotate(tmp_path / "model", store, tmp_path / "published.csv", top_k=9)
    command(*arguments)
    distlda.annotate(tmp_path / "model", store, tmp_path / "again.csv", top_k=9)
    for name in ("published.csv", "again.csv"):
        assert_same_tags(read_result(tmp_path / name), expected)
    assert not (tmp_path / "model/training").exists()


@pytest.mark.parametrize(
    "pattern", ["receipts/", "/arrays/", r"model/distlda\.json", r"tags\.csv$"]
)
def test_a_failed_write_leaves_the_earlier_model_and_result(
    collection, model, fault, tmp_path, pattern
):
    shutil.copytree(model, tmp_path / "model")
    distlda.annotate(model, f"{model}.store", tmp_path / "tags.csv", top_k=1)
    before = (tmp_path / "tags.csv").read_bytes()
    arguments = (
        "train",
        collection / "train.csv",
        tmp_path / "model",
        "--store",
        shutil.copytree(f"{model}.store", tmp_path / "s"),
    )
    if "model" not in pattern and "arrays" not in pattern:
        arguments = ("annotate", model, collection / "test.csv", tmp_path / "tags.csv")
    _, error = command(*arguments, "--quiet", env=fault(f"full:1:{pattern}"), status=1)
    assert "No space left on device" in error
    assert error.count("\n") == 1
    assert (tmp_path / "tags.csv").read_bytes() == before
    assert distlda.info(tmp_path / "model")["id"] == distlda.info(model)["id"]
    assert distlda.evaluate(tmp_path / "model", f"{model}.store")["map"] > 0.75
    command(*arguments)


def test_a_disk_that_really_fills(job, expected, tmp_path, private_mounts):
    (tmp_path / "disk").mkdir()
    script = f"""
        mount -t tmpfs -o size=200k none disk && cp {job} disk || exit 9
        "$@" run disk/job.toml && exit 8
        mount -o remount,size=50m disk && "$@" run disk/job.toml && cp -r disk/out out
    """
    ran = subprocess.run(
        [*private_mounts, "sh", "-c", script, "sh", *COMMAND],
        cwd=tmp_path,
        capture_output=True,
        text=True,
    )
    assert ran.returncode == 0, ran.stderr
    assert "No space left on device" in ran.stderr
    assert "Traceback" not in ran.stderr
    assert_same_tags(read_result(tmp_path / "out"), expected)


@pytest.mark.parametrize("workers", [(), ("--workers", 2)])
def test_an_image_that_crashes_or_hangs_the_decoder_costs_only_itself(
    model, photos, fault, tmp_path, workers
):
    distlda.annotate(model, photos, tmp_path / "undisturbed.csv", top_k=9)
    for name in ("CRASH", "HANG"):
        (photos / f"test-020-{name}.png").write_bytes(
            (photos / "test-000.png").read_bytes() + name.encode()
        )
    arguments = (
        "annotate",
        model,
        photos,
        tmp_path / "tags.csv",
        "--top-k",
        9,
        "--decode-timeout",
        2,
    )
    command(*arguments, *workers, env=fault())
    assert_same_tags(read_result(tmp_path / "tags.csv"), read_result(tmp_path / "undisturbed.csv"))
    assert (tmp_path / "tags.csv.distlda/failures.csv").read_text().splitlines()[1:] == [
        '"test-020-CRASH.png","the decoder crashed, or was killed for its memory"',
        '"test-020-HANG.png","decoding took more than 2 s"',
    ]


def test_a_second_run_is_turned_away_and_readers_see_the_last_whole_result(
    model, expected, fault, tmp_path
):
    arguments = (
        "annotate",
        model,
        f"{model}.store",
        tmp_path / "out",
        "--partition-rows",
        20,
        "--lease-timeout",
        10,
    )
    command(*arguments, "--top-k", 1)
    live = start(*arguments, "--top-k", 9, env=fault(f"pause:{STAGES['annotation']}"))
    wait_until((tmp_path / "faults/fired").exists)
    _, error = command(*arguments, status=1)
    assert f"Another run (process {live.pid} " in error
    assert_same_tags(read_result(tmp_path / "out"), expected[::9])
    (tmp_path / "faults/go").touch()
    finish(live)
    assert_same_tags(read_result(tmp_path / "out"), expected)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_the_local_cluster_keeps_to_loopback_and_stops_on_a_signal(job, fault, tmp_path, stop):
    # A shell's background job ignores SIGINT, and its children would inherit that.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    running = start("run", job, "--workers", 2, env=fault(f"pause:{STAGES['ingest']}"))
    signal.signal(signal.SIGINT, inherited)
    wait_until((tmp_path / "faults/fired").exists)
    sockets = [found for process in survivors(running) for found in process.net_connections()]
    assert {found.laddr.ip for found in sockets if found.status == psutil.CONN_LISTEN} == {
        "127.0.0.1"
    }
    # A terminal sends Ctrl-C to the whole group.
    os.killpg(running.pid, stop) if stop == signal.SIGINT else running.send_signal(stop)
    _, error = finish(running, 130)
    assert "Traceback" not in error
    wait_until(lambda: not survivors(running))
    assert not list(tmp_path.glob("*/lease/*"))


def test_workers_may_need_more_open_files_than_the_shell_allows(photos, tmp_path):
    """Two workers take about 40. A hundred would pass the usual limit of 1,024."""
    line = [*COMMAND, "ingest", photos, tmp_path / "store", "--descriptor=colour", "--workers=2"]
    subprocess.run(["sh", "-c", 'ulimit -Sn 28 && exec "$@"', "sh", *line], check=True, timeout=240)


def test_lgutv_resumes_after_a_kill(collection, fault, tmp_path):
    sizes = (
        "--set",
        "height=32",
        "--set",
        "width=48",
        "--set",
        "groups=3",
        "--descriptor",
        "lgutv",
    )
    bases = r"derived/.*/bases/zarr\.json"
    whole, _ = command("train", collection / "train.csv", tmp_path / "whole", *sizes, "--json")
    arguments = ("train", collection / "train.csv", tmp_path / "resumed", *sizes)
    command(*arguments, env=fault(f"kill-client:5:{bases}"), status=-signal.SIGKILL)
    assert "Resuming LGUTV" in command(*arguments, env=fault())[1]
    assert writes(tmp_path, bases) == sum(map(len, whole["descriptor"]["explained"]))
    assert writes(tmp_path, r"derived/.*/graph/zarr\.json") == 1
    for name in ("whole", "resumed"):
        distlda.annotate(
            tmp_path / name, collection / "test.csv", tmp_path / f"{name}.csv", top_k=9
        )
    assert_same_tags(read_result(tmp_path / "resumed.csv"), read_result(tmp_path / "whole.csv"))
