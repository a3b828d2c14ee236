"""Ranking a result's images for some words, each of which stands for the tags that answer it.

An image's score is the product, over the words, of its best tag's probability. The result says
that for the tags that were given, and the model for the others.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed

from distlda.engine.engine import Engine
from distlda.engine.tasks import pick, task
from distlda.keywords.hierarchy import is_under, levels
from distlda.models.likeness_search import Found, as_score, best_of, best_rows
from distlda.models.loading import LoadedModel, load, rows_scored_at_once
from distlda.models.rule import Rule
from distlda.sources.tags import tag_key
from distlda.storage.model import ModelFolder
from distlda.storage.result_parts import ResultPart
from distlda.storage.snapshots import Partition, StoredRows
from distlda.storage.specs import DescriptorSpec


class Given(NamedTuple):
    rows: Delayed  # gives the `image`, `word`, and best `tag` and `score`, of the rows that answer
    tags: set[str]  # all that the result has
    images: int  # that were given a tag which answers
    best: list[Found]  # of those: by how many of the words they answer, then by score


def answers(tag: str, word: str) -> bool:
    """Animals|Cats|Jaguar answers a search for that path, for Animals|Cats, or for any level."""
    return is_under(tag, word) or tag_key(word) in levels(tag_key(tag))


def rank_given(engine: Engine, parts: Sequence[ResultPart], words: list[str], count: int) -> Given:
    matches = (task(_matches, part=part, words=words) for part in parts)
    (ranked,) = engine.persist(task(_rank, *matches, count=count))
    return Given(pick(ranked, 0), *engine.compute(*(pick(ranked, at) for at in (1, 2, 3))))


def _matches(part: ResultPart, words: list[str]) -> tuple[pa.Table, list[str]]:
    table = part.read().select(["image", "tag", "score"])
    spellings, matches = pc.unique(table["tag"]).to_pylist(), []
    for number, word in enumerate(words):
        wanted = pa.array([tag for tag in spellings if answers(tag, word)], pa.string())
        found = table.filter(pc.is_in(table["tag"], wanted))
        matches.append(found.append_column("word", pa.repeat(number, len(found))))
    return pa.concat_tables(matches), spellings


def _rank(
    *found: tuple[pa.Table, list[str]], count: int
) -> tuple[pa.Table, set[str], int, list[Found]]:
    matches = pa.concat_tables(table for table, _ in found)
    matches = matches.sort_by([("word", "ascending"), ("score", "descending")])
    best = matches.group_by(["image", "word"], use_threads=False).aggregate(
        [("tag", "first"), ("score", "first")]
    )
    best = best.rename_columns({"tag_first": "tag", "score_first": "score"})
    ranked = best.group_by("image", use_threads=False).aggregate(
        [("tag", "count"), ("score", "product"), ("tag", "list"), ("score", "list")]
    )
    order = [("tag_count", "descending"), ("score_product", "descending"), ("image", "ascending")]
    results = [
        {
            "image": row["image"],
            "score": as_score(row["score_product"]),
            "tags": dict(zip(row["tag_list"], map(as_score, row["score_list"]), strict=True)),
        }
        for row in ranked.sort_by(order)[:count].to_pylist()
    ]
    return best, set().union(*(tags for _, tags in found)), len(ranked), results


def is_settled(given: Given, rule: Rule, columns: list[int], words: int, count: int) -> bool:
    """Whether no image that lacks a tag of `columns` can score above the best that have them."""
    if rule.thresholds is None or rule.top_k or len(given.best) < count:
        return False
    if rule.columns is not None and not np.isin(columns, rule.columns).all():
        return False
    last, limit = given.best[-1], rule.thresholds[columns].max(initial=0)
    return len(last["tags"]) == words and last["score"] >= limit


def rank_every_image(
    engine: Engine,
    folder: ModelFolder,
    rows: StoredRows,
    spec: DescriptorSpec,
    rule: Rule,
    given: Given,
    words: list[str],
    count: int,
) -> list[Found]:
    """`rule` is the one that made the result, and `spec` is that of `rows`."""
    tags = folder.model["tags"]
    model = load(engine, folder, spec, rows.count())
    columns = [[at for at, tag in enumerate(tags) if answers(tag, word)] for word in words]
    options = {"rule": rule, "columns": columns, "count": count}
    partitions = rows.partitions(rows_scored_at_once(len(tags), rows))
    return best_of(
        engine, (task(_score, model, given.rows, partition=p, **options) for p in partitions), count
    )


def _score(
    model: LoadedModel,
    given: pa.Table,
    partition: Partition,
    rule: Rule,
    columns: list[list[int]],
    count: int,
) -> list[Found]:
    table = partition.read_rows()
    names, scores = table["image"], model.tagger(model.read(partition, table))
    # A tag that the rule gives and the result lacks was taken away by a person.
    rows, _, chosen = rule.choose(scores)
    scores[rows, chosen] = 0
    by_word = np.column_stack([scores[:, own].max(axis=1, initial=0) for own in columns])
    owner = pc.index_in(given["image"], names.combine_chunks())
    own, owners = given.filter(owner.is_valid()), owner.drop_null().to_numpy()
    np.maximum.at(by_word, (owners, own["word"].to_numpy()), own["score"].to_numpy())
    products = by_word.prod(axis=1)
    return [
        {
            "image": names[at].as_py(),
            "score": as_score(products[at]),
            "tags": {
                row["tag"]: as_score(row["score"]) for row in own.filter(owners == at).to_pylist()
            },
        }
        for at in best_rows(names, products, count)
    ]
