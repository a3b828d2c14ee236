"""Cross-validating settings on features that are encoded once."""

import itertools
import os
from collections.abc import Mapping
from typing import Any

import numpy as np
import tomli_w

from distlda.descriptors import registry
from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.errors import UsageError
from distlda.evaluation.metrics import mean_accuracy
from distlda.methods.registry import find_method
from distlda.pipeline.features import is_store
from distlda.pipeline.requests import Tune
from distlda.pipeline.run import start_run
from distlda.pipeline.train import Plan
from distlda.sources.reading import Reading
from distlda.storage import documents, files
from distlda.training.fitting import cross_validate
from distlda.training.sample import draw_sample
from distlda.training.search import MARGIN
from distlda.validation import unknown

MOST_CANDIDATES = 1000
CORE_SECONDS_PER_FIT = 2.0
Candidate = tuple[str, dict[str, Any]]  # a method and its settings


def tune(source: files.PathLike, **options: Any) -> dict[str, Any]:
    """Cross-validate each combination of `method` and `settings`, and write the best as a job file.

    A setting's values are a list, or text with commas between them.
    """
    request = Tune.parse({"source": source, **options}, "tune")
    candidates, plans = plan_candidates(request)
    if len({plan.wanted.local for plan in plans}) > 1 and not (
        request.store or is_store(request.source)
    ):
        raise UsageError(
            "These methods would store different features. Give them one with --store."
        )
    documents.check_replaceable(request.out)
    with start_run(request, None) as run:
        features = min(plans, key=lambda plan: plan.wanted.local).gather(run, None)
        run.engine.expect(len(plans) * request.folds * CORE_SECONDS_PER_FIT)
        scratch = run.scratch_beside(features.index.store)
        samples, tasks = {}, []
        for plan in plans:
            plan.wanted.check_settings(features.descriptor.spec)
            derived, _, data = plan.prepare(run, features, scratch)
            key = (derived.index.store, plan.settings.seed)
            if key not in samples:
                drawn = draw_sample(data, plan.method)
                (samples[key],) = run.engine.persist(drawn)
            constants = {
                "method": plan.name,
                "settings": plan.settings,
                "row_bytes": data.row_bytes,
            }
            tasks += [
                task(cross_validate, samples[key], fold=f, **constants)
                for f in range(request.folds)
            ]
        with run.stage("tune"), progress("Tuning", len(tasks), "fits") as advance:
            found = {}
            for position, measured in run.engine.stream(tasks):
                found[position] = measured
                advance(1)
        rows = [
            _row(candidate, [found[i * request.folds + fold] for fold in range(request.folds)])
            for i, candidate in enumerate(candidates)
        ]
        top = max(row["accuracy"] for row in rows)
        at = next(i for i, row in enumerate(rows) if row["accuracy"] >= top - MARGIN / 10)
        documents.write_document(
            request.out, _job(request, plans[at], candidates[at][1]), documents.TOML
        )
        run.summary.update(output=request.out, best=rows[at], candidates=rows)
    return run.summary


def plan_candidates(request: Tune) -> tuple[list[Candidate], list[Plan]]:
    candidates = grid(request.method, request.settings, default_to_tuned=True)
    return candidates, [
        Plan.of(request, m, request.descriptor, own, "--set") for m, own in candidates
    ]


def grid(
    methods: list[str], settings: Mapping[str, Any], default_to_tuned: bool
) -> list[Candidate]:
    """Each method with each combination of the settings that it takes."""
    if not methods or not all(find_method(method).USES_TAGS for method in methods):
        raise UsageError("Name methods that give tags. lda has none to be judged by.")
    known = {key: None for method in methods for key in Plan.keys_taken(method)}
    for key in settings.keys() - known.keys():
        raise unknown("key", key, known, "--set")
    choices = {key: _choices(key, value) for key, value in settings.items()}
    is_single = len(methods) == 1 and all(len(values) == 1 for values in choices.values())
    candidates: list[Candidate] = []
    for method in methods:
        own = {key: values for key, values in choices.items() if key in Plan.keys_taken(method)}
        if is_single and default_to_tuned:
            own = dict(find_method(method).Settings.TUNED) | own
        combinations = itertools.islice(itertools.product(*own.values()), MOST_CANDIDATES + 1)
        candidates += [(method, dict(zip(own, values, strict=True))) for values in combinations]
    if len(candidates) > MOST_CANDIDATES:
        raise UsageError(f"That is more than the limit of {MOST_CANDIDATES:,} combinations.")
    return candidates


def _choices(key: str, value: Any) -> Any:
    if key.startswith("input_") or (key == "bag_weights" and _is_one_set_of_pairs(value)):
        return [value]
    values = [part.strip() for part in value.split(",")] if isinstance(value, str) else value
    if values == []:
        raise UsageError(f"The setting {key!r} has no value to try.")
    return values if isinstance(values, list | tuple) else [values]


def _is_one_set_of_pairs(value: Any) -> bool:
    """`a:1,b:2` is one choice, and `b:1,b:2` is two."""
    names = [part.partition(":")[0].strip() for part in str(value).split(",")]
    return isinstance(value, str) and len(set(names)) == len(names)


def _row(candidate: Candidate, folds: list[dict[str, float] | None]) -> dict[str, Any]:
    judged = [fold for fold in folds if fold]
    if not judged:
        raise UsageError("There are too few different tagged images to cross-validate.")
    means = {
        name: float(np.mean([fold[name] for fold in judged])) for name in ("f1", "map", "micro_f1")
    }
    return {
        "method": candidate[0],
        "settings": candidate[1],
        "accuracy": mean_accuracy(means),
        **means,
    }


def _job(request: Tune, plan: Plan, values: dict[str, Any]) -> str:
    def near(url: str) -> str:
        both_local = files.is_local(url) and files.is_local(request.out)
        return os.path.relpath(url, files.parent(request.out)) if both_local else url

    typed = dict(plan.settings) | dict(plan.conversion)
    kept = {*Reading.model_fields, "descriptor", "untagged_as_negative", "provider"}
    paths = request.model_dump(include={"source", "store", "weights"}, exclude_none=True)
    step = {"command": "train", **{key: near(url) for key, url in paths.items()}}
    step |= {"model": "tuned-model", "method": plan.name}
    step |= request.model_dump(include=kept, exclude_defaults=True)
    if request.descriptor:
        step["descriptor"] = registry.resolve_paths(request.descriptor, files.to_url("."))
    settings = {key: typed.get(key, value) for key, value in values.items() if value is not None}
    return tomli_w.dumps({"step": [step | {"settings": settings}]})
