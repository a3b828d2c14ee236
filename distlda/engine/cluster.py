"""Starting a local cluster, joining a remote one, and checking that its workers can do the job."""

import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import metadata
from typing import Any

import dask
from distributed import Client, LocalCluster, Worker, WorkerPlugin

from distlda.errors import DistldaError
from distlda.storage import files

log = logging.getLogger(__name__)

WAIT_FOR_WORKERS_SECONDS = 3600
# A difference in the first must stop a run. The others may differ in their patch number.
_EXACT = ("distlda", "dask", "distributed")
_CLOSE = ("python", "numpy", "scipy", "pyarrow", "zarr", "onnxruntime", "pillow")
# ONNX Runtime's builds for other devices are installed in its place, under names of their own.
_RUNTIME_BUILDS = ("gpu", "directml", "openvino", "rocm", "migraphx", "qnn")
# Pre-emption kills workers under tasks that did nothing wrong; Dask's own limit is 3.
ALLOWED_FAILURES = 10


@contextmanager
def local_client(workers: int) -> Iterator[Client]:
    settings = {
        "distributed.scheduler.allowed-failures": ALLOWED_FAILURES,
        # Nobody sees its page, and it can deadlock Python 3.11.
        "distributed.worker.profile.enabled": False,
    }
    with (
        dask.config.set(settings),
        LocalCluster(
            n_workers=workers,
            threads_per_worker=1,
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


def check_versions(client: Client) -> None:
    if not client.nthreads():
        log.info("Waiting for a worker to join.")
        # An adaptive cluster starts workers only when it has a task.
        try:
            client.submit(os.getpid, pure=False).result(timeout=WAIT_FOR_WORKERS_SECONDS)
        except TimeoutError:
            raise DistldaError("No worker joined the cluster. Start some, and run again.") from None

    builds = {name: [name] for name in _EXACT + _CLOSE[1:]}
    builds["onnxruntime"] += [f"onnxruntime-{device}" for device in _RUNTIME_BUILDS]

    # Local, so that it is pickled by value and runs even where distlda is not installed.
    def versions() -> dict[str, str]:
        import platform

        found = {"python": platform.python_version()}
        for name, choices in builds.items():
            installed = (d.version for build in choices for d in metadata.distributions(name=build))
            found[name] = next(installed, "none")
        return found

    ours = versions()
    theirs = {f"Worker {at}": found for at, found in _on_workers(client, versions).items()}
    # The scheduler unpickles each graph, so it imports distlda too.
    theirs["The scheduler"] = client.run_on_scheduler(versions)
    for who, found in theirs.items():
        for name, version in found.items():
            digits = None if name in _EXACT else 2
            if version.split(".")[:digits] != ours[name].split(".")[:digits]:
                raise DistldaError(
                    f"{who} has {name} {version}, and this client has {ours[name]}. "
                    "Install the same versions everywhere."
                )


def check_visible(client: Client, url: str, shown_as: str) -> None:
    """Stop unless every worker finds the file at `url`."""
    if _look_for(url) is not None:
        return  # An image that has just been deleted says nothing about the workers.
    for worker, problem in _on_workers(client, _look_for, url).items():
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


def _on_workers(client: Client, function: Any, *args: Any) -> dict[str, Any]:
    """The answers of the workers that are still there. One may be pre-empted at any time."""
    answers = client.run(function, *args, on_error="return")
    return {at: answer for at, answer in answers.items() if not isinstance(answer, OSError)}
