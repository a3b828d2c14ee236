"""The descriptors by name, and what each must offer.

A descriptor's first stage needs no fitting, and its output goes into a store: a vector, local
features or pixels. One that stores pixels has a second, which is fitted and saved with the model.
"""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from distlda.descriptors.lgutv.settings import Settings as LgutvSettings
from distlda.descriptors.pretrained.settings import OnnxSettings
from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.errors import UsageError
from distlda.storage import files
from distlda.storage.arrays import Arrays, Dimensions
from distlda.storage.specs import BlockSpec, DescriptorSpec, PixelsSpec
from distlda.validation import Validated, unknown

DEFAULT = "dinov2"
PATCHES = "-patches"
Encoder = Callable[[np.ndarray], np.ndarray]


class _Entry(NamedTuple):
    module: str
    settings: type[Validated] = Validated


_PRETRAINED, _CLASSIC = _Entry("pretrained.descriptor"), _Entry("classic.descriptor")
_DESCRIPTORS = {
    **{name + form: _PRETRAINED for form in ("", PATCHES) for name in ("dinov2", "siglip")},
    "onnx": _Entry("pretrained.own", OnnxSettings),
    "lgutv": _Entry("lgutv.descriptor", LgutvSettings),
    **dict.fromkeys(("colour", "dense-sift", "harris-sift", "lbp"), _CLASSIC),
    **dict.fromkeys(("cpam-achromatic", "cpam-chromatic"), _CLASSIC),
}
_ALIASES = {"cpam": ["cpam-achromatic", "cpam-chromatic"], "color": ["colour"]}
SETTING_KEYS = {
    key: name for name, entry in _DESCRIPTORS.items() for key in entry.settings.keys_taken()
}
# A path may hold a plus too, so one splits only where a name follows it.
_JOIN = re.compile(r"\s*\+\s*(?=onnx:|[\w-]+\s*(?:\+|$))")


@dataclass(frozen=True)
class Images:
    """Stored images to fit on, in the order of their names' hashes."""

    store: str
    block: int
    places: pa.Table  # segment, row
    stored_order: np.ndarray  # each one's position in the index
    row_bytes: int


class Descriptor(Protocol):
    """A module with these names. A spec is equal exactly where stored rows are comparable."""

    def identify(self, name: str, weights: str | None, settings: Any) -> BlockSpec: ...

    def build(
        self, name: str, weights: str | None, settings: Any
    ) -> tuple[BlockSpec, bytes | None]:
        """The spec, and its ONNX graph if it has one."""

    def make_encoder(self, spec: BlockSpec, graph: bytes | None, provider: str) -> Encoder:
        """From uint8 pixels (height, width, 3) to what is stored."""


class FittedDescriptor(Protocol):
    DIMENSIONS: Dimensions

    def fit(
        self, engine: Engine, images: Images, settings: Any, saved: Checkpoints
    ) -> tuple[Delayed, dict[str, Any]]:
        """The fitted arrays, and a report."""

    def make_transform(self, arrays: Arrays) -> Encoder:
        """From stored rows to vectors."""


def split_names(joined: str) -> list[str]:
    """The members of a name such as `dinov2+onnx:own.onnx`."""
    names = [m for name in _JOIN.split(joined.strip()) for m in _ALIASES.get(name, [name])]
    for name in names:
        if kind_of(name) not in _DESCRIPTORS or (kind_of(name) == "onnx") != bool(path_of(name)):
            known = [name for name in _DESCRIPTORS if not name.startswith(("cpam", "onnx"))]
            raise unknown("descriptor", name, [*known, "cpam", "onnx:PATH"])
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
    module = _DESCRIPTORS[kind_of(name)].module
    return cast(Descriptor, import_module(f"distlda.descriptors.{module}"))


def find_fitted(spec: DescriptorSpec) -> tuple[int, FittedDescriptor] | None:
    """The block that has a second stage, and that stage."""
    for at, block in enumerate(spec.blocks):
        if isinstance(block, PixelsSpec):
            return at, cast(FittedDescriptor, find_descriptor(block.name))
    return None


def is_pretrained(name: str) -> bool:
    return _DESCRIPTORS.get(name) is _PRETRAINED


def check_settings(names: list[str], values: Mapping[str, Any]) -> None:
    for key in values:
        if SETTING_KEYS.get(key) not in set(map(kind_of, names)):
            if key not in SETTING_KEYS:
                raise unknown("key", key, SETTING_KEYS, f"the settings of {'+'.join(names)}")
            raise UsageError(
                f"The setting {key!r} needs --descriptor {SETTING_KEYS[key]}, "
                f"not {'+'.join(names)}."
            )
    for name in names:
        parse_settings(name, values)


def parse_settings(name: str, values: Mapping[str, Any]) -> Validated:
    """Those of `values` that belong to one member."""
    own = {key: value for key, value in values.items() if SETTING_KEYS[key] == kind_of(name)}
    kind = _DESCRIPTORS[kind_of(name)].settings if kind_of(name) in _DESCRIPTORS else Validated
    return kind.parse(own, f"the settings of {name}")
