"""`search`: the best images of a result for some tags."""

import pyarrow as pa
import pyarrow.compute as pc

from distlda.commands.declaring import Summary, command
from distlda.commands.requests import Search
from distlda.errors import DistldaError
from distlda.keywords.hierarchy import is_under, levels
from distlda.sources.tags import find_tags, tag_key
from distlda.storage.result import open_result


@command(Search)
def search(request: Search) -> Summary:
    """Rank the images of the result `out`: by how many of the tags they have, then by score.

    Returns
    -------
    dict
        The `results`, each with its `rank`, `image`, `tags` and `score`, which is the product of
        those tags' probabilities.

    Examples
    --------
    >>> distlda.search("tags.csv", "sea", "tree")["results"][0]["image"]
    """
    words = list(dict.fromkeys(" ".join(tag.split()) for tag in request.tags))
    known: set[str] = set()
    matches = []
    for part in open_result(request.out).parts():
        table = part.read().select(["image", "tag", "score"])
        spellings = pc.unique(table["tag"]).to_pylist()
        known.update(spellings)
        for number, word in enumerate(words):
            wanted = pa.array([tag for tag in spellings if _answers(tag, word)], pa.string())
            found = table.filter(pc.is_in(table["tag"], wanted))
            matches.append(found.append_column("word", pa.repeat(number, len(found))))
    tags = sorted(tag for tag in known if any(_answers(tag, word) for word in words))
    unanswered = [word for word in words if not any(_answers(tag, word) for tag in tags)]
    find_tags(unanswered, sorted(known), f"the result {request.out}", required=False)
    if not tags:
        raise DistldaError(f"No image in {request.out} was given any of those tags.")
    ranked = _rank(pa.concat_tables(matches))
    results = [
        {
            "rank": rank,
            "image": row["image"],
            "score": row["score_product"],
            "tags": dict(zip(row["tag_list"], row["score_list"], strict=True)),
        }
        for rank, row in enumerate(ranked[: request.top_k].to_pylist(), 1)
    ]
    return {"command": "search", "tags": tags, "matches": len(ranked), "results": results}


def _answers(tag: str, word: str) -> bool:
    """Animals|Cats|Jaguar answers a search for that path, for Animals|Cats, or for any level."""
    return is_under(tag, word) or tag_key(word) in levels(tag_key(tag))


def _rank(matches: pa.Table) -> pa.Table:
    """A row for each image, from its best tag for each word."""
    matches = matches.sort_by([("word", "ascending"), ("score", "descending")])
    # Through text, so that a float32 score is not padded with digits that mean nothing.
    matches = matches.set_column(2, "score", matches["score"].cast(pa.string()).cast(pa.float64()))
    best = matches.group_by(["image", "word"], use_threads=False).aggregate(
        [("tag", "first"), ("score", "first")]
    )
    best = best.rename_columns({"tag_first": "tag", "score_first": "score"})
    ranked = best.group_by("image", use_threads=False).aggregate(
        [("tag", "count"), ("score", "product"), ("tag", "list"), ("score", "list")]
    )
    order = [("tag_count", "descending"), ("score_product", "descending"), ("image", "ascending")]
    return ranked.sort_by(order)
