"""What a store's features are. Two specs are equal exactly where their features are comparable."""

from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

import numpy as np

from distlda.storage.blocks import TYPICAL_ENTRIES, Form, Layout

Json = dict[str, Any]
TABLE = "table"


@dataclass(frozen=True)
class Encoding:
    """How an image becomes a block of features."""

    recipe: int  # raised whenever old and new features stop being comparable
    size: tuple[int, int]  # width and height of the pixels that the encoder takes
    weights: str | None = None  # their SHA-256
    settings: Json = field(default_factory=dict)

    def to_json(self) -> Json:
        optional = {"weights": self.weights, "settings": self.settings}
        given = {name: value for name, value in optional.items() if value}
        return {"recipe": self.recipe, **given, "size": list(self.size)}


@dataclass(frozen=True)
class VectorSpec:
    """One vector for each item."""

    form: ClassVar[Form] = "dense"
    name: str
    width: int
    encoding: Encoding | None = None  # None for a feature table's column
    dtype: str = "float32"

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.width,)


@dataclass(frozen=True)
class FramesSpec:
    """Local features, of which each item has any number."""

    form: ClassVar[Form] = "frames"
    name: str
    typical_frames: int
    width: int
    encoding: Encoding | None = None
    dtype: str = "float32"

    @property
    def shape(self) -> tuple[int, ...]:
        return self.typical_frames, self.width


@dataclass(frozen=True)
class PixelsSpec:
    """The picture itself, for a descriptor that is fitted with each model."""

    form: ClassVar[Form] = "dense"
    dtype: ClassVar[str] = "uint8"
    name: str
    encoding: Encoding

    @property
    def shape(self) -> tuple[int, ...]:
        return self.encoding.size[1], self.encoding.size[0], 3


@dataclass(frozen=True)
class CountsSpec:
    """Weighted words. A `closed` vocabulary must be the same in every table for one model."""

    form: ClassVar[Form] = "counts"
    encoding: ClassVar[None] = None
    name: str
    words: tuple[str, ...]
    closed: bool

    @property
    def width(self) -> int:
        return len(self.words)


BlockSpec = VectorSpec | FramesSpec | PixelsSpec | CountsSpec


@dataclass(frozen=True)
class DescriptorSpec:
    """One block for each joined descriptor, or for each of a feature table's columns."""

    blocks: tuple[BlockSpec, ...]

    @property
    def is_table(self) -> bool:
        return self.blocks[0].encoding is None

    @property
    def name(self) -> str:
        return TABLE if self.is_table else "+".join(block.name for block in self.blocks)

    @property
    def label(self) -> str:
        """The name, with the details that tell two specs of one name apart."""
        labels = list(map(block_label, self.blocks))
        return f"{TABLE} ({', '.join(labels)})" if self.is_table else "+".join(labels)

    @property
    def layout(self) -> Layout:
        return Layout(tuple(block.form for block in self.blocks), sum(map(_row_bytes, self.blocks)))

    def is_comparable(self, other: "DescriptorSpec") -> bool:
        """Tables may differ in their number of frames, and in the words of an open vocabulary."""
        if self.is_table and other.is_table:
            return list(map(_essence, self.blocks)) == list(map(_essence, other.blocks))
        return self == other

    def to_json(self) -> Json:
        blocks = list(map(_block_to_json, self.blocks))
        is_plain = len(blocks) == 1 and not self.is_table
        return blocks[0] if is_plain else {"name": self.name, "members": blocks}

    @classmethod
    def from_json(cls, saved: Json) -> "DescriptorSpec":
        return cls(tuple(map(_block_from_json, saved.get("members", [saved]))))


def block_label(block: BlockSpec) -> str:
    if block.encoding is None:
        assert not isinstance(block, PixelsSpec)
        return f"{block.name}: {block.width:,} wide"
    details = [f"{key} {value}" for key, value in block.encoding.settings.items()]
    if block.encoding.weights:
        details.append(f"weights {block.encoding.weights[:8]}, recipe {block.encoding.recipe}")
    return block.name + (f" ({', '.join(details)})" if details else "")


def _essence(block: BlockSpec) -> BlockSpec:
    if isinstance(block, CountsSpec):
        return replace(block, words=tuple(sorted(set(block.words))) if block.closed else ())
    return replace(block, typical_frames=0) if isinstance(block, FramesSpec) else block


def _row_bytes(block: BlockSpec) -> int:
    if isinstance(block, CountsSpec):
        return 8 * min(block.width + 1, TYPICAL_ENTRIES)
    return int(np.prod(block.shape)) * np.dtype(block.dtype).itemsize


def _block_to_json(block: BlockSpec) -> Json:
    if isinstance(block, CountsSpec):
        return {"name": block.name, "columns": list(block.words), "closed": block.closed}
    encoding = block.encoding.to_json() if block.encoding else {}
    return {"name": block.name, **encoding, "shape": list(block.shape), "dtype": block.dtype}


def _block_from_json(saved: Json) -> BlockSpec:
    name, encoding = saved["name"], None
    if "columns" in saved:
        return CountsSpec(name, tuple(saved["columns"]), saved["closed"])
    if "recipe" in saved:
        size = (saved["size"][0], saved["size"][1])
        encoding = Encoding(saved["recipe"], size, saved.get("weights"), saved.get("settings", {}))
    match saved["shape"]:
        case [width]:
            return VectorSpec(name, width, encoding, saved["dtype"])
        case [frames, width]:
            return FramesSpec(name, frames, width, encoding, saved["dtype"])
    assert encoding is not None
    return PixelsSpec(name, encoding)
