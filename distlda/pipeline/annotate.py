"""A model and images to tags."""

import json
import logging
from typing import Any

import numpy as np
import pyarrow as pa

from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.errors import UsageError
from distlda.evaluation.metrics import best_tags
from distlda.pipeline.features import gather
from distlda.pipeline.requests import Annotate
from distlda.pipeline.run import fingerprint, now, start_run
from distlda.pipeline.scoring import LoadedModel, load_for
from distlda.pipeline.wanted import OfModel
from distlda.sources.tags import find_tags
from distlda.storage import files
from distlda.storage.arrays import read_group
from distlda.storage.files import PathLike
from distlda.storage.index import Partition
from distlda.storage.model import ModelFolder
from distlda.storage.result import PartRecord, result_at
from distlda.storage.result_files import SCHEMA
from distlda.storage.result_parts import IMAGES, part_name
from distlda.storage.tables import checksum_of, to_parquet, write_by_checksum
from distlda.training.calibration import DECISIONS, threshold_for

log = logging.getLogger(__name__)


def annotate(model: PathLike, source: PathLike, out: PathLike, **options: Any) -> dict[str, Any]:
    """Tag the images of `source`, write the tags to `out`, and return the run's summary.

    `options` are the command's own, spelt with underscores: `top_k`, `threshold`, `store`...
    """
    request = Annotate.parse({"model": model, "source": source, "out": out, **options}, "annotate")
    folder = ModelFolder(request.model).open()
    rule = _rule(request, folder)
    record = {"model": folder.model["id"], **rule}
    del record["columns"]
    record |= request.model_dump(
        include={"precision", "only_tags", "skip_tags"}, exclude_defaults=True
    )
    result = result_at(request.out)
    result.check_replaceable()
    result.check_unedited()
    with start_run(request, result) as run:
        run.summary.update(output=request.out, model=record["model"], threshold=rule["threshold"])
        run.check_visible(folder)
        features = gather(run, OfModel(folder.descriptor), f"{request.out}.store", "unused")
        loaded, partitions = load_for(run, folder, features)
        with run.stage("score"):
            spans = [(p.part, p.start, p.rows) for p in partitions]
            parts = f"{result.url}/{result.begin(fingerprint(record, spans))}"
            written, records = set[str](), {}
            named = {part_name(number): p for number, p in enumerate(partitions)}
            todo = [(name, p) for name, p in named.items() if name not in written]
            if len(todo) < len(named):
                log.info("Resuming after %d of %d parts.", len(named) - len(todo), len(named))
            about = json.dumps({"format": result.format, **record})
            tasks = (
                task(_annotate, loaded, partition=p, to=f"{parts}/{name}", about=about, **rule)
                for name, p in todo
            )
            with progress("Tagging", sum(p.rows for _, p in todo), "images") as advance:
                for position, records[position] in run.engine.stream(tasks):
                    advance(todo[position][1].rows)
        with run.stage("publish"):
            images = sum(p.rows for p in partitions)
            record |= {"created": now(), "source": request.source, "images": images}
            result.publish(record, [records[at] for at in sorted(records)])
    return run.summary


def _rule(request: Annotate, folder: ModelFolder) -> dict[str, Any]:
    """`columns` are the tags that may be given, or None for all."""
    tags, threshold = folder.model["tags"], request.threshold
    kept = find_tags(request.only_tags, tags, folder.url) if request.only_tags else range(len(tags))
    columns = np.setdiff1d(kept, find_tags(request.skip_tags, tags, folder.url)).astype(int)
    if len(columns) == 0:
        raise UsageError("--only-tags and --skip-tags leave no tag.")
    if request.precision is not None:
        url = folder.part_urls.get(DECISIONS)
        threshold = threshold_for(request.precision, read_group(url) if url else None, columns)
    elif request.top_k is None and threshold is None:
        threshold = folder.model["calibration"]["threshold"]
    some = len(columns) < len(tags)
    return {"top_k": request.top_k, "threshold": threshold, "columns": columns if some else None}


def choose_tags(
    scores: np.ndarray, top_k: int | None, threshold: float | None
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, rank (from 1) and column of each tag to give, by row and then by rank."""
    if top_k is not None:
        best = best_tags(scores, top_k)
        rows, columns = np.repeat(np.arange(len(scores)), best.shape[1]), best.ravel()
    else:
        rows, columns = np.nonzero(scores >= threshold)
        columns = columns[np.lexsort((-scores[rows, columns], rows))]
    return rows, np.arange(len(rows)) - np.searchsorted(rows, rows) + 1, columns


def _annotate(
    model: LoadedModel,
    partition: Partition,
    to: str,
    about: str,
    top_k: int | None,
    threshold: float | None,
    columns: np.ndarray | None,
) -> PartRecord:
    index, scores = model.score(partition)
    rows, ranks, chosen = choose_tags(
        scores if columns is None else scores[:, columns], top_k, threshold
    )
    columns = chosen if columns is None else columns[chosen]
    values = [
        index["image"].take(rows),
        ranks,
        pa.array(model.tags).take(columns),
        scores[rows, columns],
    ]
    data = to_parquet(pa.table(values, schema=SCHEMA.with_metadata({"distlda": about})))
    files.write(to, data)
    given = np.bincount(rows, minlength=len(index))
    images = pa.table([index["image"], index["key"], given * 0, given], schema=IMAGES)
    name = write_by_checksum(files.parent(files.parent(to)) + "/images", images)
    return PartRecord(checksum_of(data), name, len(index), "", "", "", 0, 0)
