"""Which tags a model learns, and how many images have each."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distlda.engine.engine import Engine
from distlda.engine.tasks import task, tree_reduce
from distlda.keywords.hierarchy import is_under, with_parents
from distlda.sources.tags import add_counts, choose_vocabulary, find_tags, tag_key
from distlda.storage.snapshots import ROWS_AT_ONCE, Partition, StoredRows


class Vocabulary(NamedTuple):
    tags: list[str]
    images: np.ndarray  # how many have each
    skipped: list[str]  # branches that are never learnt


def labels_of(tag_lists: list[list[str]], skipped: Sequence[str] = ()) -> list[list[str]]:
    """Each image's tags with the parents that they imply, but for those in a `skipped` branch."""
    implied = {
        tag: [own for own in with_parents([tag]) if not any(is_under(own, s) for s in skipped)]
        for tag in set().union(*tag_lists)
    }
    if all(own == [tag] for tag, own in implied.items()):
        return tag_lists
    return [[own for tag in tags for own in implied[tag]] for tags in tag_lists]


def find_vocabulary(
    engine: Engine, rows: StoredRows, added: Sequence[str], skip: Sequence[str], source: str
) -> Vocabulary:
    """The tags of `rows` and the `added` ones, less the branches in `skip`."""
    counting = [task(_count_tags, partition=p) for p in rows.partitions(ROWS_AT_ONCE, True)]
    counts = engine.compute(tree_reduce(add_counts, counting))[0] if counting else Counter()
    spellings = dict.fromkeys(with_parents(added), 0) | counts
    known = list(spellings)
    skipped = [known[at] for at in find_tags(skip, known, source)]
    tags = choose_vocabulary(
        {tag: n for tag, n in spellings.items() if not any(is_under(tag, s) for s in skipped)}
    )
    by_key = add_counts(*({tag_key(tag): count} for tag, count in counts.items()))
    return Vocabulary(tags, np.array([by_key[tag_key(tag)] for tag in tags], int), skipped)


def _count_tags(partition: Partition) -> Counter[str]:
    """On how many images each spelling stands. An image counts once for a tag."""
    tag_lists = labels_of(partition.read_rows(["tags"])["tags"].to_pylist())
    keys = {tag: tag_key(tag) for tag in set().union(*tag_lists)}
    return Counter(tag for tags in tag_lists for tag in {keys[t]: t for t in tags}.values())
