"""Stored features as vectors, for finding images that are alike."""

import numpy as np
import pyarrow as pa

from distlda.errors import DistldaError
from distlda.storage.segments import read_block
from distlda.storage.specs import DescriptorSpec, VectorSpec


def vector_blocks(spec: DescriptorSpec) -> list[int]:
    """The numbers of the blocks that are vectors. Raises if there is none."""
    found = [at for at, block in enumerate(spec.blocks) if isinstance(block, VectorSpec)]
    if not found:
        raise DistldaError(
            f"This needs one stored vector for each image, which {spec.label} does not give. "
            "The default descriptor does."
        )
    return found


def read_vectors(store: str, table: pa.Table, blocks: list[int]) -> list[np.ndarray]:
    return [read_block(store, table, "dense", at).astype(np.float32, copy=False) for at in blocks]


def lengths_of(vectors: np.ndarray) -> np.ndarray:
    """Never zero, so that they can divide."""
    return np.maximum(np.sqrt(np.vecdot(vectors, vectors)), 1e-30)
