"""Texts as vectors, which can be compared with the stored features of images."""

from collections.abc import Sequence

import numpy as np

from distlda.descriptors import registry
from distlda.descriptors.catalogue import CHECKPOINTS
from distlda.descriptors.pretrained.layout import PATCH_SHARE
from distlda.storage.specs import DescriptorSpec, VectorSpec


def reads_text(spec: DescriptorSpec) -> bool:
    """Whether the descriptor is of a kind that has a text tower. No weights are read."""
    return _text_block(spec) is not None


def embed_texts(
    spec: DescriptorSpec, texts: Sequence[str], weights: str | None
) -> np.ndarray | None:
    """float32 (texts, the width of all the vector blocks side by side).

    An image's stored features times a row is the cosine of its summary and that text. Case is
    ignored. The result is None if the descriptor, or the model in `weights`, has no text tower.
    """
    at = _text_block(spec)
    if at is None:
        return None
    from distlda.descriptors.pretrained.text_encoder import text_vectors

    block = spec.blocks[at]
    assert isinstance(block, VectorSpec)
    folders = registry.weight_folders([block.name for block in spec.blocks], weights)
    vectors = text_vectors(block, texts, folders[at])
    if vectors is None:
        return None
    widths = [block.width if isinstance(block, VectorSpec) else 0 for block in spec.blocks]
    rows, start = np.zeros((len(texts), sum(widths)), np.float32), sum(widths[:at])
    rows[:, start : start + vectors.shape[1]] = vectors / np.sqrt(1 - PATCH_SHARE)
    return rows


def _text_block(spec: DescriptorSpec) -> int | None:
    """A feature table's column may have any name, so only an encoder's block counts."""
    for at, block in enumerate(spec.blocks):
        if block.encoding and block.name in CHECKPOINTS and CHECKPOINTS[block.name].has_text_tower:
            return at
    return None
