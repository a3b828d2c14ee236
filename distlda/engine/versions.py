"""Checking that a cluster has the client's versions of distlda and its libraries."""

from collections.abc import Callable
from importlib import metadata

from distributed import Client

from distlda.engine.cluster import on_workers
from distlda.errors import DistldaError

# A difference in the first must stop a run. The others may differ in their patch number.
_EXACT = ("distlda", "dask", "distributed")
_CLOSE = ("python", "numpy", "scipy", "pyarrow", "zarr", "onnxruntime", "pillow")
# ONNX Runtime's builds for other devices are installed in its place, under names of their own.
_RUNTIME_BUILDS = ("gpu", "directml", "openvino", "rocm", "migraphx", "qnn")


def check_scheduler(client: Client) -> None:
    """The scheduler unpickles each graph, so it imports distlda too."""
    versions = _version_finder()
    _compare("The scheduler", client.run_on_scheduler(versions), versions())


def check_workers(client: Client, workers: list[str]) -> set[str]:
    """Returns those that answered."""
    versions = _version_finder()
    ours, answers = versions(), on_workers(client, versions, workers=workers)
    for worker, theirs in answers.items():
        _compare(f"Worker {worker}", theirs, ours)
    return set(answers)


def _version_finder() -> Callable[[], dict[str, str]]:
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

    return versions


def _compare(who: str, theirs: dict[str, str], ours: dict[str, str]) -> None:
    for name, version in theirs.items():
        digits = None if name in _EXACT else 2
        if version.split(".")[:digits] != ours[name].split(".")[:digits]:
            raise DistldaError(
                f"{who} has {name} {version}, and this client has {ours[name]}. "
                "Install the same versions everywhere."
            )
