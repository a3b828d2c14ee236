"""`ingest`: images to a feature store."""

from distlda.commands import recording
from distlda.commands.declaring import Summary, command
from distlda.commands.requests import Ingest
from distlda.errors import UsageError
from distlda.features.gather import gather
from distlda.features.wanted import Named
from distlda.storage.store import FeatureStore, is_store


@command(Ingest)
def ingest(request: Ingest) -> Summary:
    """Encode the images of `source` that `store` does not have yet.

    Returns
    -------
    dict
        The run's summary: how many `images` there are, and how many were `computed`, `reused` or
        `failed`.

    Examples
    --------
    >>> distlda.ingest("photos", "photos.store")["computed"]
    """
    wanted = Named(request.descriptor, request.weights, request.settings)
    if is_store(request.source):
        raise UsageError(
            f"{request.source} is a store already. Train or annotate from it directly."
        )
    store = FeatureStore(request.store)
    with recording.recorded_run(request, store) as (engine, summary, clock):
        features = gather(
            engine, request.source, store, wanted, recording.gathering(request, "stored")
        )
        clock.seconds.update(features.seconds)
        summary |= recording.describe_features([features], store)
        recording.stop_if_uncommitted(features, summary)
        summary["output"] = store.url
        recording.fail_if_objected(features, summary)
    return summary
