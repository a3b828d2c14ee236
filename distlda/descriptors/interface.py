"""What each descriptor offers.

A descriptor's first stage needs no fitting, and its output goes into a store: a vector, local
features or pixels. One that stores pixels has a second, which is fitted and saved with the model.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from distlda.storage.specs import BlockSpec

Transform = Callable[[np.ndarray], np.ndarray]


@dataclass(frozen=True)
class Encoder:
    """From pictures, each uint8 (height, width, 3), to what is stored for each.

    It takes any number of them, and is fastest with `batch_size` or a multiple of that.
    """

    encode_batch: Callable[[Sequence[np.ndarray]], Iterable[np.ndarray]]
    batch_size: int

    def __call__(self, pictures: Sequence[np.ndarray]) -> list[np.ndarray]:
        starts = range(0, len(pictures), self.batch_size)
        batches = (pictures[start : start + self.batch_size] for start in starts)
        return [row for batch in batches for row in self.encode_batch(batch)]


def one_at_a_time(encode: Transform) -> Encoder:
    return Encoder(lambda pictures: map(encode, pictures), batch_size=1)


class Descriptor(Protocol):
    """A module with these names. A spec is equal exactly where stored rows are comparable."""

    def identify(self, name: str, weights: str | None, settings: Any, /) -> BlockSpec: ...

    def build(
        self, name: str, weights: str | None, settings: Any, /
    ) -> tuple[BlockSpec, bytes | None]:
        """The spec, and its ONNX graph if it has one."""

    def make_encoder(self, spec: BlockSpec, graph: bytes | None, provider: str) -> Encoder: ...
