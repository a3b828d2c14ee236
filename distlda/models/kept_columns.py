"""Joining a source's kept columns to the parts of a result, on the workers."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.models.tagging import Unit
from distlda.storage import files
from distlda.storage.keys import short_name
from distlda.storage.snapshots import Part
from distlda.storage.tables import write_by_checksum


def with_kept_columns(
    engine: Engine, units: list[Unit], pieces: Sequence[Delayed], folder: str
) -> list[Unit]:
    """Each piece gives a table in the order of `image`. `folder` gets a file for each unit.

    A unit's origin covers its columns, so its part is written again only when those change.
    """
    if not pieces:
        files.remove_tree(folder)
        return units
    bounds = engine.compute(*(task(_bounds, piece) for piece in pieces))

    def join(unit: Unit) -> Delayed:
        part = unit.partition.part
        near = [
            p
            for p, (a, b) in zip(pieces, bounds, strict=True)
            if a <= part.last and part.first <= b
        ]
        slices = (task(_within, piece, part=part) for piece in near or pieces[:1])
        return task(_write, *slices, unit=unit, folder=folder)

    names = dict(engine.stream(map(join, units)))
    files.keep_only(folder, (f"{name}.parquet" for name in names.values()))
    return [
        unit._replace(
            origin=short_name(unit.origin, names[at]), kept=f"{folder}/{names[at]}.parquet"
        )
        for at, unit in enumerate(units)
    ]


def _bounds(piece: pa.Table) -> tuple[str, str]:
    return (piece["image"][0].as_py(), piece["image"][-1].as_py()) if len(piece) else ("", "")


def _within(piece: pa.Table, part: Part) -> pa.Table:
    start = bisect_left(piece["image"], part.first, key=pa.StringScalar.as_py)
    stop = bisect_right(piece["image"], part.last, key=pa.StringScalar.as_py)
    return piece.take(np.arange(start, stop))  # A slice would be pickled with all its buffers.


def _write(*slices: pa.Table, unit: Unit, folder: str) -> str:
    """Of several rows for one image, the first counts."""
    table = pa.concat_tables(slices)
    places = pc.index_in(unit.names()["image"], table["image"].combine_chunks()).drop_null()
    return write_by_checksum(folder, table.take(places).combine_chunks())
