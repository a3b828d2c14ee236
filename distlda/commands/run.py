"""`run`: the steps of a job file, all checked before the first one starts."""

import tomllib
from typing import Any

import distlda
from distlda.commands import requests
from distlda.commands.declaring import Summary, command
from distlda.commands.options import Gathers
from distlda.commands.planning import plan_comparison, plan_training, plan_tuning
from distlda.descriptors.registry import resolve_paths
from distlda.errors import DistldaError, StoppedError, TooManyFailuresError, UsageError
from distlda.storage import files
from distlda.validation import unknown

_STEPS = {
    name: kind
    for name, kind in requests.COMMANDS.items()
    if name not in ("demo", "search", "run", "info")
}


@command(requests.Run)
def run(request: requests.Run) -> Summary:
    """Run a job file's steps in order. Options given here override the file's.

    Returns
    -------
    dict
        The summary of each of the `steps`.

    Examples
    --------
    >>> distlda.run("nightly.toml", workers=8)["steps"]
    """
    summary: Summary = {"steps": []}
    failure: TooManyFailuresError | None = None
    for name, options in read_job(
        request.job, request.model_dump(exclude={"job"}, exclude_unset=True)
    ):
        try:
            summary["steps"].append(getattr(distlda, name)(**options))
        except TooManyFailuresError as error:
            summary["steps"].append(error.summary)
            failure = error
            # Any other step with failures has written what it could, which later steps can use.
            if isinstance(error, StoppedError):
                break
    if failure:
        raise type(failure)(str(failure), summary)
    return summary


def read_job(url: str, overrides: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    try:
        job = tomllib.loads(files.read(url).decode("utf-8-sig"))
    except (FileNotFoundError, IsADirectoryError):
        raise DistldaError(f"There is no job file at {url}. Check the path.") from None
    except ValueError as error:
        raise UsageError(f"{url} is not TOML in UTF-8: {error}.") from None
    tables = job.pop("step", None)
    for key in job.keys() - Gathers.model_fields.keys():
        raise unknown("key", key, ["step", *Gathers.model_fields], url)
    if not tables or not isinstance(tables, list) or not all(isinstance(t, dict) for t in tables):
        raise UsageError(f"{url} has no steps. Start each with the line [[step]].")
    return [
        _read_step(
            _override(_for_step(job, table) | table, _for_step(overrides, table)),
            files.parent(url),
            f"step {number} of {url}",
        )
        for number, table in enumerate(tables, 1)
    ]


def _for_step(shared: dict[str, Any], step: dict[str, Any]) -> dict[str, Any]:
    """A `force` that is meant for the images must not let `prune` empty a store."""
    return {k: v for k, v in shared.items() if (k, step.get("command")) != ("force", "prune")}


def _override(values: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Naming a cluster replaces the file's. `workers="auto"` is only a default."""
    if overrides.get("scheduler") or isinstance(overrides.get("workers"), int):
        return values | {"workers": None, "scheduler": None} | overrides
    return values | overrides | {"workers": values.get("workers", overrides.get("workers"))}


def _read_step(values: dict[str, Any], folder: str, where: str) -> tuple[str, dict[str, Any]]:
    if "command" not in values:
        known = {key: None for kind in _STEPS.values() for key in kind.keys_taken()}
        for key in values.keys() - known.keys():
            raise unknown("key", key, ["command", *known], where)
        raise UsageError(f"{where} has no command. Choose from {', '.join(_STEPS)}.")
    name = str(values.pop("command"))
    if name not in _STEPS:
        raise unknown("command", name, _STEPS, where)
    kind = _STEPS[name]
    # The keys for every step include some that `export`, which reads no SOURCE, has no use for.
    for key in Gathers.model_fields.keys() - kind.model_fields.keys():
        values.pop(key, None)
    if isinstance(default := getattr(kind.model_fields.get("out"), "default", None), str):
        values.setdefault("out", default)
    for key in kind.path_keys():
        if isinstance(values.get(key), str) and values[key]:
            values[key] = files.resolve(folder, values[key])
    request = kind.parse(values, where)
    named = getattr(request, "descriptor", None)
    if named and "onnx:" in str(named):
        is_one = isinstance(named, str)
        values["descriptor"] = (
            resolve_paths(named, folder) if is_one else [resolve_paths(n, folder) for n in named]
        )
    if isinstance(request, requests.Train):
        plan_training(request, f"the settings of {where}")
    elif isinstance(request, requests.Tune):
        plan_tuning(request)
    elif isinstance(request, requests.Compare):
        plan_comparison(request)
    return name, values
