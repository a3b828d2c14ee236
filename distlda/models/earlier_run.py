"""The run before this one, whose parts a repeated `annotate` keeps or builds on."""

import logging
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.errors import DamageError
from distlda.features.integrity import whole_files
from distlda.models.drift import Rates
from distlda.storage.blocks import spans
from distlda.storage.cuts import cut_points
from distlda.storage.result import PartRecord, ResultFolder
from distlda.storage.result_parts import ResultPart
from distlda.storage.tables import write_by_checksum

log = logging.getLogger(__name__)


class EarlierPart(NamedTuple):
    record: PartRecord
    part: ResultPart


class EarlierRun(NamedTuple):
    name: str | None = None
    source: str | None = None
    scoring: str | None = None  # stands for its model and its rule
    parts: Sequence[EarlierPart] = ()
    rates: Rates | None = None  # over its parts; None if some are lost, or it kept no counts
    rule: dict[str, Any] | None = None  # as it was asked for


def read_earlier_run(engine: Engine, result: ResultFolder) -> EarlierRun:
    """Parts that are missing or damaged are left out, so that their images are scored again."""
    run = result.previous()
    if run is None:
        return EarlierRun()
    parts = result.parts_of(run)
    if "parts" not in run:
        folder = result.progress_folder(f"{run['run']}-format-1")
        converted = engine.compute(*(task(_convert, part=part, folder=folder) for part in parts))
        return EarlierRun(run["run"], run["source"], None, [p for own in converted for p in own])
    needed = [[(part.url, part.checksum), (part.images[0], None)] for part in parts]
    whole = whole_files(engine, [file for own in needed for file in own])
    kept = []
    for record, part, own in zip(run["parts"], parts, needed, strict=True):
        if harmed := [url for url, _ in own if url not in whole]:
            log.warning("%s is missing or damaged, so its images are scored again.", harmed[0])
        else:
            kept.append(EarlierPart(PartRecord(**record), part))
    is_counted = "tag_counts" in run and len(kept) == len(parts)
    rates = Rates(run["images"], run["tag_counts"]) if is_counted else None
    return EarlierRun(run["run"], run["source"], run["scoring"], kept, rates, run.get("rule"))


def scored_images(part: ResultPart) -> pa.Table:
    """Without the failed ones, which only kept their earlier tags."""
    images = part.read_images()
    return images.filter(images["content"].is_valid())


def _convert(part: ResultPart, folder: str) -> list[EarlierPart]:
    """A part of format 1, which may be a whole file, as parts of this format."""
    try:
        images, rows = part.read_grouped()
    except DamageError:
        return []
    ends = images["given"].to_numpy().cumsum()
    images = images.set_column(2, "content", images["content"].fill_null(0))
    order = pc.sort_indices(images["image"]).to_numpy()
    converted = []
    for some in np.split(order, cut_points(images["image"].take(order))[:-1]) if len(order) else ():
        own = images.take(some)
        places = spans(ends[some] - own["given"].to_numpy(), ends[some])[1]
        names = [write_by_checksum(folder, table) for table in (rows.take(places), own)]
        first, last = own["image"][0].as_py(), own["image"][-1].as_py()
        record = PartRecord(names[0], names[1], len(own), first, last, "", part.source)
        urls = [f"{folder}/{name}.parquet" for name in names]
        converted.append(EarlierPart(record, ResultPart(urls[0], "", len(own), "", (urls[1],))))
    return converted
