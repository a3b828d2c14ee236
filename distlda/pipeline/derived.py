"""A fitted descriptor in training: fit it, and keep the features that it gives until the end."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from distlda.descriptors.registry import Encoder, FittedDescriptor, Images
from distlda.engine.checkpoints import Checkpoints
from distlda.engine.identity import identities, in_sample
from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.pipeline.features import Features
from distlda.pipeline.run import Run
from distlda.storage.index import PART_ROWS, Index, Partition, describe_part, write_part
from distlda.storage.segments import write_segment
from distlda.validation import Validated

# A neighbour graph sits in one task, so a larger set is sampled down to this.
MOST_FITTED_IMAGES = 500_000
CORE_SECONDS_PER_IMAGE = 4e-3
PARTITION_ROWS = 4096


@dataclass(frozen=True)
class Derived:
    index: Index
    width: int
    arrays: Delayed
    report: dict[str, Any]


def derive(
    run: Run,
    descriptor: FittedDescriptor,
    settings: Validated,
    features: Features,
    folder: str,
    tagged_only: bool,
    seed: int,
) -> Derived:
    """`folder` belongs to this one training, so what it holds is keyed by the fit."""
    engine, index = run.engine, features.index
    engine.expect(index.count(tagged_only) * CORE_SECONDS_PER_IMAGE)
    saved = Checkpoints(engine, f"{folder}/descriptor", descriptor.DIMENSIONS)
    with run.stage("descriptor"):
        if "fitted" not in saved.state:
            arrays, report = descriptor.fit(
                engine, _images(run, features, tagged_only, seed), settings, saved
            )
            saved.commit(fitted=saved.save({"descriptor": arrays}), report=report)
    arrays = saved.load(saved.state["fitted"])["descriptor"]

    with run.stage("describe"):
        if "parts" not in saved.state:
            (transform,) = engine.persist(task(descriptor.make_transform, arrays))
            rows = min(PARTITION_ROWS, -(-index.count(tagged_only) // engine.slots))
            partitions = run.partitions(index, rows, tagged_only)
            tasks = (task(_describe, transform, partition=p, store=folder) for p in partitions)
            results = {}
            with progress("Describing", index.count(tagged_only), "images") as advance:
                for position, result in engine.stream(tasks):
                    results[position] = result
                    advance(partitions[position].rows)
            saved.commit(parts=[results[i][0] for i in range(len(results))], width=results[0][1])
    return Derived(
        Index(folder, saved.state["parts"]), saved.state["width"], arrays, saved.state["report"]
    )


def _images(run: Run, features: Features, tagged_only: bool, seed: int) -> Images:
    index = features.index
    share = MOST_FITTED_IMAGES / index.count(tagged_only)
    tasks = (
        task(_places, partition=p, seed=seed, share=share)
        for p in index.partitions(PART_ROWS, tagged_only)
    )
    table = pa.concat_tables(run.engine.compute(*tasks)).combine_chunks()
    order = np.argsort(table["identity"].to_numpy(), kind="stable")
    return Images(
        index.store,
        table.drop_columns("identity").take(order),
        order,
        features.descriptor.row_bytes,
    )


def _places(partition: Partition, seed: int, share: float) -> pa.Table:
    table = partition.read_index()
    identity = identities((name.encode() for name in table["image"].to_pylist()), seed)
    return (
        table.select(["segment", "row"])
        .append_column("identity", [identity])
        .filter(in_sample(identity, share))
    )


def _describe(transform: Encoder, partition: Partition, store: str) -> tuple[dict[str, Any], int]:
    table, features = partition.read(transform)
    places = [
        pa.repeat(write_segment(store, features), len(table)),
        np.arange(len(table), dtype=np.int32),
    ]
    table = pa.table([*table.columns[:-2], *places], schema=table.schema)
    return describe_part(write_part(store, table), table), features.shape[1]
