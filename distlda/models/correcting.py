"""Adding to a fitted model what the verdicts on untagged images teach."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from distlda.engine.checkpoints import save_groups
from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.features.gathering import Features
from distlda.keywords.decisions import Decisions
from distlda.methods.corrections import CORRECTIONS, DIMENSIONS, Observed, Scored, fit_corrections
from distlda.models.labels import Labels
from distlda.models.loading import LoadedModel
from distlda.models.verdicts import verdict_matrix
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block, join_blocks
from distlda.storage.model import ModelFolder
from distlda.storage.snapshots import Partition
from distlda.training.sample import Sample

log = logging.getLogger(__name__)

# Scoring compares each image with all of these.
MOST_IMAGES = 5000
USUAL_IMAGES, MOST_ANCHORS = 1500, 10


def with_corrections(
    engine: Engine,
    folder: ModelFolder,
    record: dict[str, Any],
    features: Features,
    sample: Delayed,
    labels: Labels,
) -> dict[str, Any]:
    """Saves one more group for a model that is not yet published, and gives its new record."""
    names = set().union(*labels.on_untagged.values())
    latest = dict([item for item in labels.decisions.items() if item[0] in names][-MOST_IMAGES:])
    if len(latest) < len(names):
        log.warning("Only the last %d untagged images with verdicts are learnt from.", len(latest))
    urls = {name: folder.group_url(record["id"], name) for name in record["parts"]}
    model = task(LoadedModel, model=record, urls=urls, stored=features.descriptor.spec)
    pieces = [
        task(_read, model, partition=features.rows.split(part, part.rows)[0], names=sorted(own))
        for part, decisions in labels.on_untagged.items()
        if (own := decisions.keys() & latest.keys())
    ]
    fitted = {CORRECTIONS: task(_fit, model, sample, *pieces, decisions=latest)}
    engine.compute(
        *save_groups(fitted, {CORRECTIONS: folder.group_url(record["id"], CORRECTIONS)}, DIMENSIONS)
    )
    return record | {"parts": [*urls, CORRECTIONS]}


def _read(model: LoadedModel, partition: Partition, names: list[str]) -> tuple[list[str], Block]:
    table = partition.read_rows()
    table = table.filter(pc.is_in(table["image"], pa.array(names)))
    return table["image"].to_pylist(), model.read(partition, table)


def _fit(
    model: LoadedModel, sample: Sample, *pieces: tuple[Sequence[str], Block], decisions: Decisions
) -> Arrays:
    names = [name for own, _ in pieces for name in own]
    order = np.argsort(names)
    features = join_blocks([block for _, block in pieces])[order]
    image, tag, is_yes = verdict_matrix([decisions[names[at]] for at in order], model.tags)

    # The model has learnt a tag's examples already. So the correction is held at zero on some of
    # them, or a few rejections would take the tag from everything that looks alike.
    examples, rejections = sample.rows.tags.tocsc(), np.bincount(tag[~is_yes])
    anchors = [
        (row, column)
        for column, count in enumerate(rejections.clip(max=MOST_ANCHORS))
        for row in examples.indices[examples.indptr[column] : examples.indptr[column + 1]][:count]
    ]
    anchor_rows, anchor_tags = np.array(anchors, int).reshape(-1, 2).T
    rows, place = np.unique(anchor_rows, return_inverse=True)
    tagged, untagged = sample.rows.features, sample.examples.untagged.features
    usual = join_blocks([tagged[:USUAL_IMAGES], untagged[:USUAL_IMAGES]])
    landmarks = join_blocks([features, tagged[rows]])
    ruled, usual = (Scored(own, model.tagger.log_odds(own)) for own in (landmarks, usual))
    observed = Observed(
        np.r_[image, len(names) + place],
        np.r_[tag, anchor_tags],
        np.r_[ruled.log_odds[image, tag], np.zeros(len(place))].astype(np.float32),
        np.r_[is_yes, np.full(len(place), 0.5)].astype(np.float32),
    )
    return fit_corrections(ruled, observed, usual, sample.examples.names)
