"""A page on which a person accepts and rejects a result's suggestions."""

from collections import Counter
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.evaluation.pages import render
from distlda.keywords.decisions import Decisions, as_rows

# A suggestion with this score is as likely right as wrong, so a verdict on it teaches most.
MOST_DOUBTFUL = 0.5
MOST_FOR_A_TAG = 500
# A tag with fewer open suggestions is topped up with near misses, up to this share of a page.
FEW_SUGGESTIONS, NEAR_MISS_SHARE = 5, 1 / 3
_COLUMNS = pa.schema([("image", pa.string()), ("tag", pa.string()), ("score", pa.float32())])


class Suggestions(NamedTuple):
    shown: pa.Table  # by tag, and then from the lowest score up
    counts: dict[str, int]  # how many each tag has in all
    near_misses: frozenset[tuple[str, str]] = frozenset()  # images and tags, shown but not given


def choose_doubtful(tables: Iterable[pa.Table], limit: int) -> Suggestions:
    """Each tag's most doubtful suggestions, in turns, until there are `limit` of them."""
    kept, counts = _COLUMNS.empty_table(), dict[str, int]()
    for table in tables:
        for found in pc.value_counts(table["tag"]).to_pylist():
            counts[found["values"]] = counts.get(found["values"], 0) + found["counts"]
        kept = pa.concat_tables([kept, table.select(_COLUMNS.names)])
        if len(kept) == 0:
            continue
        tags = pc.dictionary_encode(kept["tag"].combine_chunks()).indices.to_numpy()
        doubt = np.abs(kept["score"].to_numpy() - np.float32(MOST_DOUBTFUL))
        # The bits of a float that is not negative sort as it does, and one key sorts fastest.
        order = np.argsort(tags.astype(np.int64) << 32 | doubt.view(np.int32), kind="stable")
        turn = np.arange(len(order)) - np.searchsorted(tags[order], tags[order])
        order, turn = order[turn < MOST_FOR_A_TAG], turn[turn < MOST_FOR_A_TAG]
        kept = kept.take(order[np.lexsort((doubt[order], turn))[:limit]])
    return Suggestions(
        kept.sort_by([(key, "ascending") for key in ("tag", "score", "image")]), counts
    )


def with_near_misses(found: Suggestions, tables: Iterable[pa.Table], limit: int) -> Suggestions:
    """`tables` hold tags that were not given, for the tags that have `FEW_SUGGESTIONS`."""
    closest = pa.concat_tables([_COLUMNS.empty_table(), *tables]).sort_by([("score", "descending")])
    counts, suggested, kept = Counter(found.counts), set(_pairs(found.shown)), []
    for at, (image, tag) in enumerate(_pairs(closest)):
        if counts[tag] < FEW_SUGGESTIONS and (image, tag) not in suggested:
            counts[tag] += 1
            kept.append(at)
    near = choose_doubtful([closest.take(np.array(kept, int))], int(NEAR_MISS_SHARE * limit)).shown
    shown = choose_doubtful([found.shown, near], limit).shown
    return Suggestions(shown, found.counts, frozenset(_pairs(shown)) - suggested)


def _pairs(rows: pa.Table) -> Iterable[tuple[str, str]]:
    return zip(rows["image"].to_pylist(), rows["tag"].to_pylist(), strict=True)


def review_page(
    title: str, key: str, found: Suggestions, thumbnails: Mapping[str, str], earlier: Decisions
) -> str:
    """The browser keeps the verdicts under `key`. The `earlier` ones are saved along with them."""
    place = {name: at for at, name in enumerate(pc.unique(found.shown["image"]).to_pylist())}
    by_tag: dict[str, list[tuple[int, float, bool]]] = {}
    for (image, tag), score in zip(_pairs(found.shown), found.shown["score"], strict=True):
        is_given = (image, tag) not in found.near_misses
        by_tag.setdefault(tag, []).append((place[image], round(score.as_py(), 3), is_given))
    counts = Counter(found.counts)
    tags = sorted(by_tag, key=lambda tag: (-counts[tag], tag))
    data = {
        "key": key,
        "images": [(name, thumbnails.get(name)) for name in place],
        "tags": [{"name": tag, "total": counts[tag], "items": by_tag[tag]} for tag in tags],
        "earlier": as_rows(earlier),
    }
    return render("review.html", name=title, data=data)
