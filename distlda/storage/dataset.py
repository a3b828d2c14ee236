"""A feature store as one lazy xarray Dataset."""

import dask
import dask.array as da
import numpy as np
import xarray as xr

from distlda.storage import files
from distlda.storage.index import Partition, rows_at_once
from distlda.storage.segments import DIMENSIONS
from distlda.storage.store import FeatureStore


def open_store(store: files.PathLike) -> xr.Dataset:
    """Open the current rows of a store.

    `features` (image, feature) and `tags` (image; joined by ";") are Dask arrays. The `image`
    coordinate, which holds the names, is read at once.
    """
    opened = FeatureStore(files.to_url(store)).open()
    index = opened.index()
    assert opened.descriptor is not None
    partitions = index.partitions(rows_at_once(opened.descriptor.row_bytes))
    identity = opened.descriptor.identity
    shape = identity["shape"]
    features = [
        da.from_delayed(dask.delayed(_features)(p), (p.rows, *shape), identity["dtype"])
        for p in partitions
    ]
    tags = [da.from_delayed(dask.delayed(_tags)(p), (p.rows,), object) for p in partitions]
    names = files.concurrently(lambda p: p.read_index()["image"].to_numpy(), partitions)
    return xr.Dataset(
        {
            "features": (DIMENSIONS[1 + len(shape)], da.concatenate(features)),
            "tags": ("image", da.concatenate(tags)),
        },
        coords={"image": np.concatenate(names)},
        attrs={"descriptor": identity["name"], "format": opened.head["format"]},
    )


def _features(partition: Partition) -> np.ndarray:
    return partition.read()[1]


def _tags(partition: Partition) -> np.ndarray:
    return np.array([";".join(tags) for tags in partition.read_index()["tags"].to_pylist()], object)
