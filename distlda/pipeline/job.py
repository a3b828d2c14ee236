"""Job files: steps in TOML, all checked before the first one starts."""

import tomllib
from collections.abc import Callable
from typing import Any

from distlda.errors import DistldaError, TooManyFailuresError, UsageError
from distlda.pipeline import requests
from distlda.pipeline.annotate import annotate
from distlda.pipeline.evaluate import evaluate
from distlda.pipeline.ingest import ingest
from distlda.pipeline.train import split_settings, train
from distlda.storage import files
from distlda.validation import unknown

Step = Callable[..., dict[str, Any]]
_STEPS: dict[str, tuple[type[requests.Request], Step]] = {
    "ingest": (requests.Ingest, ingest),
    "train": (requests.Train, train),
    "annotate": (requests.Annotate, annotate),
    "evaluate": (requests.Evaluate, evaluate),
}


def run(job: files.PathLike, **options: Any) -> dict[str, Any]:
    """Run a job file's steps in order, and return their summaries. `options` override its own."""
    summary: dict[str, Any] = {"steps": []}
    too_many_failures = None
    for step, request in read_job(files.to_url(job), options):
        try:
            summary["steps"].append(step(**request))
        except TooManyFailuresError as error:
            # The step wrote what it could, unless it could use no image at all.
            summary["steps"].append(error.summary)
            too_many_failures = str(error)
            if error.summary["failed"] == error.summary["images"]:
                break
    if too_many_failures:
        raise TooManyFailuresError(too_many_failures, summary)
    return summary


def read_job(url: str, overrides: dict[str, Any]) -> list[tuple[Step, dict[str, Any]]]:
    try:
        job = tomllib.loads(files.read(url).decode("utf-8-sig"))
    except (FileNotFoundError, IsADirectoryError):
        raise DistldaError(f"There is no job file at {url}. Check the path.") from None
    except ValueError as error:
        raise UsageError(f"{url} is not TOML in UTF-8: {error}.") from None
    tables = job.pop("step", None)
    for key in job.keys() - requests.Options.model_fields.keys():
        raise unknown("key", key, ["step", *requests.Options.model_fields], url)
    if not tables or not isinstance(tables, list) or not all(isinstance(t, dict) for t in tables):
        raise UsageError(f"{url} has no steps. Start each with the line [[step]].")
    return [
        _read_step(_override(job | table, overrides), files.parent(url), f"step {number} of {url}")
        for number, table in enumerate(tables, 1)
    ]


def _override(values: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    """Naming a cluster replaces the file's. `workers="auto"` is only a default."""
    if overrides.get("scheduler") or isinstance(overrides.get("workers"), int):
        return values | {"workers": None, "scheduler": None} | overrides
    return values | overrides | {"workers": values.get("workers", overrides.get("workers"))}


def _read_step(values: dict[str, Any], folder: str, where: str) -> tuple[Step, dict[str, Any]]:
    if "command" not in values:
        known = {key: None for kind, _ in _STEPS.values() for key in kind.model_fields}
        for key in values.keys() - known.keys():
            raise unknown("key", key, ["command", *known], where)
        raise UsageError(f"{where} has no command. Choose from {', '.join(_STEPS)}.")
    command = str(values.pop("command"))
    if command not in _STEPS:
        raise unknown("command", command, _STEPS, where)
    kind, step = _STEPS[command]
    for key in requests.PATH_KEYS:
        if isinstance(values.get(key), str) and values[key]:
            values[key] = files.resolve(folder, values[key])
    request = kind.parse(values, where)
    if isinstance(request, requests.Train):
        split_settings(request, f"the settings of {where}")
    return step, values
