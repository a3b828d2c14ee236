"""Whether a new model is clearly worse than the live one."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.errors import DistldaError
from distlda.evaluation.paired import compare_rankings
from distlda.features.gathering import Features, is_drawn
from distlda.methods.data import tag_matrix
from distlda.models.loading import LoadedModel, load, rows_scored_at_once
from distlda.models.vocabulary import labels_of
from distlda.sources.tags import tag_key
from distlda.storage.arrays import read_group
from distlda.storage.model import ModelFolder
from distlda.storage.snapshots import Partition
from distlda.training.calibration import DECISIONS

# The shares of its lead over chance that a model must keep. Shuffling half the labels leaves half
# of the ROC area's and a third of the average precision's. A tenth of noise leaves nine tenths.
KEPT_ROC_AREA, KEPT_AVERAGE_PRECISION = 0.75, 0.5
KEPT_MAP = 0.6  # of a released model, which has no figures by tag
_STANDARD_ERRORS = 2.5
_FULL_WEIGHT_EXAMPLES = 25
# On a fixed set, the whole interval must lie this far below no change.
LEAST_FALL = 0.01
MOST_IMAGES, MOST_SCORES = 20_000, 2**24
TAGS_NAMED = 5


class Verdict(NamedTuple):
    comparison: dict[str, Any] | None = None  # for the summary; None if nothing can be compared
    objection: str | None = None


def compare_held_out(live: ModelFolder, new: ModelFolder) -> Verdict:
    """By each model's own held-out figures, on the tags that both have."""
    models = (live.model, new.model)
    held = [model["training"].get("held_out", {}) for model in models]
    kinds = {(one.model["method"], one.descriptor.spec.name) for one in (live, new)}
    if len(kinds) > 1 or not all("map" in own for own in held):
        return Verdict()
    keys = [list(map(tag_key, model["tags"])) for model in models]
    shared, *places = np.intersect1d(keys[0], keys[1], return_indices=True)
    live_map, new_map = (own["map"] for own in held)
    try:
        figures = [read_group(one.group_urls[DECISIONS]) for one in (live, new)]
        examples, areas, precisions = (
            np.array([own[name][at] for own, at in zip(figures, places, strict=True)])
            for name in ("examples", "roc_area", "average_precision")
        )
    except (KeyError, DistldaError):  # A damaged live model must not block its own replacement.
        is_same_task = len(shared) >= 0.8 * max(map(len, keys))
        is_worse = is_same_task and new_map < KEPT_MAP * live_map
    else:
        images = np.array([[own["images"]] for own in held])
        evidence, shares = np.minimum(examples, images - examples), examples / images
        # A tag that became much rarer has a lower average precision for that reason alone.
        is_as_common = shares[1] > shares[0] / 2
        leads = (precisions - shares) / np.maximum(1 - shares, 1e-9)
        is_worse = _has_fallen(areas, evidence, 0.5, KEPT_ROC_AREA) or _has_fallen(
            leads.clip(0), evidence * is_as_common, 0, KEPT_AVERAGE_PRECISION
        )
    comparison = {"live": live.model["id"], "live_map": live_map, "map": new_map}
    objection = (
        f"The new model is clearly worse than the live one: held-out mAP {new_map:.2f} against "
        f"{live_map:.2f}. Check that the tags still belong to their images."
    )
    return Verdict(comparison | {"is_worse": is_worse}, objection if is_worse else None)


def _has_fallen(values: np.ndarray, evidence: np.ndarray, chance: float, kept: float) -> bool:
    """Both arrays are (the live model and the new one, tags). Each value is a share."""
    weights = np.minimum(evidence.min(axis=0), _FULL_WEIGHT_EXAMPLES).astype(float)
    if not weights.any():
        return False
    weights /= weights.sum()
    before, after = values @ weights - chance
    smoothed = (values * evidence + 1) / (evidence + 2)
    error = np.sqrt((smoothed * (1 - smoothed) / (evidence + 1) @ weights**2).sum())
    return bool(after < kept * before and before - after > _STANDARD_ERRORS * error)


def compare_on(
    engine: Engine, live: tuple[ModelFolder, Features], new: tuple[ModelFolder, Features]
) -> Verdict:
    """On one fixed set, which each model comes with in its own features."""
    (old, _), (folder, features) = live, new
    tags, skipped = old.model["tags"], folder.model["skipped_tags"]
    most = min(MOST_IMAGES, MOST_SCORES // len(tags))
    share = min(1.0, most / features.rows.count(tagged_only=True))
    scored = [_score_sample(engine, *one, tags, share) for one in (live, new)]
    (found,) = engine.compute(task(_compare, *scored, tags=tags, skipped=skipped))
    if found is None:
        raise DistldaError(f"No image of {features.source} has a tag that the live model knows.")
    is_worse = found["interval"][1] < -LEAST_FALL
    fallen = [row["tag"] for row in found["by_tag"] if row["interval"][1] < -LEAST_FALL]
    objection = (
        f"The new model is clearly worse than the live one on {features.source}: mAP "
        f"{found['map']:.3f} against {found['live_map']:.3f}."
    ) + f" These tags fell most: {', '.join(fallen[:TAGS_NAMED])}." * bool(fallen)
    about = {"live": old.model["id"], "source": features.source, "is_worse": is_worse}
    return Verdict(about | found, objection if is_worse else None)


_Scored = tuple[pa.Table, np.ndarray]


def _score_sample(
    engine: Engine, folder: ModelFolder, features: Features, tags: list[str], share: float
) -> Delayed:
    rows = features.rows
    images = int(share * rows.count(tagged_only=True))
    model = load(engine, folder, features.descriptor.spec, images)
    partitions = rows.partitions(rows_scored_at_once(len(folder.model["tags"]), rows), True)
    column_of = {tag_key(tag): at for at, tag in enumerate(folder.model["tags"])}
    columns = np.array([column_of.get(tag_key(tag), -1) for tag in tags])
    options = {"columns": columns, "share": share}
    return task(_join, *(task(_score, model, partition=p, **options) for p in partitions))


def _score(model: LoadedModel, partition: Partition, columns: np.ndarray, share: float) -> _Scored:
    """A tag that the model lacks scores zero."""
    table = partition.read_rows()
    table, scores = table.filter(is_drawn(table, share)), np.zeros((0, len(columns)), np.float32)
    if len(table):
        scores = model.tagger(model.read(partition, table))[:, columns] * (columns >= 0)
    return table.select(["image", "tags"]), scores


def _join(*pieces: _Scored) -> _Scored:
    tables, scores = zip(*pieces, strict=True)
    return pa.concat_tables(tables).combine_chunks(), np.concatenate(scores)


def _compare(
    live: _Scored, new: _Scored, tags: list[str], skipped: list[str]
) -> dict[str, Any] | None:
    """A tag that the new model skips on purpose does not count."""
    places = pc.index_in(live[0]["image"], new[0]["image"].combine_chunks())
    in_both, places = places.is_valid().to_numpy(), places.drop_null().to_numpy()
    labels = labels_of(live[0]["tags"].filter(in_both).to_pylist(), skipped)
    truth = tag_matrix(labels, tags).toarray()
    occurs = np.flatnonzero(truth.any(axis=0))
    if len(occurs) == 0:
        return None
    matrices = (own[:, occurs] for own in (truth, live[1][in_both], new[1][places]))
    return {"images": len(truth)} | compare_rankings([tags[at] for at in occurs], *matrices)
