"""From tags, as people write them, to the vectors of their names."""

import logging
import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
from pydantic import Field

from distlda.descriptors.catalogue import CHECKPOINTS
from distlda.descriptors.text import embed_texts, reads_text
from distlda.errors import DistldaError
from distlda.keywords.hierarchy import levels
from distlda.sources.tags import tag_key
from distlda.storage.specs import DescriptorSpec
from distlda.validation import Validated

log = logging.getLogger(__name__)

SENTENCE = "this is a photo of {}."
# An English sentence around a name in another language changes its meaning. So the sentence counts
# only where its cosine with the bare name is high: not at all at the first, fully at the second.
_AGREEMENT = (0.90, 0.925)
# This encoder reads only English, and reads it far better in a sentence.
_ENGLISH_ONLY = "siglip"


class NameSettings(Validated):
    names: bool = Field(True, description="Whether to read the tags' names.")


def can_read_names(spec: DescriptorSpec) -> bool:
    """Names are compared with stored vectors, so every block must be one."""
    return reads_text(spec) and set(spec.layout.forms) == {"dense"}


def phrases(tags: Sequence[str], descriptions: Mapping[str, str]) -> list[str]:
    """Each tag's description, or else its own name. Tags of the same name add their parent's."""
    described = {tag_key(tag): text for tag, text in descriptions.items() if text}
    paths = [[_as_words(level) for level in levels(tag)] for tag in tags]
    parents = Counter(path[-1] for path in paths if len(path) > 1)

    def own(path: list[str]) -> str:
        is_shared = len(path) > 1 and parents[path[-1]] > 1
        return f"{path[-1]} ({path[-2]})" if is_shared else path[-1]

    return [described.get(tag_key(tag)) or own(path) for tag, path in zip(tags, paths, strict=True)]


def _as_words(name: str) -> str:
    """plant_life, PlantLife and #plant_life are all "plant life"."""
    spaced = re.sub(r"(?<=[a-z]{3})(?=[A-Z][a-z])|_", " ", name.lstrip("#"))
    return " ".join(spaced.lower().split()) or name


def name_vectors(
    spec: DescriptorSpec, texts: Sequence[str], weights: str | None
) -> np.ndarray | None:
    """(texts, width), as `embed_texts` gives them. None if the model has no text tower at hand."""
    sentences = [SENTENCE.format(text.rstrip(".")) for text in texts]
    is_english_only = any(block.name == _ENGLISH_ONLY for block in spec.blocks)
    vectors = _embed(spec, sentences if is_english_only else [*sentences, *texts], weights)
    if vectors is None or is_english_only:
        return vectors
    in_sentence, bare = np.split(vectors, 2)
    return combine_prompts(bare, in_sentence)


def combine_prompts(bare: np.ndarray, in_sentence: np.ndarray) -> np.ndarray:
    """Their weighted mean, at the length that each row of both has."""
    length = np.linalg.norm(bare[0])
    agreement = np.einsum("td,td->t", bare, in_sentence) / length**2
    # One name says little about its language, and a vocabulary is mostly in one.
    agreement = (agreement + 2 * np.median(agreement)) / 3
    mixed = bare + np.interp(agreement, _AGREEMENT, (0, 1))[:, None] * in_sentence
    return (mixed * length / np.linalg.norm(mixed, axis=1, keepdims=True)).astype(np.float32)


def _embed(spec: DescriptorSpec, texts: list[str], weights: str | None) -> np.ndarray | None:
    """A store made from a folder of a team's own weights trains without that folder, and so
    without names. A download that fails stops the run, or a bad night would give a worse model.
    """
    published = {known.digest for known in CHECKPOINTS.values() if known.has_text_tower}
    is_published = any(b.encoding and b.encoding.weights in published for b in spec.blocks)
    try:
        return embed_texts(spec, texts, weights)
    except DistldaError as error:
        if is_published or weights:
            raise DistldaError(f"{error} To learn without names, add --set names=false.") from error
        log.warning("%s This model learns from its examples alone.", error)
        return None
