"""What a store stands for as a SOURCE: the images of all its snapshots, each once."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.engine.engine import Engine
from distlda.engine.overlaps import overlapping
from distlda.engine.tasks import task
from distlda.errors import DistldaError
from distlda.sources.kinds import source_exists
from distlda.storage.cuts import hash_names
from distlda.storage.keys import key_words, short_name
from distlda.storage.snapshots import Part, Snapshot, is_tagged


class _Member(NamedTuple):
    part: Part
    age: int  # its snapshot's place, from the oldest
    reads_tags: bool
    is_gone: bool  # its source is no longer there


def merge_snapshots(
    engine: Engine, store: str, snapshots: Sequence[Snapshot], earlier: Sequence[Part]
) -> list[Part]:
    """`earlier` are the parts of the last merge, of which those that still hold are kept."""
    if len(snapshots) <= 1:
        return [part for snapshot in snapshots for part in snapshot.parts]
    members = _members(snapshots)
    by_content = any(member.is_gone for member in members)
    readers = [partial(_hashes, store, member.part, by_content) for member in members]
    others = overlapping(engine, readers, 3 * sum(member.part.rows for member in members))

    known, merged, tasks = {part.origin: part for part in earlier}, [], {}
    for at, member in enumerate(members):
        rivals = [members[other] for other in others[at] if members[other].age != member.age]
        group = [member, *rivals]
        ages = sorted({one.age for one in group})
        outline = [(m.part.name, m.part.source, ages.index(m.age), *m[2:]) for m in group]
        origin = short_name(repr(outline))
        merged.append(known.get(origin) or replace(member.part, failures=None, failed=0))
        if rivals and origin not in known:
            tasks[at] = task(_merge_part, store=store, group=group, origin=origin)
    places = list(tasks)
    for position, part in engine.stream(tasks.values()):
        merged[places[position]] = part
    return merged


def _members(snapshots: Sequence[Snapshot]) -> list[_Member]:
    members: dict[tuple[str, str], _Member] = {}
    for age, snapshot in enumerate(snapshots):
        is_gone = False
        with suppress(DistldaError, OSError):  # Out of reach is not gone.
            is_gone = not source_exists(snapshot.source)
        for part in snapshot.parts:
            # A part that two snapshots share counts once, as the newer one's.
            twin = members.get((snapshot.source, part.name))
            reads_tags = snapshot.role == "tags" or bool(twin and twin.reads_tags)
            members[snapshot.source, part.name] = _Member(part, age, reads_tags, is_gone)
    return [member for member in members.values() if member.part.rows]


def _hashes(store: str, part: Part, by_content: bool) -> np.ndarray:
    table = part.read(store, ["image", "file", "content"])
    hashes = [key_words(table["file"])[:, 0], hash_names(table["image"])]
    return np.concatenate([*hashes, table["content"].to_numpy()] if by_content else hashes)


def _merge_part(store: str, group: list[_Member], origin: str) -> Part:
    """The rows of the first member that stand for their image, among those of all the `group`.

    An image's features are those of its newest version. Its name and tags come from the newest
    snapshot that tags it, so annotating a folder does not hide what a manifest says of its photos.
    """
    own = group[0].part
    table = pa.concat_tables(member.part.read(store) for member in group).combine_chunks()
    sizes = [member.part.rows for member in group]
    age, reads_tags, is_gone = (np.repeat([m[field] for m in group], sizes) for field in (1, 2, 3))
    image = np.unique(key_words(table["file"])[:, 0], return_inverse=True)[1]
    if is_gone.any():
        # A source that is gone may have moved. Its photos' features then stand in another.
        content = np.unique(table["content"].to_numpy(), return_inverse=True)[1]
        successor = _best(content, age, ~is_gone)
        image = np.where(is_gone & (age[successor] != age), image[successor], image)

    tagged = is_tagged(table)
    describing = (age, tagged & reads_tags, tagged)
    is_kept = _best(image, *describing, ~is_gone) == np.arange(len(table))
    name = pc.dictionary_encode(table["image"].combine_chunks()).indices.to_numpy()
    rows = np.flatnonzero(is_kept[: own.rows])
    is_shared = np.bincount(name[is_kept], minlength=len(table))[name[rows]] > 1

    merged, names = table.take(_best(image, age, ~is_gone)[rows]), table["image"].take(rows)
    names = pc.if_else(is_shared, pc.binary_join_element_wise(own.source, names, "#"), names)
    tags = table["tags"].take(_best(image, *describing)[rows])
    merged = merged.set_column(0, "image", names).set_column(1, "tags", tags)
    return replace(Part.write(store, merged), source=own.source, origin=origin)


def _best(group: np.ndarray, *merits: np.ndarray) -> np.ndarray:
    """For each row, the best row of its group. A later merit counts for more than an earlier."""
    order = np.lexsort((*merits, group))
    return order[np.searchsorted(group[order], group, "right") - 1]
