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

# A name's vector is the weighted mean of these texts'. The sentences find a thing that is not a
# photo's subject. The bare name keeps half the weight, since they are English and it may not be.
PROMPTS = {"{}": 2, "a photo with {} in it.": 1, "a photo with {} in the background.": 1}
# The first SigLIP reads only English, and reads it far better in a sentence.
SIGLIP_PROMPTS = {"this is a photo of {}.": 1}
# Each text takes about 30 ms of a core, so more tags than this get only the first prompt.
MANY_TAGS = 2000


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
    prompts = SIGLIP_PROMPTS if any(b.name == "siglip" for b in spec.blocks) else PROMPTS
    used = list(prompts)[: 1 if len(texts) > MANY_TAGS else None]
    vectors = _embed(spec, [p.format(text.rstrip(".")) for p in used for text in texts], weights)
    if vectors is None:
        return None
    by_prompt = vectors.reshape(len(used), len(texts), -1)
    return np.average(by_prompt, axis=0, weights=[prompts[p] for p in used]).astype(np.float32)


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
