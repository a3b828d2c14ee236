"""Bringing a result up to date. Only images that are new to this model and rule are scored."""

import json
import logging
from collections import Counter
from collections.abc import Sequence
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np

from distlda.engine.engine import Engine
from distlda.engine.overlaps import may_share_names
from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.features import guards
from distlda.features.gather import present
from distlda.features.gathering import Features
from distlda.keywords.decisions import Decisions
from distlda.models.drift import Sighting, count_tags
from distlda.models.earlier_run import EarlierPart, EarlierRun, scored_images
from distlda.models.fingerprint import fingerprint
from distlda.models.loading import load, quarter_of, rows_scored_at_once
from distlda.models.rule import Rule
from distlda.models.tagging import PartWriter, Tagged, Unit
from distlda.sources.reading import Reading
from distlda.storage import files
from distlda.storage.cuts import hash_names
from distlda.storage.keys import short_name
from distlda.storage.model import ModelFolder
from distlda.storage.result import PartRecord, ResultFolder
from distlda.storage.result_parts import CHANGES, part_name
from distlda.storage.snapshots import Part, Partition
from distlda.storage.tables import write_parquet

log = logging.getLogger(__name__)

# Carrying an image's tags over to a new part, as a share of the cost of scoring it.
COST_OF_KEEPING = 0.05


class Annotated(NamedTuple):
    parts: list[PartRecord]
    scoring: str  # stands for the model and the rule
    scored: int
    added: int
    removed: int
    changes: str  # the folder that lists those tags
    tag_counts: Counter[str]  # over the whole result
    sighting: Sighting  # of the images that were scored


def plan_units(
    features: Features, partition_rows: int | None, decisions: dict[Part, Decisions]
) -> list[Unit]:
    rows, units = features.rows, []
    for part in rows.parts:
        partitions = rows.split(part, partition_rows or quarter_of(rows.count()))
        if part.failed and not partitions:
            partitions = [Partition(rows.store, part, 0, 0, False, rows.layout)]
        ruled = decisions.get(part, {})
        verdicts = [json.dumps(ruled, sort_keys=True)] if ruled else []
        for one in partitions:
            own = part.source or features.source
            origin = short_name(
                own, part.name, part.failures or "", f"{one.start}+{one.rows}", *verdicts
            )
            units.append(Unit(one, own, origin, ruled))
    return units


def check_gone(
    engine: Engine,
    features: Features,
    units: Sequence[Unit],
    earlier: EarlierRun,
    reading: Reading,
) -> str | None:
    """The store checks this too, but it may be newer than the result."""
    if earlier.source != features.source:
        return None
    origins = {unit.origin for unit in units}
    changed = [one for one in earlier.parts if one.record.origin not in origins]
    rows = sum(one.record.rows for one in changed)
    readers = [partial(scored_images, one.part) for one in changed]
    before = guards.Before(readers, rows, sum(one.record.rows for one in earlier.parts) - rows)
    return guards.check_gone(engine, features.source, before, present(features), reading)


def annotate_units(
    engine: Engine,
    folder: ModelFolder,
    features: Features,
    units: Sequence[Unit],
    earlier: EarlierRun,
    result: ResultFolder,
    rule: Rule,
    about: dict[str, Any],
) -> Annotated:
    """Write the parts of the result's next run. `about` names its model and rule."""
    scoring = short_name(json.dumps(about, sort_keys=True), features.store_id)
    by_origin = {one.record.origin: one for one in earlier.parts if scoring == earlier.scoring}
    kept = {at: by_origin[unit.origin] for at, unit in enumerate(units) if unit.origin in by_origin}
    superseded = sorted(set(earlier.parts) - set(kept.values()), key=lambda one: one.part.url)
    outline = [[unit.origin for unit in units], [one.part.url for one in superseded]]
    run = result.begin(fingerprint(scoring, earlier.name, outline))
    writer = PartWriter(
        result.url,
        f"{result.url}/{run}",
        result.changes_folder(run),
        result.progress_folder(run),
        json.dumps({"format": result.format, **about}),
        rule,
        rows_scored_at_once(len(folder.model["tags"]), features.rows),
        keeps_scores=scoring == earlier.scoring,
        keeps_failed=features.source == earlier.source,
    )
    changed = {at: unit for at, unit in enumerate(units) if at not in kept}
    sharing = dict(
        zip(changed, _sharing_names(engine, [*changed.values()], superseded), strict=True)
    )
    tagged = _tag(engine, folder, features, writer, changed, sharing, superseded)
    gone = _retire(engine, writer, superseded, [(sharing[at], tagged[at]) for at in changed])
    files.concurrently(
        lambda at: files.duplicate(kept[at].part.url, f"{writer.run_folder}/{part_name(at)}"), kept
    )
    scored, added, removed = (sum(one[field] for one in tagged.values()) for field in (1, 2, 3))  # type: ignore[misc]
    if added + removed + gone == 0:
        write_parquet(f"{writer.changes_folder}/changes-000000.parquet", CHANGES.empty_table())
    records = [(kept.get(at) or tagged[at]).record for at in range(len(units))]
    urls = [f"{writer.run_folder}/{part_name(at)}" for at in range(len(units))]
    counts = count_tags(
        engine, earlier.rates if writer.keeps_scores else None, writer.changes_folder, urls
    )
    sighting = reduce(Sighting.plus, (tagged[at].sighting for at in changed), Sighting())
    return Annotated(
        records, scoring, scored, added, removed + gone, writer.changes_folder, counts, sighting
    )


