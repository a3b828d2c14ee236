"""A result's tags to sidecars, and back."""

import functools
import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

from distlda.errors import DistldaError, TooManyFailuresError
from distlda.keywords.sidecar_writer import SidecarFolder
from distlda.pipeline.locate import locator
from distlda.pipeline.requests import Export
from distlda.sources.kinds import check_source
from distlda.storage import files
from distlda.storage.result import ResultFolder, open_result

log = logging.getLogger(__name__)

SHOWN = 20
Folders = dict[str, dict[str, list[str]]]  # the tags of each file name, for each folder


def export(out: files.PathLike, **options: Any) -> dict[str, Any]:
    """Write the tags of the result `out` to sidecars, or with `undo=True` take them back.

    `options` are the command's own, spelt with underscores: `format`, `naming`, `dry_run`...
    """
    request = Export.parse({"out": out, **options}, "export")
    result = open_result(request.out)
    problems: list[str] = []
    with nullcontext() if request.dry_run else result.claim(request.lease_timeout):
        # For each --to, the folders that this result has been exported to.
        exported: dict[str, list[str]] = result.head.get("exported", {})
        owner, place = result.head.get("export_id") or files.new_name(), request.to or ""
        places = list(exported) if request.undo and not request.to else [place]
        folders = {} if request.undo else _plan(result, request, problems)
        # A folder that the result no longer has may hold tags that it once gave.
        urls = sorted({*folders, *(url for one in places for url in exported.get(one, ()))})
        if not request.dry_run and not request.undo:
            # Recorded first, so that an export that is cut short can be undone.
            result.commit(export_id=owner, exported=exported | {place: urls})
        visited = [_visit(url, folders.get(url, {}), owner, request) for url in urls]
        problems += [problem for _, own in visited for problem in own]
    changes = [change for own, _ in visited for change in own]
    counts = Counter(change["action"] for change in changes)
    summary: dict[str, Any] = {
        "command": "export",
        "dry_run": request.dry_run,
        "undo": request.undo,
    }
    summary |= {action: counts[action] for action in ("created", "updated", "removed", "unchanged")}
    summary |= {"failed": len(problems), "problems": problems[:1000]}
    if request.dry_run:
        summary["changes"] = [change for change in changes if change["action"] != "unchanged"]
    for problem in problems[:SHOWN]:
        log.warning("Skipped %s", problem)
    if problems:
        raise TooManyFailuresError(
            f"{len(problems):,} sidecars were skipped. The others are done.", summary
        )
    return summary


def _visit(
    url: str, tags: dict[str, list[str]], owner: str, request: Export
) -> tuple[list[dict[str, Any]], list[str]]:
    """One folder's changes and problems."""
    folder = SidecarFolder(url, owner, images_here=request.to is None)
    if request.undo:
        folder.plan_undo()
    else:
        folder.plan(tags, request.format, request.naming)
    if not request.dry_run:
        folder.apply()
    return folder.changes, folder.problems


def _plan(result: ResultFolder, request: Export, problems: list[str]) -> Folders:
    tags: dict[str, list[str]] = defaultdict(list)
    for table in result.tables():
        for image, tag in zip(table["image"].to_pylist(), table["tag"].to_pylist(), strict=True):
            tags[image].append(tag)
    if request.to is None:
        check_source(result.source)
    locate, real = locator(result.source), functools.cache(os.path.realpath)
    folders: Folders = defaultdict(dict)
    for image, own in tags.items():
        try:
            url = _place(*locate(image), request, real)
        except DistldaError as error:
            problems.append(f"{image}: {error}")
        else:
            folders[files.parent(url)][files.base_name(url)] = own
    return folders


def _place(folder: str, url: str, request: Export, real: Callable[[str], str]) -> str:
    """The image's path, or its twin under --to. It lies inside what the user named."""
    root = request.root or folder
    if not _is_inside(url, root):
        raise DistldaError(f"it lies outside {root}. Name a folder that holds it with --root.")
    if request.to:
        root, url = request.to, request.to + url[len(root.rstrip("/")) :]
    if files.is_local(url) and not _is_inside(f"{real(files.parent(url))}/", real(root)):
        raise DistldaError(
            f"a link leads out of {root}. Name a folder that holds both with --root."
        )
    return url


def _is_inside(url: str, folder: str) -> bool:
    return url.startswith(folder.rstrip("/") + "/")
