"""`train`: tagged images to a model."""

from dataclasses import replace
from functools import partial

from distlda.commands import recording
from distlda.commands.declaring import Summary, command
from distlda.commands.guarding import check_against, guard_live_model
from distlda.commands.planning import gathering_for, plan_training, with_decisions
from distlda.commands.requests import Train
from distlda.descriptors import registry
from distlda.features.gather import gather
from distlda.keywords.decisions import as_rows
from distlda.models.fitting import fit_model
from distlda.models.holdout import keep_out
from distlda.models.judging import judge
from distlda.models.labels import find_labels
from distlda.models.plan import Plan
from distlda.storage.model import ModelFolder
from distlda.storage.store import FeatureStore, is_store


@command(Train)
def train(request: Train) -> Summary:
    """Learn the tags of `source`, and save the model at `model`.

    A training that fails publishes nothing, and leaves any earlier model as it was. So does one
    whose model is clearly worse than the live one, unless `force` is set.

    Returns
    -------
    dict
        The run's summary, with the `model`'s id, the `settings` that were chosen, and its metrics
        on `held_out` images.

    Examples
    --------
    >>> distlda.train("tagged.csv", "model")["held_out"]["map"]
    """
    plan, folder = with_decisions(request, plan_training(request)), ModelFolder(request.model)
    check_against(request, plan)
    with recording.recorded_run(request, folder) as (engine, summary, clock):
        plan, url = _choose_store(request, plan)
        with recording.store_for(engine, request.source, url, request.lease_timeout) as store:
            how = gathering_for(request, plan)
            features = gather(engine, request.source, store, plan.wanted, how)
            clock.seconds.update(features.seconds)
            summary |= recording.describe_features([features], folder, plan.tagged_only)
            recording.stop_if_objected(features, summary)
            labels = find_labels(engine, plan, features)
            if request.holdout:
                labels, held = keep_out(engine, plan, labels, request.holdout)
            check = partial(guard_live_model, engine, request, folder, summary)
            record = fit_model(engine, plan, features, labels, folder, clock, check=check)
            if request.holdout:
                with clock.stage("holdout"):
                    kept_out = replace(features, rows=held)
                    judged = judge(
                        engine, folder, kept_out, plan.tagged_only, request.partition_rows
                    )
                summary["holdout"] = {"images": held.count(plan.tagged_only), **judged.summary}
        summary.update(held_back=record["held_back"], verdicts=len(as_rows(labels.decisions)))
        summary.update(output=folder.url, model=record["id"], method=record["method"])
        summary.update(tags=len(record["tags"]), settings=record["settings"], **record["training"])
    return summary


def _choose_store(request: Train, plan: Plan) -> tuple[Plan, str]:
    """Patches that Corr-LDA left in MODEL.store would make a far worse model of any other kind."""
    url = request.store or f"{request.model}.store"
    if request.store or plan.wanted.local or registry.PATCHES in (request.descriptor or ""):
        return plan, url
    store = FeatureStore(url).open() if is_store(url) and not is_store(request.source) else None
    stored = store.descriptor.spec.name if store and store.is_described else ""
    if registry.PATCHES not in stored:
        return plan, url
    name = request.descriptor or stored.replace(registry.PATCHES, "")
    return replace(plan, wanted=replace(plan.wanted, name=name)), f"{request.model}.vectors.store"
