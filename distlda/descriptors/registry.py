"""From descriptors' names, as a user writes them, to their code, settings and weights."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any, Protocol, cast

from distlda.descriptors.catalogue import ALIASES, CHECKPOINTS, DEFAULT, DESCRIPTORS, NAMES, PATCHES
from distlda.descriptors.interface import Descriptor, Transform
from distlda.errors import UsageError
from distlda.storage import files
from distlda.storage.specs import DescriptorSpec, PixelsSpec
from distlda.validation import Validated, unknown

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa
    from dask.delayed import Delayed

    from distlda.engine.checkpoints import Checkpoints
    from distlda.engine.engine import Engine
    from distlda.storage.arrays import Arrays, Dimensions

# A path may hold a plus too, so one splits only where a name follows it.
_JOIN = re.compile(r"\s*\+\s*(?=onnx:|[\w-]+\s*(?:\+|$))")


@dataclass(frozen=True)
class Images:
    """Stored images to fit on, in the order of their names' hashes."""

    store: str
    block: int
    places: "pa.Table"  # segment, row
    stored_order: "np.ndarray"  # each one's position in the index
    row_bytes: int


class FittedDescriptor(Protocol):
    """The second stage of a descriptor that stores pixels."""

    DIMENSIONS: "Dimensions"

    def fit(
        self, engine: "Engine", images: Images, settings: Any, saved: "Checkpoints"
    ) -> "tuple[Delayed, dict[str, Any]]":
        """The fitted arrays, and a report."""

    def make_transform(self, arrays: "Arrays") -> Transform:
        """From stored rows to vectors."""


def import_named(path: str) -> Any:
    """A function or a class, as the catalogue names it."""
    module, _, name = path.rpartition(".")
    return getattr(import_module(f"{__package__}.{module}"), name)


def _settings_class(kind: str) -> type[Validated]:
    """A feature table's column may have any name, and has no settings."""
    path = DESCRIPTORS[kind].settings if kind in DESCRIPTORS else None
    return import_named(path) if path else Validated


# For each key, the first descriptor that takes it.
SETTING_KEYS = {
    key: kind for kind in reversed(DESCRIPTORS) for key in _settings_class(kind).keys_taken()
}


def default_name(weights: str | None) -> str:
    """The descriptor for a new store, when the user names none."""
    if weights is None:
        return DEFAULT
    from distlda.descriptors.pretrained.checkpoints import name_of

    return name_of(weights) or DEFAULT


def split_names(joined: str) -> list[str]:
    """The members of a name such as `dinov2+onnx:own.onnx`."""
    names = [m for name in _JOIN.split(joined.strip()) for m in ALIASES.get(name, [name])]
    for name in names:
        if kind_of(name) not in DESCRIPTORS or (kind_of(name) == "onnx") != bool(path_of(name)):
            raise unknown("descriptor", name, [*NAMES, *(n + PATCHES for n in CHECKPOINTS)])
    if len(set(names)) < len(names):
        raise UsageError(f"The descriptor {joined} names one twice. Name each once.")
    return names


def kind_of(name: str) -> str:
    return name.partition(":")[0]


def path_of(name: str) -> str:
    return name.partition(":")[2]


def resolve_paths(joined: str, folder: str) -> str:
    """The same name, with each encoder's path starting at `folder`."""
    names = split_names(joined)
    return "+".join(f"onnx:{files.resolve(folder, path_of(n))}" if path_of(n) else n for n in names)


def find_descriptor(name: str) -> Descriptor:
    return cast(Descriptor, import_module(f"{__package__}.{DESCRIPTORS[kind_of(name)].module}"))


def find_fitted(spec: DescriptorSpec) -> tuple[int, FittedDescriptor] | None:
    """The block that has a second stage, and that stage."""
    for at, block in enumerate(spec.blocks):
        if isinstance(block, PixelsSpec):
            return at, cast(FittedDescriptor, find_descriptor(block.name))
    return None


def is_pretrained(name: str) -> bool:
    return name.removesuffix(PATCHES) in CHECKPOINTS


def weight_folders(names: Sequence[str], weights: str | None) -> list[str | None]:
    """Each member's weights. Where several have some, each has a subfolder of its name."""
    if weights is None:
        return [None] * len(names)
    models = {name: name.removesuffix(PATCHES) for name in names if is_pretrained(name)}
    if not models:
        raise UsageError(
            f"The descriptor {'+'.join(names)} has no pretrained weights. Leave out --weights."
        )
    several = len(set(models.values())) > 1
    folders = {name: f"{weights}/{model}" if several else weights for name, model in models.items()}
    return [folders.get(name) for name in names]


def check_settings(names: list[str], values: Mapping[str, Any]) -> None:
    for key in values:
        if key not in SETTING_KEYS:
            raise unknown("key", key, SETTING_KEYS, f"the settings of {'+'.join(names)}")
        if not any(key in settings_of(name, values) for name in names):
            raise UsageError(
                f"The setting {key!r} needs --descriptor {SETTING_KEYS[key]}, "
                f"not {'+'.join(names)}."
            )
    for name in names:
        parse_settings(name, values)


def settings_of(name: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Those of `values` that belong to one member."""
    taken = _settings_class(kind_of(name)).keys_taken()
    return {key: value for key, value in values.items() if key in taken}


def parse_settings(name: str, values: Mapping[str, Any]) -> Validated:
    kind = _settings_class(kind_of(name))
    return kind.parse(settings_of(name, values), f"the settings of {name}")
