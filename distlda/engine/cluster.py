"""Starting a local cluster, joining a remote one, and checking what its workers can see."""

import logging
import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import dask
from distributed import Client, LocalCluster, Worker, WorkerPlugin
from distributed.system import MEMORY_LIMIT

from distlda.engine.memory import machine_bytes
from distlda.errors import DistldaError
from distlda.storage import files

# Pre-emption kills workers under tasks that did nothing wrong; Dask's own limit is 3.
ALLOWED_FAILURES = 10
RESIZE_SECONDS = 60
OPEN_FILES = 8192


@contextmanager
def local_client(workers: int) -> Iterator[Client]:
    """The workers share the machine's memory, as threads do.

    Dask would give each an equal part, and kill the one that runs a job's few large tasks.
    """
    _allow_more_open_files()
    settings = {
        "distributed.scheduler.allowed-failures": ALLOWED_FAILURES,
        # Nobody sees its page, and it can deadlock Python 3.11.
        "distributed.worker.profile.enabled": False,
        # A worker that paused near the whole machine's limit would never go on.
        "distributed.worker.memory.pause": False,
        # Dask's value has each array's pages fetched from the system anew, which is slow.
        "distributed.nanny.pre-spawn-environ.MALLOC_TRIM_THRESHOLD_": None,
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
            memory_limit=min(machine_bytes(), MEMORY_LIMIT),
            host="127.0.0.1",
            # `host` does not cover the dashboard, which would listen on every interface.
            dashboard_address="127.0.0.1:0",
            scheduler_kwargs={"dashboard": False},
            silence_logs=logging.CRITICAL,
            # Ctrl-C reaches the whole process group, and it is the client that stops the workers.
            preload=["import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)"],
        ) as cluster,
        Client(cluster, set_as_default=False) as client,
    ):
        yield client


def _allow_more_open_files() -> None:
    """Each worker takes a dozen of this process's, and a shell allows 256 on macOS."""
    with suppress(ImportError, ValueError):  # Windows has no such limit.
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        if 0 <= soft < OPEN_FILES:
            most = OPEN_FILES if hard == resource.RLIM_INFINITY else min(OPEN_FILES, hard)
            resource.setrlimit(resource.RLIMIT_NOFILE, (most, hard))


def resize(client: Client, workers: int) -> None:
    """Change a local cluster's size. What a worker that leaves held is computed again."""
    client.cluster.scale(workers)
    deadline = time.monotonic() + RESIZE_SECONDS
    while len(client.nthreads()) != workers and time.monotonic() < deadline:
        time.sleep(0.05)


@contextmanager
def remote_client(address: str) -> Iterator[Client]:
    """TLS files come from Dask's own configuration, as they do for the scheduler and workers."""
    try:
        client = Client(address, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        cause = str(error.__cause__ or error).splitlines()[0]
        raise DistldaError(
            f"Cannot join the scheduler at {address} ({cause}). Check the address and, for tls://, "
            "the certificates in Dask's configuration."
        ) from None
    with client:
        yield client


class _NoProfiler(WorkerPlugin):
    idempotent = True

    def setup(self, worker: Worker) -> None:
        sampler = worker.periodic_callbacks.pop("profile", None)
        if sampler is not None:
            sampler.stop()


def stop_profiler_on_python_311(client: Client) -> None:
    """A worker's profiler calls `sys._current_frames`, which can deadlock 3.11 as a thread starts.

    That is CPython's issue 106883, and reads and writes here start threads all the time.
    """
    if sys.version_info[:2] == (3, 11):
        client.register_plugin(_NoProfiler(), name="distlda-no-profiler")


def check_visible(client: Client, url: str, shown_as: str) -> None:
    """Stop unless every worker finds the file or folder at `url`."""
    if files.is_local(url) and os.path.isdir(url):
        # On a worker, the folder itself may be an empty mount point.
        with suppress(PermissionError), os.scandir(url) as inside:
            url = next((entry.path for entry in inside if not entry.is_symlink()), url)
    if _look_for(url) is not None:
        return  # An image that has just been deleted says nothing about the workers.
    for worker, problem in on_workers(client, _look_for, url).items():
        if problem is not None:
            advice = (
                "Put it in object storage or on a disk that all workers share."
                if files.is_local(url)
                else "Give the workers the same storage endpoint and credentials as this client."
            )
            raise DistldaError(f"Worker {worker} cannot see {shown_as} ({problem}). {advice}")


def _look_for(url: str) -> str | None:
    try:
        return None if files.stat(url) else "not found"
    except Exception as error:
        return str(error)


def on_workers(
    client: Client, function: Any, *args: Any, workers: list[str] | None = None
) -> dict[str, Any]:
    """The answers of the workers that are still there. One may be pre-empted at any time."""
    answers = client.run(function, *args, workers=workers, on_error="return")
    return {at: answer for at, answer in answers.items() if not isinstance(answer, OSError)}
