"""Whether a training will fit into memory, asked before hours go into encoding its images."""

from collections import Counter

import numpy as np
import pyarrow.compute as pc

from distlda.descriptors import conversion
from distlda.engine.engine import Engine
from distlda.engine.tasks import task, tree_reduce
from distlda.keywords.hierarchy import is_among
from distlda.methods.data import Size
from distlda.models.plan import Plan
from distlda.sources.parts import Listing, ListingPart
from distlda.sources.tags import MAX_TAGS, add_counts, tag_key
from distlda.storage.specs import DescriptorSpec, VectorSpec
from distlda.training.data import SAMPLE_ROWS
from distlda.training.fitting import peak_bytes


def check_fits(plan: Plan, engine: Engine, spec: DescriptorSpec, listing: Listing) -> None:
    """Raises if it cannot. Features that have yet to be converted have no size to go by."""
    block, takes_counts = spec.blocks[0], plan.method.INPUT == "counts"
    if not isinstance(block, VectorSpec) or conversion.is_needed(spec, takes_counts):
        return
    counting = [task(_count_tags, part=part) for part in listing.parts if part.tagged]
    if not counting:
        return
    (counts,) = engine.compute(tree_reduce(add_counts, counting))
    uses = [n for tag, n in counts.items() if not is_among(tag, plan.learning.skip_tags)]
    if not 0 < len(uses) <= MAX_TAGS:  # Reading the vocabulary gives the clearer error.
        return
    images = listing.tagged if plan.tagged_only else listing.rows
    sampled, row_bytes = min(images, SAMPLE_ROWS), spec.layout.row_bytes
    size = Size(images, block.width, np.array(uses), row_bytes, 0, sampled, plan.reads_names(spec))
    if (peak := peak_bytes(plan.method, size, plan.settings)) is not None:
        engine.refuse_beyond_memory(peak)


def _count_tags(part: ListingPart) -> Counter[str]:
    found = pc.value_counts(pc.list_flatten(part.read(["tags"])["tags"])).to_pylist()
    return add_counts(*({tag_key(one["values"]): one["counts"]} for one in found))
