"""The images that came closest to a tag without getting it.

A tag that is seldom given has few suggestions, so verdicts on those alone could never teach it.
"""

from collections.abc import Callable, Sequence

import numpy as np
import pyarrow as pa

from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.features.wanted import OfModel
from distlda.models.loading import LoadedModel, load, rows_scored_at_once
from distlda.models.origins import features_of, model_of
from distlda.models.rule import Rule
from distlda.storage.result import Run
from distlda.storage.snapshots import Partition

# So that reviewing a result of any size takes seconds.
MOST_SCORED_IMAGES = 20_000
LOWEST_SCORE = 0.02
# Of each tag in a partition. Those that have a verdict already are dropped afterwards.
MOST_FOR_A_TAG = 50


def find_near_misses(
    engine: Engine, run: Run, out: str, is_wanted: Callable[[str], bool]
) -> Sequence[pa.Table]:
    """Rows of `image`, `tag` and `score`. Raises if the result's model or features are gone."""
    folder, (store, rows) = model_of(run), features_of(run, out)
    OfModel(folder.descriptor).check(store)
    rule, tags = Rule.of(folder, **run["rule"]), folder.model["tags"]
    allowed = range(len(tags)) if rule.columns is None else rule.columns
    columns = [at for at in allowed if is_wanted(tags[at])]
    if not columns or rule.best_only:
        return []
    model = load(engine, folder, store.descriptor.spec, min(rows.count(), MOST_SCORED_IMAGES))
    most_rows = min(rows_scored_at_once(len(tags), rows), MOST_SCORED_IMAGES // 10)
    partitions = rows.partitions(most_rows)
    spread = partitions[:: -(-rows.count() // MOST_SCORED_IMAGES) or 1]
    tasks = (task(_closest, model, partition=p, rule=rule, columns=columns) for p in spread)
    return engine.compute(*tasks)


def _closest(model: LoadedModel, partition: Partition, rule: Rule, columns: list[int]) -> pa.Table:
    table = partition.read_rows()
    scores = model.tagger(model.read(partition, table))
    rows, _, given = rule.choose(scores)
    scores[rows, given] = 0
    scores = scores[:, columns]
    best = np.argsort(-scores, axis=0, kind="stable")[:MOST_FOR_A_TAG]
    turn, column = np.nonzero(np.take_along_axis(scores, best, axis=0) >= LOWEST_SCORE)
    names, rows = pa.array(model.tags, pa.string()).take(columns), best[turn, column]
    values = [table["image"].take(rows), names.take(column), scores[rows, column]]
    return pa.table(values, ["image", "tag", "score"])
