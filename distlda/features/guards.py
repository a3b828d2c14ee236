"""Telling an outage from an ordinary change, so that it never replaces good work."""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.engine.engine import Engine
from distlda.engine.tasks import constant, task
from distlda.sources.reading import Reading

FEWEST_IMAGES = 20  # Fewer than this are never taken for an outage.
MOST_GONE = 0.25
# Of a larger source, only a sample of about this many images is looked for.
SAMPLED_IMAGES = 20_000

# Gives a part's `image` and `content`. It is called on a worker.
PartReader = Callable[[], pa.Table]


class Before(NamedTuple):
    """A source as an earlier run found it."""

    changed: Sequence[PartReader]
    changed_rows: int
    same_rows: int  # in parts that the source still has unchanged


def check_gone(
    engine: Engine, source: str, before: Before, now: Sequence[PartReader], reading: Reading
) -> str | None:
    """Why the run must stop, if too many images are gone. One that has only moved is not gone."""
    if not _is_outage(before.changed_rows, before.changed_rows + before.same_rows):
        return None
    step = math.ceil(before.changed_rows / SAMPLED_IMAGES)
    drawn = engine.stream(task(_draw, read=r, step=step, reading=reading) for r in before.changed)
    sample = pa.concat_tables(table for _, table in sorted(drawn, key=lambda pair: pair[0]))
    (shared,) = engine.persist(constant(sample))
    is_gone = np.ones(len(sample), bool)
    for _, found in engine.stream(task(_look_for, shared, read=read) for read in now):
        is_gone[found] = False
    gone, total = step * int(is_gone.sum()), step * len(sample) + before.same_rows
    if not _is_outage(gone, total):
        return None
    return (
        f"{'About ' * (step > 1)}{gone:,} of the {total:,} images that {source} had are gone, such "
        f"as {sample['image'][int(is_gone.argmax())]}. Nothing was changed. If a drive or a bucket "
        "is unavailable, run this again when it is back. If they are gone for good, add --force."
    )


def _is_outage(gone: int, total: int) -> bool:
    return gone >= FEWEST_IMAGES and gone > MOST_GONE * total


def _draw(read: PartReader, step: int, reading: Reading) -> pa.Table:
    """An image that this run's own patterns leave out is not gone."""
    table = read().select(["image", "content"])
    table = table.take(np.arange(0, len(table), step))
    return table.filter(pa.array(map(reading.name_filter(), table["image"].to_pylist()), "bool"))


def _look_for(sample: pa.Table, read: PartReader) -> np.ndarray:
    """The rows of `sample` that this part has, by name or by content."""
    table, found = read(), []
    for column in {"image", "content"} & set(table.column_names):
        found.append(pc.is_in(sample[column], table[column].drop_null().combine_chunks()))
    return np.flatnonzero(np.any([own.to_numpy() for own in found], axis=0))


def check_failed_share(failed: int, images: int, max_failures: float) -> str | None:
    if failed <= max_failures * images + 1e-9:
        return None
    return (
        f"{failed:,} of the {images:,} images failed, which is over --max-failures "
        f"({100 * max_failures:g}%)."
    )


def check_new_failures(failed: int, new: int, max_failures: float) -> str | None:
    """In a large source, a whole night's images can fail and still be a small share of it."""
    if new < FEWEST_IMAGES or failed <= max(0.5, max_failures) * new:
        return None
    return f"{failed:,} of the {new:,} new images failed. Mend them, or add --force to accept that."
