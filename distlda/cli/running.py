"""Running one step as a command: logs, signals, errors and the exit status."""

import gc
import json
import logging
import os
import signal
import sys
from typing import Any

import distlda
from distlda.cli.printing import describe
from distlda.errors import DistldaError, TooManyFailuresError, UsageError


def run_step(name: str, arguments: dict[str, Any]) -> None:
    """Call `distlda.<name>` with the arguments that the user gave."""
    as_json = arguments.pop("as_json")
    given = {
        key: value
        for key, value in arguments.items()
        if value not in (None, [], ()) and value is not False
    }
    if "workers" in arguments:
        given.setdefault("workers", "auto")
    _prepare_process(given.pop("quiet", False), given.pop("verbose", False))
    summary: dict[str, Any] = {}
    problem, status = None, 1
    try:
        if "settings" in given:
            given["settings"] = _parse_settings(given["settings"])
        summary, status = _import_step(name)(**given), 0
    except TooManyFailuresError as error:
        summary, problem = error.summary, str(error)
    except DistldaError as error:
        problem, status = str(error), 2 if isinstance(error, UsageError) else 1
    except OSError as error:
        problem = f"{error}. Put that right, and run the same command again to resume."
    except KeyboardInterrupt:
        problem, status = "Stopped. Run the same command again to resume.", 130
    if as_json:
        print(json.dumps(summary | ({"error": problem} if problem else {})))
    elif summary:
        print(describe(summary))
    if problem:
        print(f"distlda: {' '.join(problem.splitlines())}", file=sys.stderr)
    gc.freeze()  # Or exiting would search the whole heap for cycles.
    sys.exit(status)


def _import_step(name: str) -> Any:
    """Modules are never garbage, and searching them for it takes a fifth of the import's time."""
    gc.disable()
    try:
        return getattr(distlda, name)
    finally:
        gc.freeze()
        gc.enable()


def _parse_settings(pairs: list[str]) -> dict[str, str]:
    for pair in pairs:
        if "=" not in pair:
            raise UsageError(f"--set takes KEY=VALUE, such as topics=50, not {pair!r}.")
    split = (pair.partition("=") for pair in pairs)
    return {key.strip().replace("-", "_"): value.strip() for key, _, value in split}


def _prepare_process(quiet: bool, verbose: bool) -> None:
    # Dask supplies the threads. Set before NumPy loads, this also saves starting its pools.
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(name, "1")
    # A terminal that cannot show a tag must not turn a finished run into an error.
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    log = logging.getLogger("distlda")
    log.addHandler(logging.StreamHandler(sys.stderr))
    log.setLevel(logging.WARNING if quiet else logging.DEBUG if verbose else logging.INFO)
    # Schedulers stop a job with SIGTERM, and it should give up its lease as it does for Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
