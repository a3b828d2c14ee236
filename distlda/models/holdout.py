"""Keeping a share of the tagged images out of a training, to judge the model on."""

from collections.abc import Collection
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from distlda.engine.engine import Engine
from distlda.engine.identity import identities, identities_of_images, in_sample
from distlda.engine.tasks import task
from distlda.errors import DistldaError
from distlda.methods.data import Rows, join_rows
from distlda.models.labels import Change, Labels, changed
from distlda.models.plan import Plan
from distlda.storage.snapshots import ROWS_AT_ONCE, Partition, StoredRows, is_tagged
from distlda.training.data import SAMPLE_ROWS
from distlda.training.sample import make_sample


def keep_out(engine: Engine, plan: Plan, labels: Labels, share: float) -> tuple[Labels, StoredRows]:
    """The labels without about `share` of the images, and those images.

    A hash decides, so an image stays on its side as the collection grows. Copies stay together, and
    so do near-duplicates where there are few enough images to look for them.
    """
    rows, seed, tagged_only = labels.rows, plan.settings.seed, plan.tagged_only
    chosen = None
    if rows.layout.forms[0] == "dense" and 1 < rows.count(tagged_only) <= SAMPLE_ROWS:
        partitions = rows.partitions(ROWS_AT_ONCE, tagged_only)
        pieces = [task(_read, partition=partition, seed=seed) for partition in partitions]
        (chosen,) = engine.compute(task(_choose_families, *pieces, share=share))
    side = partial(
        _side, share=share, seed=seed, chosen=chosen, tagged_only=tagged_only, never=labels.joined
    )

    def rows_of(is_held: bool) -> StoredRows:
        change: Change = partial(side, is_held=is_held)
        return changed(engine, rows, dict.fromkeys(rows.parts, change), f"{is_held} {share} {seed}")

    kept, held = rows_of(False), rows_of(True)
    if 0 in (kept.count(True), held.count(True)):
        raise DistldaError(
            f"--holdout {share:g} keeps out {held.count(True):,} of {rows.count(True):,} tagged "
            "images. Choose a share that leaves some on each side, or tag more images."
        )
    return labels._replace(rows=kept), held


def _read(partition: Partition, seed: int) -> Rows:
    table, blocks = partition.read()
    no_tags = csr_array((len(table), 1), dtype=bool)
    return Rows(blocks[0], no_tags, identities_of_images(table, seed))


def _choose_families(*pieces: Rows, share: float) -> np.ndarray:
    """The identities to keep out. A family goes where its first image does."""
    rows = join_rows(*pieces)
    rows = rows.take(np.argsort(rows.identity))
    _, first, family = np.unique(make_sample(rows).examples.family, True, True)
    return rows.identity[_is_drawn(rows.identity[first], share, 0)[family]]


def _is_drawn(numbers: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Hashed again, since training's own sample takes the lowest identities."""
    return in_sample(identities(numbers[:, None], seed), share)


def _side(
    table: pa.Table,
    is_held: bool,
    share: float,
    seed: int,
    chosen: np.ndarray | None,
    tagged_only: bool,
    never: Collection[str],
) -> pa.Table:
    if chosen is None:
        held = _is_drawn(table["content"].to_numpy(), share, seed)
    else:
        held = np.isin(identities_of_images(table, seed), chosen)
    held &= ~pc.is_in(table["image"], pa.array(list(never), pa.string())).to_numpy()
    return table.filter((held & (is_tagged(table) | (not tagged_only))) == is_held)