def _sharing_names(
    engine: Engine, units: list[Unit], earlier: list[EarlierPart]
) -> list[list[int]]:
    """For each unit, the earlier parts that may list its images."""
    if not units or not earlier:
        return [[] for _ in units]
    bounds = [(unit.partition.part.first, unit.partition.part.last) for unit in units]
    bounds += [(one.record.first, one.record.last) for one in earlier]
    tables = [*(unit.names for unit in units), *(one.part.read_images for one in earlier)]
    rows = sum(unit.partition.rows for unit in units) + sum(one.record.rows for one in earlier)
    others = may_share_names(engine, bounds, [partial(_hashes, read) for read in tables], rows)
    return [[at - len(units) for at in own if at >= len(units)] for own in others[: len(units)]]


def _hashes(read: guards.PartReader) -> np.ndarray:
    return hash_names(read()["image"])


def _tag(
    engine: Engine,
    folder: ModelFolder,
    features: Features,
    writer: PartWriter,
    units: dict[int, Unit],
    sharing: dict[int, list[int]],
    earlier: list[EarlierPart],
) -> dict[int, Tagged]:
    started = files.entries(writer.progress_folder)
    resumable = [at for at in units if f"{at}.json" in started]
    resumed = engine.compute(*(task(writer.resumed, number=at) for at in resumable))
    tagged = {at: one for at, one in zip(resumable, resumed, strict=True) if one}
    if tagged:
        log.info("Resuming after %d of %d parts.", len(tagged), len(units))
    todo = [at for at in units if at not in tagged]
    if not todo:
        return tagged
    rows = sum(units[at].partition.rows for at in todo)
    known = min(rows, sum(one.record.rows for one in earlier)) if writer.keeps_scores else 0
    cost_in_images = int(rows - known * (1 - COST_OF_KEEPING))
    model = load(engine, folder, features.descriptor.spec, cost_in_images)
    tasks = (
        task(writer.tag, model, number=at, unit=units[at], earlier=[earlier[o].part for o in own])
        for at, own in ((at, sharing[at]) for at in todo)
    )
    with progress("Tagging", rows, "images") as advance:
        for position, one in engine.stream(tasks):
            tagged[todo[position]] = one
            advance(units[todo[position]].partition.rows)
    return tagged


def _retire(
    engine: Engine,
    writer: PartWriter,
    earlier: list[EarlierPart],
    tagged: list[tuple[list[int], Tagged]],
) -> int:
    """List the tags of the earlier images that no new part took over, and count them."""
    taken = [np.zeros(-(-one.record.rows // 8), np.uint8) for one in earlier]
    for sharing, one in tagged:
        for at, bits in zip(sharing, one.taken, strict=True):
            taken[at] |= np.frombuffer(bits, np.uint8)
    masks = (
        np.unpackbits(bits, count=one.record.rows) > 0
        for bits, one in zip(taken, earlier, strict=True)
    )
    tasks = (
        task(writer.retire, number=at, part=earlier[at].part, is_taken=is_taken)
        for at, is_taken in enumerate(masks)
        if not is_taken.all()
    )
    return sum(count for _, count in engine.stream(tasks))
