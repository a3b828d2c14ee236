"""From stored blocks to a method's input, through the stages that are fitted with a model.

Each stage keeps its fit and its output in a folder of its own, named after all that they depend on.
"""

from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
from dask.delayed import Delayed

from distlda.descriptors import conversion, registry
from distlda.descriptors.settings import ConversionSettings
from distlda.engine.checkpoints import Checkpoints, Groups
from distlda.engine.engine import Engine
from distlda.engine.identity import identities_of_images, in_sample
from distlda.engine.progress import progress
from distlda.engine.stopwatch import Stopwatch
from distlda.engine.tasks import task
from distlda.features.gathering import Features
from distlda.features.wanted import Named
from distlda.models.fingerprint import fingerprint
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block, Layout
from distlda.storage.segments import write_segment
from distlda.storage.snapshots import (
    ROWS_AT_ONCE,
    Part,
    Partition,
    StoredRows,
    Transform,
    rows_at_once,
)
from distlda.storage.specs import DescriptorSpec
from distlda.training.data import sparse_row_bytes

# A neighbour graph sits in one task, so a larger set is sampled down to this.
MOST_FITTED_IMAGES = 500_000
CORE_SECONDS_PER_IMAGE = 4e-3
PARTITION_ROWS = 4096
SECOND_STAGE = "descriptor"  # its group in a model


@dataclass(frozen=True)
class Preprocessed:
    rows: StoredRows
    spec: DescriptorSpec  # as the model keeps it
    width: int = 0
    groups: Groups = field(default_factory=dict)
    dimensions: dict[str, Any] = field(default_factory=dict)
    record: dict[str, Any] = field(default_factory=dict)  # for the model
    report: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Preprocessor:
    engine: Engine
    clock: Stopwatch
    partition_rows: int | None
    folder: str
    tagged_only: bool
    seed: int

    def run(
        self, features: Features, wanted: Named, counts: bool, settings: ConversionSettings
    ) -> Preprocessed:
        spec = features.descriptor.spec
        conversion.check(spec, counts, settings)
        done = Preprocessed(features.rows, spec, getattr(spec.blocks[0], "width", 0))
        if found := registry.find_fitted(spec):
            done = self._fit_descriptor(done, *found, wanted)
        if conversion.is_needed(spec, counts):
            done = self._convert(done, counts, settings)
        return done

    def _stage(
        self, source: Preprocessed, dimensions: Any, *inputs: Any
    ) -> tuple[str, Checkpoints]:
        name = fingerprint(
            source.rows.names, source.spec.to_json(), self.tagged_only, self.seed, *inputs
        )
        folder = f"{self.folder}/{name}"
        return folder, Checkpoints(self.engine, f"{folder}/fit", dimensions)

    def _fit_descriptor(
        self, source: Preprocessed, block: int, descriptor: registry.FittedDescriptor, wanted: Named
    ) -> Preprocessed:
        settings = wanted.settings_for(source.spec.blocks[block])
        folder, saved = self._stage(source, descriptor.DIMENSIONS, dict(settings))
        with self.clock.stage("descriptor"):
            if "fitted" not in saved.state:
                self.engine.expect(source.rows.count(self.tagged_only) * CORE_SECONDS_PER_IMAGE)
                images = self._images(source.rows, block)
                arrays, report = descriptor.fit(self.engine, images, settings, saved)
                saved.commit(fitted=saved.save({SECOND_STAGE: arrays}), report=report)
        groups = saved.load(saved.state["fitted"])
        transform = task(second_stage, groups[SECOND_STAGE], spec=source.spec)
        with self.clock.stage("describe"):
            rows, widths = self._write(
                source.rows, transform, folder, saved, source.rows.layout.forms
            )
        report = {"descriptor": settings.model_dump(by_alias=True) | saved.state["report"]}
        dimensions = dict(descriptor.DIMENSIONS)
        return Preprocessed(rows, source.spec, widths[0], groups, dimensions, {}, report)

    def _convert(
        self, source: Preprocessed, counts: bool, settings: ConversionSettings
    ) -> Preprocessed:
        engine, rows = self.engine, source.rows
        folder, saved = self._stage(source, conversion.DIMENSIONS, counts, dict(settings))
        options = {"theirs": source.spec, "counts": counts, "settings": settings}
        with self.clock.stage("convert"):
            if "spec" not in saved.state:
                pieces = rows.partitions(rows_at_once(rows.layout.row_bytes), self.tagged_only)
                stored = [task(_read_stored, partition=p, seed=self.seed) for p in pieces]
                ours = conversion.keep_used_words(engine, source.spec, stored)
                items = rows.count(self.tagged_only)
                groups = conversion.fit(engine, stored, items, ours, **options)  # type: ignore[arg-type]
                saved.commit(fitted=saved.save(groups), spec=ours.to_json())
            groups, ours = (
                saved.load(saved.state["fitted"]),
                DescriptorSpec.from_json(saved.state["spec"]),
            )
            transform = conversion.make(groups, ours=ours, **options)
            rows, widths = self._write(
                rows, transform, folder, saved, ("counts" if counts else "dense",)
            )
        return replace(
            source,
            rows=rows,
            spec=ours,
            width=widths[0],
            groups=source.groups | groups,
            dimensions=source.dimensions | conversion.DIMENSIONS,
            record={"conversion": settings.model_dump()},
        )

    def _write(
        self, rows: StoredRows, transform: Delayed, folder: str, saved: Checkpoints, forms: Any
    ) -> tuple[StoredRows, list[int]]:
        engine, items = self.engine, rows.count(self.tagged_only)
        if "parts" not in saved.state:
            (loaded,) = engine.persist(transform)
            most = min(PARTITION_ROWS, -(-items // engine.slots))
            partitions = rows.partitions(self.partition_rows or most, self.tagged_only)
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
            row_bytes = rows.layout.row_bytes
        return StoredRows(
            folder, tuple(Part(**part) for part in saved.state["parts"]), Layout(forms, row_bytes)
        ), widths

    def _images(self, rows: StoredRows, block: int) -> registry.Images:
        share = MOST_FITTED_IMAGES / rows.count(self.tagged_only)
        tasks = (
            task(_places, partition=p, seed=self.seed, share=share)
            for p in rows.partitions(ROWS_AT_ONCE, self.tagged_only)
        )
        table = pa.concat_tables(self.engine.compute(*tasks)).combine_chunks()
        order = np.argsort(table["identity"].to_numpy(), kind="stable")
        places = table.drop_columns("identity").take(order)
        return registry.Images(rows.store, block, places, order, rows.layout.row_bytes)


def second_stage(arrays: Arrays, spec: DescriptorSpec) -> Transform:
    """Turns the block of pixels into vectors, and leaves any other as it is."""
    found = registry.find_fitted(spec)
    assert found is not None
    transform: Callable[[Block], Block] = found[1].make_transform(arrays)
    return lambda blocks: [transform(b) if i == found[0] else b for i, b in enumerate(blocks)]


def _places(partition: Partition, seed: int, share: float) -> pa.Table:
    table = partition.read_rows()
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
    table = pa.table(
        [*table.drop_columns(["segment", "row"]).columns, *places], schema=table.schema
    )
    return asdict(Part.write(store, table)), [block.shape[1] for block in blocks]
