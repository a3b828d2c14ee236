"""What `train` checks before a new model replaces the live one."""

import logging
from dataclasses import replace
from typing import Any

from distlda.commands import recording
from distlda.commands.declaring import Summary
from distlda.commands.requests import Train
from distlda.engine.engine import Engine
from distlda.errors import StoppedError, UsageError
from distlda.features.gather import gather
from distlda.features.gathering import Features
from distlda.features.wanted import OfModel
from distlda.models.guard import Verdict, compare_held_out, compare_on
from distlda.models.plan import Plan
from distlda.models.stores import store_of
from distlda.sources.kinds import check_source
from distlda.storage.model import ModelFolder

log = logging.getLogger(__name__)


def check_against(request: Train, plan: Plan) -> None:
    """Raises for a mistake in `--against`, before any time is spent on training."""
    if request.against:
        check_source(request.against)
        if not plan.method.USES_TAGS:
            raise UsageError(f"{plan.name} learns no tags, so --against has nothing to compare.")


def guard_live_model(
    engine: Engine, request: Train, live: ModelFolder, summary: Summary, record: dict[str, Any]
) -> None:
    """Adds the `comparison` to the summary. Raises if `record` may not be published."""
    if "model" not in live.head:
        return
    try:
        verdict = _compare(engine, request, live, live.holding(record), summary)
        summary["comparison"] = verdict.comparison
        if verdict.objection and not request.force:
            outcome = "The live model was left as it is. To publish the new one, add --force."
            raise StoppedError(f"{verdict.objection} {outcome}", summary)
    except StoppedError:
        live.discard(record)
        raise
    if verdict.objection:
        log.warning("%s It is published because of --force.", verdict.objection)


def _compare(
    engine: Engine, request: Train, live: ModelFolder, new: ModelFolder, summary: Summary
) -> Verdict:
    if not request.against:
        return compare_held_out(live, new)
    ours = theirs = _fixed_set(engine, request, new, summary)
    if not live.descriptor.spec.is_comparable(ours.descriptor.spec):
        theirs = _fixed_set(engine, request, live, summary)
    return compare_on(engine, (live, theirs), (new, ours))


def _fixed_set(engine: Engine, request: Train, model: ModelFolder, summary: Summary) -> Features:
    source, lender = str(request.against), store_of(model)
    how = recording.gathering(request, "needed", recording.no_untagged, needs_tagged=True)
    # The patterns choose among the training images, and this store is only a cache.
    reading = how.reading.model_copy(update={"include": [], "exclude": []})
    how = replace(how, reading=reading, force=True)
    with recording.store_for_tests(engine, source, None, lender, request.lease_timeout) as store:
        features = gather(engine, source, store, OfModel(model.descriptor), how, lender)
    if features.objection:
        raise StoppedError(f"In {source}: {features.objection} Nothing was published.", summary)
    return features
