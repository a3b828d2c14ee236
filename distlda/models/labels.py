"""A snapshot's tags as training takes them: with verdicts applied, and some images kept out."""

import json
import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from distlda.engine.engine import Engine
from distlda.engine.identity import identities
from distlda.engine.tasks import task
from distlda.features.gathering import Features
from distlda.keywords.decisions import Decisions, as_rows, settle
from distlda.keywords.hierarchy import is_under, most_specific, with_parents
from distlda.models.plan import Plan
from distlda.models.verdicts import by_part, spelt_as_in, verdict_matrix
from distlda.models.vocabulary import find_vocabulary
from distlda.sources.tags import TAG_LISTS, tag_key
from distlda.storage.keys import short_name
from distlda.storage.snapshots import SCHEMA, Part, StoredRows, is_tagged
from distlda.training.partial import NO, UNKNOWN, Marks

log = logging.getLogger(__name__)

Change = Callable[[pa.Table], pa.Table]


@dataclass(frozen=True)
class _ChangedPart(Part):
    """A part as a change makes it. Nothing is written, since the store may be read-only."""

    stored: Part = field(kw_only=True, compare=False)
    change: Change = field(kw_only=True, compare=False)

    def read(self, store: str, columns: Sequence[str] = SCHEMA.names) -> pa.Table:
        return self.change(self.stored.read(store)).select(list(columns))


def changed(engine: Engine, rows: StoredRows, changes: dict[Part, Change], name: str) -> StoredRows:
    """`name` stands for the changes."""
    tasks = (task(_count, part=p, store=rows.store, change=c) for p, c in changes.items())
    made = {
        part: _ChangedPart(
            short_name(part.name, name),
            own,
            tagged,
            part.first,
            part.last,
            stored=part,
            change=change,
        )
        for (part, change), (own, tagged) in zip(
            changes.items(), engine.compute(*tasks), strict=True
        )
    }
    return replace(rows, parts=tuple(made.get(part, part) for part in rows.parts))


def _count(part: Part, store: str, change: Change) -> tuple[int, int]:
    table = change(part.read(store))
    return len(table), int(is_tagged(table).sum())


class Labels(NamedTuple):
    rows: StoredRows  # whose tagged images have their verdicts among their tags
    decisions: Decisions
    on_untagged: dict[Part, Decisions]  # the verdicts that those tags do not hold
    joined: set[str]  # images that count as tagged, though only their verdicts are known
    suggested: dict[str, list[str]]  # by tagged image: exported tags that nobody has ruled on
    kind: str | None  # "complete", "incomplete", or None to go by how they look

    def with_new_tags(self, plan: Plan) -> Plan:
        """A tag with a yes on an untagged image is learnt, even if it has no other example."""
        rows = (row for own in self.on_untagged.values() for row in as_rows(own))
        tags = {tag: "" for _, tag, is_yes in rows if is_yes} | dict(plan.learning.tags)
        return replace(plan, learning=replace(plan.learning, tags=tags))

    def marks(self, tags: Sequence[str], seed: int) -> Marks:
        names = list({*self.decisions, *self.suggested}.difference(*self.on_untagged.values()))
        identity = identities((name.encode() for name in names), seed)
        names = [names[at] for at in np.argsort(identity)]

        def matrix(verdicts: list[dict[str, bool]]) -> csr_array:
            rows, columns, _ = verdict_matrix(verdicts, tags)
            return csr_array((np.ones(len(rows), bool), (rows, columns)), (len(names), len(tags)))

        suggested = matrix([dict.fromkeys(self.suggested.get(name, ()), True) for name in names])
        every = dict.fromkeys(tags, True)
        unknown = suggested + matrix([every if name in self.joined else {} for name in names])
        own = (self.decisions.get(name, {}).items() for name in names)
        no = matrix([{tag: False for tag, is_yes in items if not is_yes} for items in own])
        states = (unknown > no) * np.int8(UNKNOWN) + no * np.int8(NO)
        return Marks(np.sort(identity), csr_array(states), (suggested > no).sum(axis=0))


