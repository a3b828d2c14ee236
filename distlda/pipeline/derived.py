"""From stored blocks to a method's input, through the stages that are fitted with a model.

Each stage keeps its fit and its output in a folder of its own, named after all that they depend on.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from distlda.descriptors import conversion, registry
from distlda.descriptors.settings import ConversionSettings
from distlda.engine.checkpoints import Checkpoints, Parts
from distlda.engine.identity import identities_of_images, in_sample
from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.pipeline.features import Features
from distlda.pipeline.run import Run, fingerprint
from distlda.pipeline.wanted import Named
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block, Layout
from distlda.storage.index import (
    PART_ROWS,
    Index,
    Partition,
    Transform,
    describe_part,
    rows_at_once,
    write_part,
)
from distlda.storage.segments import write_segment
from distlda.storage.specs import DescriptorSpec
from distlda.training.data import sparse_row_bytes

# A neighbour graph sits in one task, so a larger set is sampled down to this.
MOST_FITTED_IMAGES = 500_000
CORE_SECONDS_PER_IMAGE = 4e-3
PARTITION_ROWS = 4096
SECOND_STAGE = "descriptor"  # its part of a model


@dataclass(frozen=True)
class Derived:
    index: Index
    identity: DescriptorSpec  # as the model keeps it
    width: int = 0
    parts: Parts = field(default_factory=dict)
    dimensions: dict[str, Any] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)  # for the model
    report: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Deriver:
    run: Run
    folder: str
    tagged_only: bool
    seed: int

    def derive(
        self, features: Features, wanted: Named, counts: bool, settings: ConversionSettings
    ) -> Derived:
        identity = features.descriptor.spec
        conversion.check(identity, counts, settings)
        derived = Derived(features.index, identity, getattr(identity.blocks[0], "width", 0))
        if found := registry.find_fitted(identity):
            derived = self._fit_descriptor(derived, *found, wanted)
        if conversion.is_needed(identity, counts):
            derived = self._convert(derived, counts, settings)
        return derived

    def _stage(self, source: Derived, dimensions: Any, *inputs: Any) -> tuple[str, Checkpoints]:
        name = fingerprint(
            source.index.parts, source.identity.to_json(), self.tagged_only, self.seed, *inputs
        )
        folder = f"{self.folder}/{name}"
        return folder, Checkpoints(self.run.engine, f"{folder}/fit", dimensions)

    def _fit_descriptor(
        self, source: Derived, block: int, descriptor: registry.FittedDescriptor, wanted: Named
    ) -> Derived:
        run, settings = self.run, wanted.settings_for(source.identity.blocks[block])
        folder, saved = self._stage(source, descriptor.DIMENSIONS, dict(settings))
        with run.stage("descriptor"):
            if "fitted" not in saved.state:
                run.engine.expect(source.index.count(self.tagged_only) * CORE_SECONDS_PER_IMAGE)
                images = self._images(source.index, block)
                arrays, report = descriptor.fit(run.engine, images, settings, saved)
                saved.commit(fitted=saved.save({SECOND_STAGE: arrays}), report=report)
        parts = saved.load(saved.state["fitted"])
        transform = task(second_stage, parts[SECOND_STAGE], identity=source.identity)
        with run.stage("describe"):
            index, widths = self._write(
                source.index, transform, folder, saved, source.index.layout.forms
            )
        report = {"descriptor": settings.model_dump(by_alias=True) | saved.state["report"]}
        dimensions = dict(descriptor.DIMENSIONS)
        return Derived(index, source.identity, widths[0], parts, dimensions, {}, report)

    def _convert(self, source: Derived, counts: bool, settings: ConversionSettings) -> Derived:
        engine, index = self.run.engine, source.index
        folder, saved = self._stage(source, conversion.DIMENSIONS, counts, dict(settings))
        options = {"theirs": source.identity, "counts": counts, "settings": settings}
        with self.run.stage("convert"):
            if "identity" not in saved.state:
                pieces = index.partitions(rows_at_once(index.layout.row_bytes), self.tagged_only)
                stored = [task(_read_stored, partition=p, seed=self.seed) for p in pieces]
                ours = conversion.keep_used_words(engine, source.identity, stored)
                items = index.count(self.tagged_only)
                parts = conversion.fit(engine, stored, items, ours, **options)  # type: ignore[arg-type]
                saved.commit(fitted=saved.save(parts), identity=ours.to_json())
            parts, ours = (
                saved.load(saved.state["fitted"]),
                DescriptorSpec.from_json(saved.state["identity"]),
            )
            transform = conversion.make(parts, ours=ours, **options)
            index, widths = self._write(
                index, transform, folder, saved, ("counts" if counts else "dense",)
            )
        return replace(
            source,
            index=index,
            identity=ours,
            width=widths[0],
            parts=source.parts | parts,
            dimensions=source.dimensions | conversion.DIMENSIONS,
            record={"conversion": settings.model_dump()},
        )

    def _write(
        self, index: Index, transform: Delayed, folder: str, saved: Checkpoints, forms: Any
    ) -> tuple[Index, list[int]]:
        engine, items = self.run.engine, index.count(self.tagged_only)
        if "parts" not in saved.state:
            (loaded,) = engine.persist(transform)
            rows = min(PARTITION_ROWS, -(-items // engine.slots))
            partitions = self.run.partitions(index, rows, self.tagged_only)
            tasks = (task(_describe, loaded, partition=p, store=folder) for p in partitions)
            results = {}
            with progress("Describing", items, "images") as advance:
                for position, result in engine.stream(tasks):
                    results[position] = result
                    advance(partitions[position].rows)
            saved.commit(parts=[results[i][0] for i in range(len(results))], widths=results[0][1])
        widths = saved.state["widths"]
        row_bytes = sparse_row_bytes(widths[0]) if forms == ("counts",) else 4 * sum(widths)
        if "frames" in forms:
            row_bytes = index.layout.row_bytes
        return Index(folder, saved.state["parts"], Layout(forms, row_bytes)), widths

    def _images(self, index: Index, block: int) -> registry.Images:
        share = MOST_FITTED_IMAGES / index.count(self.tagged_only)
        tasks = (
            task(_places, partition=p, seed=self.seed, share=share)
            for p in index.partitions(PART_ROWS, self.tagged_only)
        )
        table = pa.concat_tables(self.run.engine.compute(*tasks)).combine_chunks()
        order = np.argsort(table["identity"].to_numpy(), kind="stable")
        places = table.drop_columns("identity").take(order)
        return registry.Images(index.store, block, places, order, index.layout.row_bytes)


def second_stage(arrays: Arrays, identity: DescriptorSpec) -> Transform:
    """Turns the block of pixels into vectors, and leaves any other as it is."""
    found = registry.find_fitted(identity)
    assert found is not None
    transform: Callable[[Block], Block] = found[1].make_transform(arrays)
    return lambda blocks: [transform(b) if i == found[0] else b for i, b in enumerate(blocks)]


def _places(partition: Partition, seed: int, share: float) -> pa.Table:
    table = partition.read_index()
    identity = identities_of_images(table, seed)
    places = table.select(["segment", "row"]).append_column("identity", [identity])
    return places.filter(in_sample(identity, share))


def _read_stored(partition: Partition, seed: int) -> conversion.Stored:
    table, blocks = partition.read()
    return identities_of_images(table, seed), blocks


def _describe(
    transform: Transform, partition: Partition, store: str
) -> tuple[dict[str, Any], list[int]]:
    table, blocks = partition.read(transform)
    places = [
        pa.repeat(write_segment(store, *blocks), len(table)),
        np.arange(len(table), dtype=np.int32),
    ]
    table = pa.table([*table.columns[:-2], *places], schema=table.schema)
    return describe_part(write_part(store, table), table), [block.shape[1] for block in blocks]
