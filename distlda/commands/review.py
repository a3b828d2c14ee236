"""`review`: a result to a page on which its suggestions are accepted and rejected."""

import logging
from collections.abc import Collection, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.commands import recording
from distlda.commands.declaring import Summary, command
from distlda.commands.requests import Review
from distlda.engine.engine import Engine
from distlda.errors import DistldaError, UsageError
from distlda.evaluation.review import (
    FEW_SUGGESTIONS,
    Suggestions,
    choose_doubtful,
    review_page,
    with_near_misses,
)
from distlda.keywords.decisions import Decisions, read_decisions
from distlda.keywords.hierarchy import is_among
from distlda.models.near_misses import find_near_misses
from distlda.models.thumbnails import listed_entries, located_entries, make_thumbnails
from distlda.models.verdicts import verdict_matrix
from distlda.sources.decoder import close_idle_decoders
from distlda.sources.reading import Reading
from distlda.sources.source import list_source
from distlda.storage import documents, files
from distlda.storage.keys import short_name
from distlda.storage.result import Run, open_result
from distlda.storage.store import is_store

log = logging.getLogger(__name__)

THUMBNAIL_SIDE = 192
DECODE_TIMEOUT = 60.0


@command(Review)
def review(request: Review) -> Summary:
    """Write one page, which needs no server, on which to rule on the suggestions of `out`.

    Returns
    -------
    dict
        How many `suggestions` await a verdict, and how many are `shown`, for how many `tags`.
        The page also has `near_misses`: images that almost got a tag which has few suggestions.

    Examples
    --------
    >>> distlda.review("tags.csv", "review.html")["shown"]
    """
    result = open_result(request.out)
    documents.check_replaceable(request.page)
    earlier = read_decisions(request.decisions) if request.decisions else {}
    parts = result.parts()
    tables = (_undecided(_under(part.read(), request.only_tags), earlier) for part in parts)
    found = choose_doubtful(tables, request.limit)
    with Engine(request.workers, request.scheduler) as engine:
        near = _near_misses(engine, request, result.require_published(), found)
        found = with_near_misses(found, (_undecided(rows, earlier) for rows in near), request.limit)
        if request.only_tags and len(found.shown) == 0:
            asked = ", ".join(request.only_tags)
            raise UsageError(f"{request.out} has no open suggestion of {asked}.")
        names, thumbnails = set(found.shown["image"].to_pylist()), dict[str, str]()
        for source in sorted({part.source for part in parts}):
            thumbnails |= _thumbnails(engine, source, names - thumbnails.keys())
    close_idle_decoders()
    if lacking := sorted(names - thumbnails.keys()):
        log.warning(
            "Images that are shown by name alone: %d, such as %s.", len(lacking), lacking[0]
        )
    key = short_name(request.out, result.source)
    page = review_page(files.base_name(request.out), key, found, thumbnails, earlier)
    documents.write_document(request.page, page, documents.HTML)
    counts = {"suggestions": sum(found.counts.values()), "near_misses": len(found.near_misses)}
    counts["shown"] = len(found.shown) - len(found.near_misses)
    tags = len(pc.unique(found.shown["tag"]))
    return {"command": "review", **counts, "tags": tags, "output": request.page}


def _near_misses(
    engine: Engine, request: Review, run: Run, found: Suggestions
) -> Sequence[pa.Table]:
    def is_wanted(tag: str) -> bool:
        is_asked = not request.only_tags or is_among(tag, request.only_tags)
        return is_asked and found.counts.get(tag, 0) < FEW_SUGGESTIONS

    try:
        return find_near_misses(engine, run, request.out, is_wanted)
    except DistldaError:
        log.warning("The result's model or store has gone, so the page shows no near misses.")
        return []


def _under(rows: pa.Table, only_tags: Sequence[str]) -> pa.Table:
    if not only_tags:
        return rows
    tags = [tag for tag in pc.unique(rows["tag"]).to_pylist() if is_among(tag, only_tags)]
    return rows.filter(pc.is_in(rows["tag"], pa.array(tags, pa.string())))


def _undecided(rows: pa.Table, decisions: Decisions) -> pa.Table:
    if not decisions or len(rows) == 0:
        return rows
    tags = pc.dictionary_encode(rows["tag"].combine_chunks())
    images, columns, _ = verdict_matrix(list(decisions.values()), tags.dictionary.to_pylist())
    places = pc.index_in(rows["image"], pa.array(decisions, pa.string())).fill_null(-1).to_numpy()
    pairs = places.astype(np.int64) << 32 | tags.indices.to_numpy()
    return rows.filter(~np.isin(pairs, images << 32 | columns))


def _thumbnails(engine: Engine, source: str, names: Collection[str]) -> dict[str, str]:
    """Only images that are no files of their own are worth listing the source for."""
    made: dict[str, str] = {}
    with suppress(DistldaError):
        entries = located_entries(source, names)
        made = make_thumbnails(engine, entries, THUMBNAIL_SIDE, DECODE_TIMEOUT)
        if names and not made and not is_store(source):
            with recording.temporary_folder(engine) as folder:
                listing = list_source(engine, source, Reading(), "unused", folder)
                entries = listed_entries(engine, listing, names)
            made = make_thumbnails(engine, entries, THUMBNAIL_SIDE, DECODE_TIMEOUT)
    return made