def find_labels(engine: Engine, plan: Plan, features: Features) -> Labels:
    """The sidecars' deletions count as verdicts, which those of a decisions file override."""
    rows = features.rows
    exported = [row for one in features.snapshots for row in one.read_exported(rows.store)]
    deleted = [(image, tag, False) for image, tag, is_deleted in exported if is_deleted]
    decisions = settle([*deleted, *as_rows(spelt_as_in(engine, rows, plan.learning.decisions))])
    suggested: dict[str, list[str]] = {}
    for image, tag, is_deleted in exported:
        if not is_deleted:
            suggested.setdefault(image, []).append(tag)
    has_keywords = any(snapshot.has_keywords for snapshot in features.snapshots)
    kind = plan.learning.labels or (
        None if has_keywords and not plan.learning.exclusive else "complete"
    )
    if not decisions or not plan.method.USES_TAGS:
        return Labels(rows, {}, {}, set(), suggested, kind)

    ruled = by_part(engine, rows, decisions)
    joining = _tags_that_need_examples(engine, plan, features, decisions)
    joined = {image for image, tag, is_yes in as_rows(decisions) if is_yes and tag in joining}
    changes: dict[Part, Change] = {
        part: partial(
            _apply, decisions=own, joined=joined & own.keys() if plan.tagged_only else own
        )
        for part, own in ruled.items()
    }
    tasks = (
        task(_sort_out, part=p, store=rows.store, change=changes[p], names=list(own))
        for p, own in ruled.items()
    )
    on_untagged, became_tagged = {}, set[str]()
    for (part, own), (untagged, new) in zip(ruled.items(), engine.compute(*tasks), strict=True):
        became_tagged.update(new)
        if untagged and plan.tagged_only:
            on_untagged[part] = {name: own[name] for name in untagged}
    name = short_name(json.dumps([decisions, sorted(joined)], sort_keys=True))
    found = set().union(*ruled.values())
    decisions = {image: own for image, own in decisions.items() if image in found}
    joined = became_tagged if plan.tagged_only else set()
    return Labels(
        changed(engine, rows, changes, name), decisions, on_untagged, joined, suggested, kind
    )


def _tags_that_need_examples(
    engine: Engine, plan: Plan, features: Features, decisions: Decisions
) -> set[str]:
    """A correction needs a score to start from, which a tag gets from its name or its examples."""
    spec = features.descriptor.spec
    if plan.reads_names(spec) and len(spec.blocks) == 1:
        return set()
    known = set(map(tag_key, find_vocabulary(engine, features.rows, [], [], "").tags))
    return {tag for _, tag, _ in as_rows(decisions) if tag_key(tag) not in known}


def _apply(table: pa.Table, decisions: Decisions, joined: Collection[str]) -> pa.Table:
    tag_lists = table["tags"].to_pylist()
    for at, image in enumerate(table["image"].to_pylist()):
        if (own := decisions.get(image)) and (tag_lists[at] or image in joined):
            refused = [tag for tag, is_yes in own.items() if not is_yes]
            kept = with_parents([*tag_lists[at], *(tag for tag in own if own[tag])])
            tag_lists[at] = most_specific(
                t for t in kept if not any(is_under(t, r) for r in refused)
            )
    return table.set_column(1, "tags", pa.array(tag_lists, TAG_LISTS))


def _sort_out(
    part: Part, store: str, change: Change, names: list[str]
) -> tuple[list[str], list[str]]:
    """Of the images with verdicts: those that are untagged after the change, and those it tags."""
    table = part.read(store)
    table = table.filter(pc.is_in(table["image"], pa.array(names)))
    before, after = is_tagged(table), is_tagged(change(table))
    return table["image"].filter(~after).to_pylist(), table["image"].filter(
        after & ~before
    ).to_pylist()
