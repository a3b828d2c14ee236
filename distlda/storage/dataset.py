"""A feature store as one lazy xarray Dataset."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import dask
import dask.array as da
import numpy as np
import xarray as xr

from distlda.storage import files
from distlda.storage.segments import DIMENSIONS, block_suffix, read_block, read_lengths
from distlda.storage.snapshots import Partition, rows_at_once
from distlda.storage.specs import BlockSpec, CountsSpec, FramesSpec, VectorSpec
from distlda.storage.store import FeatureStore


def open_store(store: files.PathLike) -> xr.Dataset:
    """Open the current rows of a store.

    `features` (image, feature) and `tags` (image; joined by ";") are Dask arrays. The `image`
    coordinate, which holds the names, is read at once. Counts and frames are ragged arrays, each
    image's `length` entries after the last's.
    """
    opened = FeatureStore(files.to_url(store)).open()
    rows = opened.contents()
    assert opened.descriptor is not None
    spec, partitions = (
        opened.descriptor.spec,
        rows.partitions(rows_at_once(rows.layout.row_bytes)),
    )
    variables = {
        "tags": ("image", _lazy(partitions, _tags, [p.rows for p in partitions], (), object))
    }
    blocks = spec.blocks
    for number, block_spec in enumerate(blocks):
        variables |= _variables(partitions, number, block_spec)
    if len(blocks) > 1 and all(isinstance(block_spec, VectorSpec) for block_spec in blocks):
        vectors = [variables.pop(f"features{block_suffix(n)}")[1] for n in range(len(blocks))]
        variables["features"] = (DIMENSIONS[2], da.hstack(vectors).rechunk({1: -1}))  # type: ignore[assignment]
    names = files.concurrently(lambda p: p.read_rows(["image"])["image"].to_numpy(), partitions)
    attrs = {"descriptor": spec.name, "format": opened.head["format"]}
    return xr.Dataset(variables, {"image": np.concatenate(names)}, attrs)


def _variables(
    partitions: Sequence[Partition], number: int, block_spec: BlockSpec
) -> dict[str, Any]:
    suffix = block_suffix(number)

    def lazy(attribute: str | None, sizes: Sequence[int], shape: Sequence[int], dtype: Any) -> Any:
        read = partial(_read, number=number, attribute=attribute, dtype=dtype)
        return _lazy(partitions, read, sizes, shape, dtype)

    if not isinstance(block_spec, FramesSpec | CountsSpec):
        names = [
            name if name == "image" else name + suffix
            for name in DIMENSIONS[1 + len(block_spec.shape)]
        ]
        sizes = [partition.rows for partition in partitions]
        return {f"features{suffix}": (names, lazy(None, sizes, block_spec.shape, block_spec.dtype))}
    lengths = [read_lengths(p.store, p.read_rows(["segment", "row"]), number) for p in partitions]
    sizes, found = (
        [int(own.sum()) for own in lengths],
        {"length": ("image", np.concatenate(lengths))},
    )
    if isinstance(block_spec, FramesSpec):
        frames = lazy("values", sizes, block_spec.shape[1:], block_spec.dtype)
        found["frames"] = ((f"frame{suffix}", f"feature{suffix}"), frames)  # type: ignore[assignment]
    else:
        found["counts"] = (f"entry{suffix}", lazy("data", sizes, (), np.float32))
        found["codewords"] = (f"entry{suffix}", lazy("indices", sizes, (), np.int64))
        found["word"] = (f"word{suffix}", np.array(block_spec.words, object))
    return {name + suffix: variable for name, variable in found.items()}


def _lazy(
    partitions: Sequence[Partition],
    read: Callable,
    sizes: Sequence[int],
    shape: Sequence[int],
    dtype: Any,
) -> da.Array:
    tasks = (dask.delayed(partial(read, p), pure=False)() for p in partitions)
    return da.concatenate(
        [da.from_delayed(t, (n, *shape), dtype) for t, n in zip(tasks, sizes, strict=True)]
    )


def _read(partition: Partition, number: int, attribute: str | None, dtype: Any) -> np.ndarray:
    block = read_block(
        partition.store,
        partition.read_rows(["segment", "row"]),
        partition.layout.forms[number],
        number,
    )
    return np.asarray(getattr(block, attribute) if attribute else block, dtype)


def _tags(partition: Partition) -> np.ndarray:
    return np.array(
        [";".join(tags) for tags in partition.read_rows(["tags"])["tags"].to_pylist()], object
    )
