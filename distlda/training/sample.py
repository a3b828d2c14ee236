"""The bounded sample on which settings are chosen, and its folds."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import coo_array, csr_array

from distlda.engine.fence import NO_FENCE, fit_fence, pull_in
from distlda.engine.identity import in_sample
from distlda.engine.tasks import constant, task, tree_reduce
from distlda.methods.data import (
    COVERING_EXAMPLES,
    UNTAGGED_ROWS,
    Examples,
    Rows,
    Size,
    example_ranks,
    join_rows,
)
from distlda.methods.interface import Method
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block
from distlda.training.data import Selection, TrainingSet

PARTITION_BYTES = 32 * 2**20
INDEX_ROWS = 2**17
FOLDS = 5
NO_FOLD = -1
# Enough held-out images to tell settings apart. Small sets use more folds to get there.
JUDGED_ROWS = 1800
# Near-duplicates lie within this share of the usual squared distance to a neighbour.
DUPLICATE_SHARE = 0.1
# Which neighbour. The tenth lies beyond a burst of shots, but also beyond a small, tight class.
# So a nearer one is taken if families would swallow whole tags, with this share of all their uses.
NEIGHBOURS, MOST_SWALLOWED = (10, 3, 1), 1 / 3
ROWS_COMPARED_AT_ONCE = 512
_SKETCH_WIDTH = 256


class Sample(NamedTuple):
    examples: Examples
    # Rows drawn evenly from all images, and not added to cover a rare tag. Only these are judged,
    # since the added ones would make rare tags look common.
    drawn: np.ndarray
    fold: np.ndarray  # near-duplicates share one; NO_FOLD for rows that are always fitted
    duplicate_distance: float  # squared
    fence: Arrays  # which the rows are already within

    @property
    def rows(self) -> Rows:
        return self.examples.rows

    @property
    def first_fold(self) -> np.ndarray:
        """The rows that judge a model of all the other images."""
        return np.flatnonzero(self.split(0)[1])

    @property
    def for_start(self) -> Examples:
        """All but the first fold, except that a thin tag keeps every example."""
        tags, outside = self.rows.tags, self.fold != 0
        is_thin = tags[outside].sum(axis=0) < COVERING_EXAMPLES
        return self.examples.take(outside | (tags[:, is_thin].sum(axis=1) > 0))

    def split(self, fold: int) -> tuple[np.ndarray, np.ndarray]:
        """Masks of the rows to fit and to judge."""
        return self.fold != fold, (self.fold == fold) & self.drawn

    def splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """As many as it takes to judge enough rows."""
        count = 1 + np.searchsorted(np.cumsum(np.bincount(self.fold[self.drawn])), JUDGED_ROWS)
        return [self.split(fold) for fold in range(min(count, self.fold.max() + 1))]


class HeldOut(NamedTuple):
    """The first fold, and what it takes to keep its near-duplicates out of a fit."""

    rows: Rows
    sampled: np.ndarray
    duplicate_distance: float


def draw_sample(data: TrainingSet, method: Method) -> Delayed:
    """The task that gives the `Sample`. It depends on the images, not on their partitions."""
    size = data.size
    share = size.sample_images / max(1, size.images)
    per_tag, tag_shares = _covering(size)
    most_rows = max(1, PARTITION_BYTES // data.row_bytes)

    def draw(partitions: list[Delayed], share: float) -> Delayed:
        if not partitions:
            return constant(_no_rows(data))
        chosen = [task(_choose, rows, share=share, tag_shares=tag_shares) for rows in partitions]
        thin = partial(_keep_first_examples, share=share, per_tag=per_tag)
        return task(thin, tree_reduce(thin, chosen))

    if data.index is not None and data.is_sampled:
        drawn = task(_identities, draw(data.index(INDEX_ROWS), share))
        pieces = data.partitions(most_rows, select_images(drawn, 2 * share))
        rows = task(_in_order, *pieces)
    else:
        rows = draw(data.partitions(most_rows), share)
    if not data.has_names_for(method):
        return task(make_sample, rows, share=share, uses_tags=method.USES_TAGS)
    untagged_share = UNTAGGED_ROWS / max(1, data.untagged_images)
    untagged = draw(data.untagged_partitions(most_rows), untagged_share)
    return task(make_sample, rows, untagged, names=data.names, share=share)


def select_images(identities: Delayed, share: float) -> Selection:
    return Selection(task(_among, identities), share)


def select_share(size: Size, share: float, least_examples: float) -> Selection:
    """An even share of the images, more of those with a rare tag, and all of the sample."""
    tag_shares = np.maximum(_covering(size)[1], _shares_for(size, least_examples))
    added = (tag_shares.clip(share, 1) - share) @ size.tag_images / size.images
    keeps = partial(_is_chosen, share=share, tag_shares=tag_shares)
    return Selection(constant(keeps), min(1.0, share + added))


def _covering(size: Size) -> tuple[int, np.ndarray]:
    """How many of each tag's examples the sample holds, and the shares within which they lie."""
    share = size.sample_images / max(1, size.images)
    # With very many rare tags each gets fewer rows, so that the added ones stay near the sample's.
    rare = np.count_nonzero((size.tag_images > 0) & (size.tag_images * share < COVERING_EXAMPLES))
    per_tag = min(COVERING_EXAMPLES, max(1, size.sample_images // max(1, int(rare))))
    # A tag's first examples by identity lie within these shares, but for one time in a million.
    return per_tag, _shares_for(size, 2 * per_tag + 14)


def _shares_for(size: Size, examples: float) -> np.ndarray:
    return (size.tag_images > 0) * examples / np.maximum(1, size.tag_images)


def _identities(rows: Rows) -> np.ndarray:
    return rows.identity


def _among(identities: np.ndarray) -> Callable[[Rows], np.ndarray]:
    return partial(_is_among, identities=identities)


def _is_among(rows: Rows, identities: np.ndarray) -> np.ndarray:
    return np.isin(rows.identity, identities)


def _in_order(*pieces: Rows) -> Rows:
    rows = join_rows(*pieces)
    return rows.take(np.argsort(rows.identity, kind="stable"))


def _no_rows(data: TrainingSet) -> Rows:
    tags = csr_array((0, len(data.tag_images)), dtype=bool)
    return Rows(np.zeros((0, data.width), np.float32), tags, np.zeros(0, np.uint64))


def _choose(rows: Rows, share: float, tag_shares: np.ndarray) -> Rows:
    return rows.take(_is_chosen(rows, share, tag_shares))


def _is_chosen(rows: Rows, share: float, tag_shares: np.ndarray) -> np.ndarray:
    shares = np.full(len(rows.identity), share)
    images, tags = rows.tags.nonzero()
    np.maximum.at(shares, images, tag_shares[tags])
    return in_sample(rows.identity, shares)


def _keep_first_examples(*pieces: Rows, share: float, per_tag: int) -> Rows:
    """The rows that are drawn, and each tag's first examples, in order of identity."""
    rows = join_rows(*pieces)
    order = np.argsort(rows.identity, kind="stable")
    is_first = example_ranks(rows.tags[order]) < per_tag
    return rows.take(order[is_first | in_sample(rows.identity[order], share)])


def make_sample(
    rows: Rows,
    untagged: Rows | None = None,
    names: np.ndarray | None = None,
    share: float = 1.0,
    uses_tags: bool = True,
) -> Sample:
    """`rows` ascend by identity, and those within `share` were drawn evenly."""
    untagged = rows.take(slice(0)) if untagged is None else untagged
    drawn, family = in_sample(rows.identity, share), np.arange(len(rows.identity))
    fold, limit, fence = np.full(len(family), NO_FOLD), 0.0, NO_FENCE
    if uses_tags and len(family) > 1:
        # Features that can be compared with names have a fixed length, and so are never wild.
        if names is None:
            fence = fit_fence(rows.features)
            rows = rows._replace(features=pull_in(rows.features, fence))
        found, limit = _find_families(rows)
        # If all the images are alike, keeping them together would leave nothing to judge.
        family = found if np.ptp(found[drawn]) else family
        judged = np.unique(family[drawn])
        fold = np.where(np.isin(family, judged), np.searchsorted(judged, family) % FOLDS, NO_FOLD)
    return Sample(Examples(rows, family, names, untagged), drawn, fold, limit, fence)


def _find_families(rows: Rows) -> tuple[np.ndarray, float]:
    """Each row's family of near-duplicates, and the squared distance that joins two rows."""
    points = _points(rows.features)
    for neighbour in NEIGHBOURS:
        family, limit = _link_near(points, min(neighbour, len(points) // 2))
        if _swallowed_share(rows.tags, family) <= MOST_SWALLOWED:
            break
    return family, limit


def _swallowed_share(tags: csr_array, family: np.ndarray) -> float:
    """Among the uses of tags with several examples, those of tags that lie within one family."""
    images, columns = tags.nonzero()
    families = np.bincount(np.unique([columns, family[images]], axis=1)[0])
    uses = np.bincount(columns)
    return uses[(uses > 1) & (families == 1)].sum() / max(1, uses[uses > 1].sum())


def _link_near(points: np.ndarray, neighbour: int) -> tuple[np.ndarray, float]:
    from scipy.sparse.csgraph import connected_components

    count = len(points)
    distances = _distances(points[:500], points)
    usual = np.concatenate([np.partition(d, neighbour)[:, neighbour] for _, d in distances])
    limit = DUPLICATE_SHARE * max(float(np.median(usual)), 0.0)

    # The pairs are merged into the families as they come, so the links never grow quadratically.
    family = everyone = np.arange(count)
    for start, squares in _distances(points, points):
        these, those = np.nonzero(squares <= limit)
        first = np.unique(family, return_index=True)[1][family]
        ends = (np.concatenate([start + these, everyone]), np.concatenate([those, first]))
        links = coo_array((np.ones(len(ends[0])), ends), (count, count))
        family = connected_components(links, directed=False)[1]
    return family, limit


def _points(features: Block) -> np.ndarray:
    """Counts are summed into a few columns with random signs, which roughly keeps distances."""
    if isinstance(features, np.ndarray):
        return features
    width = features.shape[1]
    draws = np.random.default_rng(0).integers(2 * _SKETCH_WIDTH, size=width)
    signs = (draws % 2 * 2 - 1).astype(np.float32)
    sketch = csr_array((signs, draws // 2, np.arange(width + 1)), (width, _SKETCH_WIDTH))
    return (features @ sketch).toarray()


def _distances(these: np.ndarray, those: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    """Squared distances, some of `these` at a time."""
    centre = those.mean(axis=0)
    those = those - centre
    lengths = np.einsum("nd,nd->n", those, those)
    for start in range(0, len(these), ROWS_COMPARED_AT_ONCE):
        some = these[start : start + ROWS_COMPARED_AT_ONCE] - centre
        distances = (-2 * some) @ those.T
        distances += lengths
        distances += np.einsum("nd,nd->n", some, some)[:, None]
        yield start, distances


def hold_out(sample: Sample) -> HeldOut:
    return HeldOut(
        sample.rows.take(sample.fold == 0), sample.rows.identity, sample.duplicate_distance
    )


def may_fit(rows: Rows, held: HeldOut) -> np.ndarray:
    """Which rows are neither held out nor near-duplicates of one that is."""
    allowed = ~np.isin(rows.identity, held.rows.identity)
    unsampled = np.flatnonzero(~np.isin(rows.identity, held.sampled))
    these, those = _points(rows.features[unsampled]), _points(held.rows.features)
    for start, distances in _distances(these, those):
        some = unsampled[start : start + len(distances)]
        allowed[some] = distances.min(axis=1) > held.duplicate_distance
    return allowed
