"""`annotate`: a model and images to tags."""

from distlda.commands import recording
from distlda.commands.declaring import Summary, command
from distlda.commands.requests import Annotate
from distlda.engine.tasks import task
from distlda.errors import StoppedError
from distlda.features.gather import gather
from distlda.features.wanted import OfModel
from distlda.keywords.decisions import read_decisions
from distlda.models import verdicts
from distlda.models.annotating import annotate_units, check_gone, plan_units
from distlda.models.drift import describe_drift, training_rates
from distlda.models.earlier_run import read_earlier_run
from distlda.models.kept_columns import with_kept_columns
from distlda.models.rule import Rule
from distlda.models.stores import store_of
from distlda.models.thresholds_file import read_thresholds
from distlda.sources.kept_columns import kept_readers
from distlda.storage.folder import HEAD
from distlda.storage.model import ModelFolder
from distlda.storage.result import result_at

_RULE = {"top_k", "threshold", "precision", "only_tags", "skip_tags"}


@command(Annotate)
def annotate(request: Annotate) -> Summary:
    """Tag the images of `source`, and write the tags to `out`.

    Run again with the same model and rule, it scores only the images that are new or changed.

    Returns
    -------
    dict
        The run's summary, with how many images were `scored`, how many tags were `added` and
        `removed` since the run before, and the folder of those `changes`. It also counts the tags
        `given` and the images `without_tags`, and has the scored images' `unlikeness` and
        `tag_rates`.

    Examples
    --------
    >>> distlda.annotate("model", "photos", "tags.csv", top_k=5)["scored"]
    """
    folder, source = ModelFolder(request.model).open(), request.source
    about = request.model_dump(include=_RULE, exclude_defaults=True)
    if request.thresholds:
        about["by_tag"] = read_thresholds(request.thresholds, request.encoding)
    rule, asked = Rule.of(folder, **about), dict(about)
    about |= {"model": folder.model["id"], "top_k": rule.top_k, "threshold": rule.threshold}
    decisions = read_decisions(request.decisions, request.encoding) if request.decisions else {}
    decisions = verdicts.within(decisions, request.only_tags, request.skip_tags)
    result, url = result_at(request.out), request.store or f"{request.out}.store"
    result.check_replaceable()
    result.check_unedited()
    with (
        recording.recorded_run(request, result) as (engine, summary, clock),
        recording.store_for(engine, source, url, request.lease_timeout) as store,
    ):
        summary.update(model=about["model"], threshold=rule.threshold)
        summary |= rule.describe(folder.model["tags"])
        engine.check_visible(f"{folder.url}/{HEAD}", folder.url)
        # First, so that a mistyped column is found before any image is encoded.
        columns = request.keep_columns
        readers = kept_readers(source, request.reading, columns) if columns else []
        pieces = engine.persist(*map(task, readers))
        how = recording.gathering(request, "unused")
        features = gather(engine, source, store, OfModel(folder.descriptor), how, store_of(folder))
        clock.seconds.update(features.seconds)
        summary |= recording.describe_features([features], result)
        recording.stop_if_uncommitted(features, summary)

        with clock.stage("compare"):
            earlier = read_earlier_run(engine, result)
            decisions = verdicts.spelt_as_in(engine, features.rows, decisions)
            ruled = verdicts.by_part(engine, features.rows, decisions)
            units = plan_units(features, request.partition_rows, ruled)
            units = with_kept_columns(engine, units, pieces, f"{result.url}/kept")
            if not how.force and (
                gone := check_gone(engine, features, units, earlier, how.reading)
            ):
                raise StoppedError(gone, summary)
        with clock.stage("score"):
            done = annotate_units(engine, folder, features, units, earlier, result, rule, about)
        with clock.stage("publish"):
            images = sum(part.rows for part in done.parts)
            record = {"created": recording.now(), "source": source, "images": images}
            record |= {"changes": done.changes, "scoring": done.scoring}
            # With these, `search` scores the images that were not given a tag.
            record |= {"model_path": folder.url, "store": store.url, "rule": asked}
            record["tag_counts"] = done.tag_counts
            result.publish(about | record, done.parts)
        summary.update(output=request.out, scored=done.scored, changes=done.changes)
        summary.update(added=done.added, removed=done.removed)
        for key in ("given", "without_tags"):
            summary[key] = sum(getattr(part, key) for part in done.parts)
        # Under another rule the rates move by themselves, which says nothing about the images.
        before = earlier.rates if earlier.rule == asked else None
        trained = None if before else training_rates(folder, rule)
        summary |= describe_drift(done.sighting, done.tag_counts, before, trained)
        recording.fail_if_objected(features, summary)
    return summary
