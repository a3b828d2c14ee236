"""A page on which a person accepts and rejects a result's suggestions."""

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
_COLUMNS = pa.schema([("image", pa.string()), ("tag", pa.string()), ("score", pa.float32())])


class Suggestions(NamedTuple):
    shown: pa.Table  # by tag, and then from the lowest score up
    counts: dict[str, int]  # how many each tag has in all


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


def review_page(
    title: str, key: str, found: Suggestions, thumbnails: Mapping[str, str], earlier: Decisions
) -> str:
    """The browser keeps the verdicts under `key`. The `earlier` ones are saved along with them."""
    place = {name: at for at, name in enumerate(pc.unique(found.shown["image"]).to_pylist())}
    by_tag: dict[str, list[tuple[int, float]]] = {}
    for row in found.shown.to_pylist():
        by_tag.setdefault(row["tag"], []).append((place[row["image"]], round(row["score"], 3)))
    tags = sorted(by_tag, key=lambda tag: (-found.counts[tag], tag))
    data = {
        "key": key,
        "images": [(name, thumbnails.get(name)) for name in place],
        "tags": [{"name": tag, "total": found.counts[tag], "items": by_tag[tag]} for tag in tags],
        "earlier": as_rows(earlier),
    }
    return render("review.html", name=title, data=data)
