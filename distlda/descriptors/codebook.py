"""Codebooks: k-means over a sample of local features, and each item's counts of their codewords."""

import math
from collections.abc import Sequence

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from distlda.engine import kmeans
from distlda.engine.engine import Engine
from distlda.engine.fence import without_wild_rows
from distlda.engine.identity import in_sample
from distlda.engine.tasks import pick, task, tree_reduce
from distlda.errors import DistldaError
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block, Frames, join_blocks

MOST_CODEWORDS = 4096
FRAMES_PER_CODEWORD = 25
VECTORS_PER_CODEWORD = 3
ROUNDS = 5
# Fixed, so that the sums are added in the same order on any cluster.
BLOCKS = 16
DIMENSIONS = {"origin": ("feature",), "centres": ("codeword", "feature")}
Items = tuple[np.ndarray, Block]  # each one's identity, and its frames or its vector


def fit_codebook(
    engine: Engine, partitions: Sequence[Delayed], items: int, size: int | None, most: int
) -> Delayed:
    """Each partition gives `Items`. With no `size`, it follows from the data, up to `most`."""
    wanted = FRAMES_PER_CODEWORD * (size or most)
    options = {"share": min(1.0, wanted / items), "each": math.ceil(wanted / items)}
    drawn = tree_reduce(join_items, [task(_draw, some, **options) for some in partitions])
    (start,) = engine.persist(task(_start, drawn, size=size, most=most))
    blocks = engine.persist(*(pick(start, 2 + i) for i in range(BLOCKS)))
    return task(_pack, pick(start, 0), kmeans.refine_blocks(engine, blocks, pick(start, 1), ROUNDS))


def join_items(*parts: Items) -> Items:
    return np.concatenate([part[0] for part in parts]), join_blocks([part[1] for part in parts])


def _draw(items: Items, share: float, each: int) -> Items:
    chosen = np.flatnonzero(in_sample(items[0], share))
    identity, block = items[0][chosen], items[1][chosen]
    if not isinstance(block, Frames) or len(chosen) == 0:
        return identity, block
    frames = np.split(block.values, block.starts[1:-1])
    rngs = map(np.random.default_rng, identity)
    return identity, Frames.of(
        [own[rng.permutation(len(own))[:each]] for own, rng in zip(frames, rngs, strict=True)]
    )


def _start(items: Items, size: int | None, most: int) -> list[np.ndarray]:
    """The origin, the first centres, and the blocks of points."""
    block, per_codeword = items[1][np.argsort(items[0], kind="stable")], VECTORS_PER_CODEWORD
    if isinstance(block, Frames):
        block, per_codeword = block.values, FRAMES_PER_CODEWORD
    if len(block) == 0:
        raise DistldaError("No item has a local feature, so there is nothing to make codewords of.")
    points = block[np.random.default_rng(0).permutation(len(block))].astype(np.float32)
    origin = without_wild_rows(points[:4096]).mean(axis=0, dtype=np.float64).astype(np.float32)
    points -= origin
    size = size or min(most, max(min(8, len(points)), len(points) // per_codeword))
    # Flat parts of pictures give the same frame many times, and equal centres would be wasted.
    distinct = {point.tobytes(): point for point in points[: 8 * size]}
    return [origin, np.array(list(distinct.values())[:size]), *np.array_split(points, BLOCKS)]


def _pack(origin: np.ndarray, centres: np.ndarray) -> Arrays:
    return {"origin": origin, "centres": centres}


def count_codewords(block: Block, codebook: Arrays, nearest: int | None = None) -> csr_array:
    """A frame's count of one is shared among its `nearest` codewords, as 1, 1/2, 1/3...

    A vector is its item's only frame, and counts as many as it has nearest codewords.
    """
    from distlda.engine.neighbours import cells

    size, is_frames = len(codebook["centres"]), isinstance(block, Frames)
    starts, values = (
        (block.starts, block.values) if is_frames else (np.arange(len(block) + 1), block)
    )
    usual = min(4, size // 64) if is_frames else min(16, size // 16)
    nearest = min(size, nearest or max(1, usual))
    weights = 1 / np.arange(1, nearest + 1, dtype=np.float32)
    weights *= (1 if is_frames else nearest) / weights.sum()
    queries = cells.as_queries(values - codebook["origin"])
    found = cells.search(queries, cells.extend(codebook["centres"]), nearest).points
    entries = (np.tile(weights, len(found)), found.ravel(), starts * nearest)
    counts = csr_array(entries, (len(starts) - 1, size))
    counts.sum_duplicates()
    return counts
