"""From the requests of `train`, `tune` and `compare` to the models that they ask for."""

from dataclasses import replace
from functools import partial
from typing import Any

from distlda.commands.recording import gathering
from distlda.commands.requests import Compare, Learns, Train, Tune
from distlda.descriptors import registry
from distlda.errors import UsageError
from distlda.features.gathering import Gathering
from distlda.keywords.decisions import read_decisions
from distlda.methods.registry import NAMES, find_method
from distlda.models.grid import grid
from distlda.models.plan import Learning, Plan
from distlda.models.sizing import check_fits
from distlda.sources.tags import split_option

Variant = tuple[Plan, dict[str, Any]]  # and its settings as they were given


def learning_of(request: Learns) -> Learning:
    tags = {tag: "" for text in request.tags for tag in split_option(text)}
    if request.tags_file:
        from distlda.models.tags_file import read_tags_file

        tags |= read_tags_file(request.tags_file, request.encoding)
    return Learning(
        request.weights,
        request.untagged_as_negative,
        tags,
        request.skip_tags,
        request.partition_rows,
        exclusive=request.exclusive,
    )


def gathering_for(request: Learns, plan: Plan) -> Gathering:
    untagged = plan.untagged_wanted if plan.tagged_only else None
    use: Any = "needed" if plan.method.USES_TAGS else "stored"
    how = gathering(request, use, untagged, plan.needs_tagged)
    return replace(how, ruled=list(plan.learning.decisions), check=partial(check_fits, plan))


def plan_training(request: Train, where: str = "--set") -> Plan:
    learning = replace(learning_of(request), labels=request.labels)
    plan = Plan.of(learning, request.method, request.descriptor, request.settings, where)
    if not plan.method.USES_TAGS and (request.holdout or request.decisions or request.labels):
        raise UsageError(
            f"{plan.name} learns no tags, so --holdout, --decisions and --labels do not apply."
        )
    if learning.exclusive and request.labels == "incomplete":
        raise UsageError("An image of exclusive classes lacks no tag. Leave out --labels.")
    return plan


def with_decisions(request: Train, plan: Plan) -> Plan:
    """Apart from `plan_training`, which checks a job's steps before their files exist."""
    decisions = read_decisions(request.decisions, request.encoding) if request.decisions else {}
    return replace(plan, learning=replace(plan.learning, decisions=decisions))


def plan_tuning(request: Tune) -> list[Variant]:
    learning = learning_of(request)
    return [
        (Plan.of(learning, method, request.descriptor, values, "--set"), values)
        for method, values in grid(request.method, request.settings, default_to_tuned=True)
    ]


def plan_comparison(request: Compare) -> dict[str | None, list[Variant]]:
    """By descriptor."""
    methods = request.method or [name for name in NAMES if find_method(name).USES_TAGS]
    if request.store and len(request.descriptor) > 1:
        raise UsageError("A store holds one descriptor. Leave out --store, or name only one.")
    descriptors: list[Any] = request.descriptor or [None]
    taken = {d: _keys_of(d, request.settings) for d in descriptors}
    variants: dict[str | None, list[Variant]] = {}
    for descriptor in descriptors:
        # A setting that is another descriptor's in the grid is not this one's fault.
        foreign = set().union(*taken.values()) - taken[descriptor]
        settings = {key: value for key, value in request.settings.items() if key not in foreign}
        learning = learning_of(request)
        if len(descriptors) > 1 and not any(map(registry.is_pretrained, _names(descriptor))):
            learning = replace(learning, weights=None)
        variants[descriptor] = []
        for method, values in grid(methods, settings, default_to_tuned=False):
            plan = Plan.of(learning, method, descriptor, values, "--set")
            # Every method gets the descriptor as it is named, and not its patches.
            plan = replace(plan, wanted=replace(plan.wanted, local=False))
            variants[descriptor].append((plan, values))
    return variants


def _names(descriptor: str | None) -> list[str]:
    return registry.split_names(descriptor) if descriptor else []


def _keys_of(descriptor: str | None, settings: dict[str, Any]) -> set[str]:
    return {key for name in _names(descriptor) for key in registry.settings_of(name, settings)}
