"""The `export` command: a result's tags to sidecars, and back."""

import logging
import os
import sys
from collections.abc import Callable, Iterable
from contextlib import nullcontext, suppress
from typing import Any

from distlda.commands.declaring import Summary, command
from distlda.commands.requests import Export
from distlda.errors import DistldaError, TooManyFailuresError
from distlda.features.locate import locator
from distlda.keywords.exporting.exported import next_run, record_names
from distlda.keywords.exporting.folder_export import export_rows
from distlda.keywords.exporting.orders import Settings
from distlda.keywords.exporting.outcome import ACTIONS, Outcome
from distlda.keywords.exporting.placing import placed_rows
from distlda.sources.kinds import check_source
from distlda.storage import files
from distlda.storage.result import ResultFolder, open_result

log = logging.getLogger(__name__)

SHOWN_PROBLEMS = 20
# Up to this many images are exported without Dask, which takes longer to load than they to check.
SMALL_JOB_IMAGES = 25_000
CORE_SECONDS_PER_IMAGE = 0.001


@command(Export)
def export(request: Export) -> Summary:
    """Write the tags of the result `out` to sidecars, or with `undo=True` take them back.

    Returns
    -------
    dict
        How many sidecars were `created`, `updated`, `removed` or `unchanged`, and any `problems`.

    Examples
    --------
    >>> distlda.export("tags.csv", dry_run=True)["changes"]
    """
    result = open_result(request.out)
    with nullcontext() if request.dry_run else result.claim(request.lease_timeout):
        if "export_id" not in result.head and not request.dry_run:
            result.commit(export_id=files.new_name())
        settings = Settings(
            owner=result.head.get("export_id") or files.new_name(),
            records=f"{result.url}/exports",
            kind=request.format,
            naming=request.naming,
            to=request.to,
            root=request.root,
            dry_run=request.dry_run,
            undo=request.undo,
            lease_timeout=request.lease_timeout,
        )
        outcome = (_undo if request.undo else _export)(result, settings, request)
    return _summary(outcome, request)


def _has_cluster(request: Export) -> bool:
    """Whether one was asked for, or the caller may have a Dask client open."""
    return isinstance(request.workers, int) or bool(
        request.scheduler or "distributed" in sys.modules
    )


def _export(result: ResultFolder, settings: Settings, request: Export) -> Outcome:
    parts = result.parts()
    sources = sorted({part.source for part in parts})
    for source in sources if request.to is None else ():
        check_source(source)
    run, images = next_run(record_names(settings.records)), sum(part.rows for part in parts)
    if not parts or (images <= SMALL_JOB_IMAGES and not _has_cluster(request)):
        outcome = Outcome()
        rows = list(placed_rows(parts, locator, settings, outcome))
        outcome += export_rows(rows, {}, settings, run)
        return outcome
    from distlda.engine.engine import Engine
    from distlda.keywords.exporting.sharing import export_as_tasks

    with Engine(request.workers, request.scheduler) as engine:
        engine.expect(images * CORE_SECONDS_PER_IMAGE)
        if request.to and files.is_local(request.to) and not request.dry_run:
            os.makedirs(request.to, exist_ok=True)
        for url in (parts[0].url, *([request.to] if request.to else sources)):
            engine.check_visible(url, url)
        return export_as_tasks(engine, parts, locator, settings, run)


def _undo(result: ResultFolder, settings: Settings, request: Export) -> Outcome:
    from distlda.engine.engine import Engine
    from distlda.engine.tasks import task
    from distlda.keywords.exporting.undoing import undo

    source_root = None
    with suppress(DistldaError, OSError):
        source_root = locator(result.source)("any")[0]
    early = result.head.get("exported") or {}
    with Engine(request.workers, request.scheduler) as engine:

        def spread(function: Callable[..., Any], shares: Iterable[list[str]]) -> Iterable[Any]:
            tasks = (task(function, folders=folders) for folders in shares)
            return (visits for _, visits in engine.stream(tasks))

        outcome = undo(settings, early, source_root, spread)
    if early and not request.dry_run:
        result.commit(exported={})  # What is left of it is now in the records.
    return outcome


def _summary(outcome: Outcome, request: Export) -> dict[str, Any]:
    failed, problems = outcome.counts["failed"], sorted(outcome.problems)
    summary: dict[str, Any] = {
        "command": "export",
        "dry_run": request.dry_run,
        "undo": request.undo,
        **{action: outcome.counts[action] for action in ACTIONS},
        "failed": failed,
        "problems": problems,
    }
    if request.dry_run:
        summary["changes"] = sorted(outcome.changes, key=lambda change: change["sidecar"])
    for problem in problems[:SHOWN_PROBLEMS]:
        log.warning("Skipped %s", problem)
    if failed:
        raise TooManyFailuresError(
            f"{failed:,} sidecars were skipped. The others are done.", summary
        )
    return summary
