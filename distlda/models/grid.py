"""Every combination of some methods and some settings' values."""

import itertools
from collections.abc import Mapping
from typing import Any

from distlda.errors import UsageError
from distlda.methods.registry import find_method
from distlda.models.plan import Plan
from distlda.validation import unknown

MOST_CANDIDATES = 1000
Candidate = tuple[str, dict[str, Any]]  # a method and its settings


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
