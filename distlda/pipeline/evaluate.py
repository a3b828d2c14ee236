"""A model and tagged images to metrics."""

import logging
from collections import Counter
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from distlda.engine.progress import progress
from distlda.engine.tasks import constant, task
from distlda.evaluation import metrics
from distlda.methods.data import tag_matrix
from distlda.pipeline.requests import Evaluate
from distlda.pipeline.run import start_run
from distlda.pipeline.scoring import LoadedModel, prepare
from distlda.sources.source import check_source
from distlda.sources.tags import add_counts, tag_key
from distlda.storage.files import PathLike
from distlda.storage.index import Partition
from distlda.storage.model import ModelFolder

log = logging.getLogger(__name__)


def evaluate(model: PathLike, source: PathLike, **options: Any) -> dict[str, Any]:
    """Judge a model on the tagged images of `source`. The run's summary holds the metrics.

    `options` are the command's own, spelt with underscores: `store`, `untagged_as_negative`...
    """
    request = Evaluate.parse({"model": model, "source": source, **options}, "evaluate")
    folder = ModelFolder(request.model).open()
    threshold = folder.model["calibration"]["threshold"]
    check_source(request.source)
    with start_run(request, None) as run:
        loaded, partitions = prepare(
            run, folder, None, tagged_only=not request.untagged_as_negative
        )
        with run.stage("score"), progress("Scoring", 2 * len(partitions), "partitions") as advance:
            tallies = []
            tasks = (task(_tally, loaded, partition=p, threshold=threshold) for p in partitions)
            for _, found in run.engine.stream(tasks):
                tallies.append(found)
                advance(1)
            total = metrics.add_tallies(*(tally for tally, _ in tallies))
            unknown = add_counts(*(tags for _, tags in tallies))

            (known,) = run.engine.persist(constant(total))
            outranking = np.zeros(len(total.true_scores), np.int64)
            tasks = (task(_count_outranking, loaded, known, partition=p) for p in partitions)
            for _, counts in run.engine.stream(tasks):
                outranking += counts
                advance(1)
        if unknown:
            examples = ", ".join(tag for tag, _ in unknown.most_common(5))
            log.warning(
                "%d tags are unknown to the model and score zero: %s", len(unknown), examples
            )
        run.summary.update(metrics.finalize(total, outranking, len(unknown), unknown.total()))
        run.summary.update(threshold=threshold, unknown_tags=sorted(unknown))
    return run.summary


def _score(
    model: LoadedModel, partition: Partition
) -> tuple[np.ndarray, csr_array, list[list[str]]]:
    index, scores = model.score(partition)
    tag_lists = index["tags"].to_pylist()
    return scores, tag_matrix(tag_lists, model.tags), tag_lists


def _tally(
    model: LoadedModel, partition: Partition, threshold: float
) -> tuple[metrics.Tally, Counter[str]]:
    scores, truth, tag_lists = _score(model, partition)
    known = set(map(tag_key, model.tags))
    unknown = add_counts(*(set(map(tag_key, tags)) - known for tags in tag_lists))
    return metrics.tally(scores, truth, threshold), unknown


def _count_outranking(model: LoadedModel, total: metrics.Tally, partition: Partition) -> np.ndarray:
    scores, truth, _ = _score(model, partition)
    return metrics.count_outranking(scores, truth, total)
