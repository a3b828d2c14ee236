"""A grid of methods and descriptors, trained and judged under one protocol."""

import logging
import time
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from distlda.descriptors import registry
from distlda.errors import UsageError
from distlda.evaluation import comparison
from distlda.methods.registry import NAMES, find_method
from distlda.pipeline.features import Features, gather
from distlda.pipeline.judging import judge
from distlda.pipeline.requests import Compare
from distlda.pipeline.run import Run, fingerprint, start_run
from distlda.pipeline.scoring import load_for
from distlda.pipeline.train import Plan, fit_model
from distlda.pipeline.tune import grid
from distlda.pipeline.wanted import OfModel
from distlda.sources.kinds import check_source
from distlda.storage import files
from distlda.storage.folder import OwnedFolder
from distlda.storage.model import ModelFolder
from distlda.storage.segments import short_name
from distlda.storage.store import FeatureStore

log = logging.getLogger(__name__)

Cell = tuple[Plan, dict[str, Any]]  # and its settings as they were given


class ComparisonFolder(OwnedFolder):
    """The head's `cells` hold each finished row, under a hash of all that it depends on."""

    kind = "comparison"
    format = 1


def compare(train: files.PathLike, test: files.PathLike, **options: Any) -> dict[str, Any]:
    """Train each `method` on each `descriptor`, judge it on `test`, and write a table to `out`.

    A setting with several values adds a row for each. Run again, it does only what is missing.
    """
    request = Compare.parse({"train": train, "test": test, **options}, "compare")
    cells = plan_cells(request)
    check_source(request.test)
    folder = ComparisonFolder(request.out)
    with start_run(request, folder) as run:
        rows = []
        for descriptor, own in cells.items():
            with ExitStack() as exits:
                rows += _compare_on(run.inner(exits), request, folder, descriptor, own)
        with run.stage("write"):
            for name, content in comparison.render(rows).items():
                files.write(f"{folder.url}/{name}", content)
        files.remove_tree(f"{folder.url}/derived")
        run.summary.update(output=folder.url, table=f"{folder.url}/table.csv", rows=rows)
    return run.summary


def plan_cells(request: Compare) -> dict[str | None, list[Cell]]:
    methods = request.method or [name for name in NAMES if find_method(name).USES_TAGS]
    if request.store and len(request.descriptor) > 1:
        raise UsageError("A store holds one descriptor. Leave out --store, or name only one.")
    cells: dict[str | None, list[Cell]] = {}
    descriptors: list[Any] = request.descriptor or [None]
    in_grid = {registry.kind_of(n) for d in request.descriptor for n in registry.split_names(d)}
    for descriptor in descriptors:
        names = registry.split_names(descriptor) if descriptor else []
        kinds = set(map(registry.kind_of, names))
        # A setting that is another descriptor's in the grid is not this one's fault.
        foreign = {key for key, kind in registry.SETTING_KEYS.items() if kind in in_grid - kinds}
        own = request
        if len(descriptors) > 1 and not any(map(registry.is_pretrained, names)):
            own = request.model_copy(update={"weights": None})
        settings = {key: value for key, value in request.settings.items() if key not in foreign}
        plans = [
            (Plan.of(own, m, descriptor, v, "--set"), v) for m, v in grid(methods, settings, False)
        ]
        # Every method gets the descriptor as it is named, and not its patches.
        cells[descriptor] = [
            (replace(p, wanted=replace(p.wanted, local=False)), v) for p, v in plans
        ]
    return cells


def _compare_on(
    run: Run, request: Compare, folder: ComparisonFolder, descriptor: str | None, cells: list[Cell]
) -> list[dict[str, Any]]:
    first = cells[0][0]
    store = f"{folder.url}/stores/{_store_name(descriptor)}"
    train = first.gather(run, store)
    counts = {name: run.summary[name] for name in ("images", "computed", "reused", "failed")}
    run.request = request.model_copy(update={"source": request.test})
    test = gather(run, OfModel(train.descriptor), store, "needed", first.tagged_only)
    run.report_to_outer({name: count + run.summary[name] for name, count in counts.items()})
    if train.index.store == test.index.store != request.source:
        # Committing the test images may have merged segments, and so moved the training rows.
        train = replace(train, index=FeatureStore(train.index.store).open().index(request.source))

    rows = []
    for plan, values in cells:
        plan.wanted.check_settings(train.descriptor.spec)
        key = fingerprint(*plan.outline(train), test.index.parts)
        if key not in folder.head.get("cells", {}):
            log.info("Comparing %s on %s.", plan.name, descriptor or train.descriptor.spec.name)
            row = _run_cell(run, plan, train, test, folder, f"{folder.url}/models/{key}")
            folder.commit(cells=folder.head.get("cells", {}) | {key: row})
        name = descriptor or train.descriptor.spec.name
        rows.append(
            {"method": plan.name, "descriptor": name, "settings": values}
            | folder.head["cells"][key]
        )
    return rows


def _store_name(descriptor: str | None) -> str:
    name = descriptor or "default"
    return name if ":" not in name else f"onnx-{short_name(name)[:12]}"


def _run_cell(
    run: Run, plan: Plan, train: Features, test: Features, folder: ComparisonFolder, url: str
) -> dict[str, Any]:
    with ModelFolder(url).claim(run.request.lease_timeout) as model:
        record = fit_model(run, plan, train, model, shared=f"{folder.url}/derived")
    started = time.monotonic()
    measured = judge(run, model, *load_for(run, model, test, plan.tagged_only)).summary
    return {
        **{
            name: measured[name]
            for name in ("precision", "recall", "f1", "map", "n_plus", "micro_f1")
        },
        "train_seconds": run.summary["seconds"]["train"],
        "annotate_seconds": round(time.monotonic() - started, 3),
        "topics": record["settings"].get("topics"),
        "model": url,
    }
