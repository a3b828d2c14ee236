"""`tune`: cross-validating settings, and writing the best as a job file."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import tomli_w

from distlda.commands import recording
from distlda.commands.declaring import Summary, command
from distlda.commands.planning import gathering_for, plan_tuning
from distlda.commands.requests import Tune
from distlda.descriptors import registry
from distlda.engine.engine import Engine
from distlda.errors import UsageError
from distlda.features.gather import gather
from distlda.models.plan import Plan
from distlda.models.tuning import CORE_SECONDS_PER_FIT, cross_validate_plans, first_of_the_best
from distlda.sources.reading import Reading
from distlda.storage import documents, files
from distlda.storage.store import is_store


@command(Tune)
def tune(request: Tune) -> Summary:
    """Cross-validate each combination of `method` and `settings`, and write the best as a job file.

    A setting's values are a list, or text with commas between them.

    Returns
    -------
    dict
        The run's summary, with the `candidates` and the `best` of them.

    Examples
    --------
    >>> distlda.tune("tagged.csv", method="csgm-lda", settings={"topics": [4, 16]})
    """
    variants = plan_tuning(request)
    plans = [plan for plan, _ in variants]
    if len({p.wanted.local for p in plans}) > 1 and not (request.store or is_store(request.source)):
        raise UsageError(
            "These methods would store different features. Give them one with --store."
        )
    documents.check_replaceable(request.out)
    first = min(plans, key=lambda plan: (plan.wanted.local, not plan.method.READS_NAMES))
    with (
        recording.recorded_run(request, None) as (engine, summary, clock),
        recording.store_for(engine, request.source, request.store, request.lease_timeout) as store,
    ):
        features = gather(
            engine, request.source, store, first.wanted, gathering_for(request, first)
        )
        clock.seconds.update(features.seconds)
        summary |= recording.describe_features([features], None, first.tagged_only)
        recording.stop_if_uncommitted(features, summary)
        engine.expect(len(plans) * request.folds * CORE_SECONDS_PER_FIT)
        with _scratch(engine, request, store.url) as scratch:
            measured = cross_validate_plans(engine, plans, features, request.folds, scratch, clock)
        rows = [
            {"method": plan.name, "settings": values, **metrics}
            for (plan, values), metrics in zip(variants, measured, strict=True)
        ]
        best = first_of_the_best(measured)
        documents.write_document(request.out, _job(request, *variants[best]), documents.TOML)
        summary.update(output=request.out, best=rows[best], candidates=rows)
        recording.fail_if_objected(features, summary)
    return summary


@contextmanager
def _scratch(engine: Engine, request: Tune, store: str) -> Iterator[str]:
    """A folder that the workers can see."""
    if request.scheduler is None and files.is_local(store):
        with recording.temporary_folder(engine) as folder:
            yield folder
        return
    folder = f"{store}/scratch-{files.new_name()}"
    try:
        yield folder
    finally:
        files.remove_tree(folder)


def _job(request: Tune, plan: Plan, values: dict[str, Any]) -> str:
    def near(url: str) -> str:
        both_local = files.is_local(url) and files.is_local(request.out)
        return os.path.relpath(url, files.parent(request.out)) if both_local else url

    typed = dict(plan.settings) | dict(plan.conversion)
    kept = {*Reading.model_fields, "descriptor", "untagged_as_negative", "provider"}
    paths = request.model_dump(include=set(Tune.path_keys()) - {"out"}, exclude_none=True)
    step = {"command": "train", **{key: near(url) for key, url in paths.items()}}
    step |= {"model": "tuned-model", "method": plan.name}
    step |= request.model_dump(include={*kept, "tags", "skip_tags"}, exclude_defaults=True)
    if request.descriptor:
        step["descriptor"] = registry.resolve_paths(request.descriptor, files.to_url("."))
    settings = {key: typed.get(key, value) for key, value in values.items() if value is not None}
    return tomli_w.dumps({"step": [step | {"settings": settings}]})
