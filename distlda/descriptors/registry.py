"""The descriptors by name, and what each must offer.

A descriptor has two stages. The first needs no fitting, and its output goes into a store. Some have
a second, which is fitted on the training images and saved with the model.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple, Protocol, cast

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from distlda.descriptors.lgutv.settings import Settings as LgutvSettings
from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.errors import UsageError
from distlda.storage.arrays import Arrays, Dimensions
from distlda.validation import Validated, unknown

DEFAULT = "dinov2"

Encoder = Callable[[np.ndarray], np.ndarray]


class _Entry(NamedTuple):
    module: str
    settings: type[Validated] = Validated
    fitted: bool = False


_DESCRIPTORS = {
    "dinov2": _Entry("distlda.descriptors.pretrained.dinov2"),
    "lgutv": _Entry("distlda.descriptors.lgutv.descriptor", LgutvSettings, fitted=True),
}
SETTING_KEYS = {
    key: name for name, entry in _DESCRIPTORS.items() for key in entry.settings.keys_taken()
}


@dataclass(frozen=True)
class Images:
    """Stored images to fit on, in the order of their names' hashes."""

    store: str
    places: pa.Table  # segment, row
    stored_order: np.ndarray  # each one's position in the index
    row_bytes: int


class Descriptor(Protocol):
    """A module with these names. An identity is equal exactly where stored rows are comparable."""

    def identify(self, weights: str | None, settings: Any) -> dict[str, Any]: ...

    def build(self, weights: str | None, settings: Any) -> tuple[dict[str, Any], bytes | None]:
        """The identity, and the ONNX graph from pixels to a row. With none, pixels are stored."""


class FittedDescriptor(Protocol):
    DIMENSIONS: Dimensions

    def fit(
        self, engine: Engine, images: Images, settings: Any, saved: Checkpoints
    ) -> tuple[Delayed, dict[str, Any]]:
        """The fitted arrays, and a report."""

    def make_transform(self, arrays: Arrays) -> Encoder:
        """From stored rows to features."""


def _entry(name: str) -> _Entry:
    if name not in _DESCRIPTORS:
        raise unknown("descriptor", name, _DESCRIPTORS)
    return _DESCRIPTORS[name]


def find_descriptor(name: str) -> Descriptor:
    return cast(Descriptor, import_module(_entry(name).module))


def find_fitted(name: str) -> FittedDescriptor | None:
    """The descriptor's second stage, if it has one."""
    if name not in _DESCRIPTORS or not _DESCRIPTORS[name].fitted:
        return None
    return cast(FittedDescriptor, find_descriptor(name))


def parse_settings(name: str, values: Mapping[str, Any]) -> Validated:
    for key in values:
        if SETTING_KEYS.get(key, name) != name:
            raise UsageError(
                f"The setting {key!r} needs --descriptor {SETTING_KEYS[key]}, not {name}."
            )
    if not values and name not in _DESCRIPTORS:
        return Validated()
    return _entry(name).settings.parse(values, f"the settings of {name}")
