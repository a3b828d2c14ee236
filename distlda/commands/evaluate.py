"""`evaluate`: a model and tagged images to metrics."""

from dataclasses import replace

from distlda.commands import recording
from distlda.commands.declaring import Summary, command
from distlda.commands.requests import Evaluate
from distlda.errors import UsageError
from distlda.features.gather import gather
from distlda.features.wanted import OfModel
from distlda.methods.registry import find_method
from distlda.models.judging import judge
from distlda.models.stores import store_of
from distlda.storage import documents
from distlda.storage.folder import HEAD
from distlda.storage.model import ModelFolder


@command(Evaluate)
def evaluate(request: Evaluate) -> Summary:
    """Judge a model on the tagged images of `source`.

    Returns
    -------
    dict
        The run's summary, with the metrics: `map`, `f1`, `micro_f1` and others, and each tag's in
        `by_tag`. For exclusive classes it also has the `accuracy` and the `confusion`.

    Examples
    --------
    >>> distlda.evaluate("model", "held-out.csv", report="report.html")["map"]
    """
    folder, tagged_only = ModelFolder(request.model).open(), not request.untagged_as_negative
    if not find_method(folder.model["method"]).USES_TAGS:
        raise UsageError(f"{folder.url} has topics and no tags, so there is nothing to evaluate.")
    if request.report:
        documents.check_replaceable(request.report)
    untagged = recording.no_untagged if tagged_only else None
    how, lender = recording.gathering(request, "needed", untagged, True), store_of(folder)
    # The default store is only a cache, so a test set that has shrunk harms nothing.
    how = how if request.store else replace(how, force=True)
    with (
        recording.recorded_run(request, None) as (engine, summary, clock),
        recording.store_for_tests(
            engine, request.source, request.store, lender, request.lease_timeout
        ) as store,
    ):
        summary["model"] = folder.model["id"]
        engine.check_visible(f"{folder.url}/{HEAD}", folder.url)
        wanted = OfModel(folder.descriptor)
        features = gather(engine, request.source, store, wanted, how, lender)
        clock.seconds.update(features.seconds)
        summary |= recording.describe_features([features], None, tagged_only)
        recording.stop_if_uncommitted(features, summary)
        with clock.stage("score"):
            judged = judge(engine, folder, features, tagged_only, request.partition_rows)
        summary |= judged.summary
        if request.report:
            from distlda.models.report import write_report

            with clock.stage("report"):
                write_report(
                    engine, request.report, folder, features, judged, summary, how.decode_timeout
                )
            summary["report"] = request.report
        recording.fail_if_objected(features, summary)
    return summary
