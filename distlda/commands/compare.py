"""`compare`: a grid of methods and descriptors, trained and judged under one protocol."""

import logging
from collections.abc import Iterator
from typing import Any

from distlda.commands import recording
from distlda.commands.declaring import Summary, command
from distlda.commands.planning import gathering_for, plan_comparison
from distlda.commands.requests import Compare
from distlda.engine.engine import Engine
from distlda.engine.stopwatch import Stopwatch
from distlda.evaluation import comparison
from distlda.features.gather import gather
from distlda.features.gathering import Features
from distlda.features.wanted import OfModel
from distlda.models.fingerprint import fingerprint
from distlda.models.fitting import fit_model
from distlda.models.judging import judge
from distlda.models.labels import find_labels
from distlda.models.plan import Plan
from distlda.sources.kinds import check_source
from distlda.storage import files
from distlda.storage.folder import OwnedFolder
from distlda.storage.keys import short_name
from distlda.storage.model import ModelFolder

log = logging.getLogger(__name__)

_METRICS = ("precision", "recall", "f1", "map", "n_plus", "micro_f1")


class ComparisonFolder(OwnedFolder):
    """The head's `cells` hold each finished row, under a hash of all that it depends on."""

    kind = "comparison"
    format = 1


@command(Compare)
def compare(request: Compare) -> Summary:
    """Train each `method` on each `descriptor`, judge it on `test`, and write a table to `out`.

    A setting with several values adds a row for each. Run again, it does only what is missing.

    Returns
    -------
    dict
        The run's summary, with the table's `rows`.

    Examples
    --------
    >>> distlda.compare("tagged.csv", "held-out.csv", method=["ridge", "csgm-lda"])["rows"]
    """
    variants, folder = plan_comparison(request), ComparisonFolder(request.out)
    check_source(request.test)
    with recording.recorded_run(request, folder) as (engine, summary, clock):
        rows, gathered = [], []
        for descriptor, own in variants.items():
            first = max((plan for plan, _ in own), key=lambda plan: plan.method.READS_NAMES)
            for features in _gather_both(engine, request, first, descriptor):
                gathered.append(features)
                if not features.is_committed:
                    summary |= recording.describe_features(gathered, folder)
                    recording.stop_if_uncommitted(features, summary)
            name = descriptor or gathered[-1].descriptor.spec.name
            for plan, values in own:
                cell = _cell(engine, request, folder, plan, *gathered[-2:])
                rows.append({"method": plan.name, "descriptor": name, "settings": values} | cell)
        summary |= recording.describe_features(gathered, folder)
        with clock.stage("write"):
            for name, content in comparison.render(rows).items():
                files.write(f"{folder.url}/{name}", content)
        folder.remove_workspace("derived")
        summary.update(output=folder.url, table=f"{folder.url}/table.csv", rows=rows)
        for features in gathered:
            recording.fail_if_objected(features, summary)
    return summary


def _gather_both(
    engine: Engine, request: Compare, plan: Plan, descriptor: str | None
) -> Iterator[Features]:
    """Those of the training source, and then those of the test source."""
    name = descriptor or "default"
    name = name if ":" not in name else f"onnx-{short_name(name)[:12]}"
    url = request.store or f"{request.out}/stores/{name}"
    with recording.store_for(engine, request.source, url, request.lease_timeout) as store:
        train = gather(engine, request.source, store, plan.wanted, gathering_for(request, plan))
    yield train
    untagged = recording.no_untagged if plan.tagged_only else None
    how = recording.gathering(request, "needed", untagged, needs_tagged=True)
    with recording.store_for(engine, request.test, url, request.lease_timeout) as store:
        test = gather(engine, request.test, store, OfModel(train.descriptor), how)
    yield test


def _cell(
    engine: Engine,
    request: Compare,
    folder: ComparisonFolder,
    plan: Plan,
    train: Features,
    test: Features,
) -> dict[str, Any]:
    plan.wanted.check_settings(train.descriptor.spec)
    key = fingerprint(*plan.outline(train), test.rows.names)
    if key not in folder.head.get("cells", {}):
        log.info("Comparing %s on %s.", plan.name, train.descriptor.spec.name)
        url, clock = f"{folder.url}/models/{key}", Stopwatch()
        with ModelFolder(url).claim(request.lease_timeout) as model:
            shared = folder.workspace("derived", fingerprint())
            labels = find_labels(engine, plan, train)
            record = fit_model(engine, plan, train, labels, model, clock, shared)
        with clock.stage("annotate"):
            measured = judge(engine, model, test, plan.tagged_only, request.partition_rows).summary
        row = {name: measured[name] for name in _METRICS}
        row |= {f"{stage}_seconds": clock.seconds[stage] for stage in ("train", "annotate")}
        row |= {"topics": record["settings"].get("topics"), "model": url}
        folder.commit(cells=folder.head.get("cells", {}) | {key: row})
    return folder.head["cells"][key]
