"""`search`: the best images of a result for some tags, a sentence or a picture."""

import logging

from distlda.commands.declaring import Summary, command
from distlda.commands.requests import Search
from distlda.engine.engine import Engine
from distlda.errors import DistldaError
from distlda.features.wanted import OfModel
from distlda.models import tag_search
from distlda.models.likeness_search import search_like, search_text
from distlda.models.origins import features_of, model_of
from distlda.models.rule import Rule
from distlda.sources.tags import find_tags
from distlda.storage.result import ResultFolder, Run, open_result

log = logging.getLogger(__name__)


@command(Search)
def search(request: Search) -> Summary:
    """Rank the images of the result `out`: for `tags`, by a `text`, or by being `like` an image.

    Returns
    -------
    dict
        The `results`, each with its `rank`, `image` and `score`. For tags that is the product of
        their probabilities, and `tags` has those that were given. Otherwise it is a cosine.

    Examples
    --------
    >>> distlda.search("tags.csv", "sea", "tree")["results"][0]["image"]
    >>> distlda.search("tags.csv", text="a dog on a beach")["results"][0]["image"]
    """
    result, count = open_result(request.out), request.top_k
    run = result.require_published()
    with Engine(request.workers, request.scheduler) as engine:
        if request.tags:
            summary = _by_tags(engine, request, result, run)
        else:
            store, rows = features_of(run, request.out, request.store)
            if request.like:
                found = search_like(engine, rows, store.descriptor, request.like, count)
            else:
                spec, text = store.descriptor.spec, str(request.text)
                found = search_text(engine, rows, spec, text, request.weights, count)
            summary = {"results": found}
    results = [{"rank": rank, **one} for rank, one in enumerate(summary["results"], 1)]
    return {"command": "search", **summary, "results": results}


def _by_tags(engine: Engine, request: Search, result: ResultFolder, run: Run) -> Summary:
    words, count = list(dict.fromkeys(" ".join(tag.split()) for tag in request.tags)), request.top_k
    parts, known = result.parts(), set()
    try:
        model, (store, rows) = model_of(run), features_of(run, request.out, request.store)
        OfModel(model.descriptor).check(store)
        known = set(model.model["tags"])
    except DistldaError as error:
        log.warning("Only the images that were given these tags are ranked. %s", error)
    given = tag_search.rank_given(engine, parts, words, count)
    spellings = sorted(known | given.tags)
    answering = {
        word: [tag for tag in spellings if tag_search.answers(tag, word)] for word in words
    }
    unanswered = [word for word in words if not answering[word]]
    find_tags(unanswered, spellings, f"the result {request.out}", required=False)
    if unanswered == words:
        raise DistldaError(f"No image in {request.out} was given any of those tags.")
    if unanswered:
        words = [word for word in words if answering[word]]
        given = tag_search.rank_given(engine, parts, words, count)
    tags, best = sorted(set().union(*answering.values())), given.best
    if known:
        rule, spec = Rule.of(model, **run["rule"]), store.descriptor.spec
        columns = [at for at, tag in enumerate(model.model["tags"]) if tag in tags]
        if not tag_search.is_settled(given, rule, columns, len(words), count):
            best = tag_search.rank_every_image(engine, model, rows, spec, rule, given, words, count)
    return {"tags": tags, "matches": given.images, "results": best}
