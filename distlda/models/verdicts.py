"""Applying a person's decisions to the images of a snapshot, and to their scores."""

import json
import logging
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from functools import cache
from hashlib import blake2b

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.keywords.decisions import Decisions, as_rows, settle
from distlda.keywords.hierarchy import is_among, with_parents
from distlda.models.rule import Rule
from distlda.sources.names import unicode_forms
from distlda.sources.tags import tag_key
from distlda.storage.snapshots import Part, StoredRows

log = logging.getLogger(__name__)


def spelt_as_in(engine: Engine, rows: StoredRows, decisions: Decisions) -> Decisions:
    """With each image's name in the Unicode form that `rows` have, which a person may not type."""
    forms = {name: unicode_forms(name) for name in decisions if not name.isascii()}
    if not forms:
        return decisions
    found = set().union(*_find(engine, rows, set().union(*forms.values())).values())
    stored = {name: next((f for f in own if f in found), name) for name, own in forms.items()}
    return settle((stored.get(image, image), tag, yes) for image, tag, yes in as_rows(decisions))


def by_part(engine: Engine, rows: StoredRows, decisions: Decisions) -> dict[Part, Decisions]:
    """The decisions on each part's images. Warns of those on images that no part has."""
    found = _find(engine, rows, decisions)
    if absent := sorted(set(decisions).difference(*found.values())):
        log.warning(
            "Images with verdicts that are not in the SOURCE, or cannot be read: %d, such as %s.",
            *(len(absent), absent[0]),
        )
    return {part: {name: decisions[name] for name in own} for part, own in found.items() if own}


def _find(engine: Engine, rows: StoredRows, wanted: Iterable[str]) -> dict[Part, list[str]]:
    names = sorted(wanted)
    near = {p: names[bisect_left(names, p.first) : bisect_right(names, p.last)] for p in rows.parts}
    near = {part: own for part, own in near.items() if own}
    tasks = (task(_among, part=p, store=rows.store, names=pa.array(own)) for p, own in near.items())
    return dict(zip(near, engine.compute(*tasks), strict=True))


def _among(part: Part, store: str, names: pa.Array) -> list[str]:
    return names.filter(pc.is_in(names, part.read(store, ["image"])["image"])).to_pylist()


def verdict_matrix(
    verdicts: Sequence[dict[str, bool]], tags: Sequence[str]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The row, column and verdict of each entry that these images' verdicts settle."""
    column_of = {tag_key(tag): at for at, tag in enumerate(tags)}
    below: dict[str, list[int]] = {}
    for key, at in column_of.items():
        for branch in with_parents([key]):
            below.setdefault(branch, []).append(at)

    @cache
    def columns(tag: str, verdict: bool) -> list[int]:
        if verdict:
            return [column_of[key] for key in with_parents([tag_key(tag)]) if key in column_of]
        return below.get(tag_key(tag), [])

    entries = {
        (row, column, verdict)
        for row, own in enumerate(verdicts)
        for tag, verdict in own.items()
        for column in columns(tag, verdict)
    }
    found = np.array(sorted(entries), np.int64).reshape(-1, 3).T
    return found[0], found[1], found[2] > 0


def within(decisions: Decisions, only_tags: Sequence[str], skip_tags: Sequence[str]) -> Decisions:
    """Without each yes to a tag that `--only-tags` or `--skip-tags` rules out."""
    kept: Decisions = {}
    for image, tag, verdict in as_rows(decisions):
        is_allowed = (not only_tags or is_among(tag, only_tags)) and not is_among(tag, skip_tags)
        if is_allowed or not verdict:
            kept.setdefault(image, {})[tag] = verdict
    return kept


def with_verdicts_in_keys(table: pa.Table, decisions: Decisions) -> pa.Table:
    """So that an image whose verdicts have changed counts as changed, and is tagged again."""
    if not decisions:
        return table
    keys = [
        blake2b(
            key + json.dumps(decisions[image], sort_keys=True).encode(), digest_size=16
        ).digest()
        if image in decisions
        else key
        for image, key in zip(table["image"].to_pylist(), table["key"].to_pylist(), strict=True)
    ]
    at = table.column_names.index("key")
    return table.set_column(at, "key", pa.array(keys, table["key"].type))


def choose_with_verdicts(
    rule: Rule, scores: np.ndarray, tags: Sequence[str], verdicts: Sequence[dict[str, bool]]
) -> tuple[np.ndarray, np.ndarray, pa.Array, np.ndarray]:
    """The row, rank, tag and score of each tag to give. A yes comes first, with the score 1."""
    ruled, columns, is_yes = verdict_matrix(verdicts, tags)
    scores[ruled, columns] = -1
    known = set(map(tag_key, tags))
    given = [(row, tags[at]) for row, at in zip(ruled[is_yes], columns[is_yes], strict=True)]
    most = np.full(len(verdicts), rule.top_k or np.inf)
    for row, own in enumerate(verdicts):
        others = [tag for tag, yes in own.items() if yes and tag_key(tag) not in known]
        given += ((row, tag) for tag in others)
        most[row] += len(others) * rule.best_only  # They are no classes, so they displace none.
    rows, _, chosen = rule.choose(scores)
    is_open = scores[rows, chosen] >= 0
    rows, chosen = rows[is_open], chosen[is_open]

    names = pa.array([*tags, *(tag for _, tag in given)], pa.string())
    values = np.concatenate([np.ones(len(given), np.float32), scores[rows, chosen]])
    rows = np.concatenate([np.array([row for row, _ in given], int), rows])
    chosen = np.concatenate([len(tags) + np.arange(len(given)), chosen])
    order = np.argsort(rows, kind="stable")
    ranks = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order]) + 1
    is_kept = (ranks <= most[rows[order]]) | (order < len(given))
    order = order[is_kept]
    return rows[order], ranks[is_kept], names.take(chosen[order]), values[order]
