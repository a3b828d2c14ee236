"""A model and tagged images to metrics."""

from typing import Any

from distlda.errors import UsageError
from distlda.methods.registry import find_method
from distlda.pipeline.features import gather
from distlda.pipeline.judging import judge
from distlda.pipeline.requests import Evaluate
from distlda.pipeline.run import start_run
from distlda.pipeline.scoring import load_for
from distlda.pipeline.wanted import OfModel
from distlda.storage import documents
from distlda.storage.files import PathLike
from distlda.storage.model import ModelFolder


def evaluate(model: PathLike, source: PathLike, **options: Any) -> dict[str, Any]:
    """Judge a model on the tagged images of `source`. The run's summary holds the metrics.

    `options` are the command's own, spelt with underscores: `report`, `store`...
    """
    request = Evaluate.parse({"model": model, "source": source, **options}, "evaluate")
    folder, tagged_only = ModelFolder(request.model).open(), not request.untagged_as_negative
    if not find_method(folder.model["method"]).USES_TAGS:
        raise UsageError(f"{folder.url} has topics and no tags, so there is nothing to evaluate.")
    if request.report:
        documents.check_replaceable(request.report)
    with start_run(request, None) as run:
        run.summary["model"] = folder.model["id"]
        run.check_visible(folder)
        features = gather(run, OfModel(folder.descriptor), None, "needed", tagged_only)
        loaded, partitions = load_for(run, folder, features, tagged_only)
        judged = judge(run, folder, loaded, partitions)
        run.summary.update(judged.summary)
        if request.report:
            from distlda.pipeline.report import write_report

            with run.stage("report"):
                write_report(run, request.report, folder, features, loaded, judged)
            run.summary["report"] = request.report
    return run.summary
