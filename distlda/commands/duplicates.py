"""`duplicates`: the groups of images that are copies of one another."""

from distlda.commands import recording
from distlda.commands.declaring import Summary, command
from distlda.commands.requests import Duplicates
from distlda.features.gather import gather
from distlda.features.wanted import Named
from distlda.models.duplicates import find_duplicates


@command(Duplicates)
def duplicates(request: Duplicates) -> Summary:
    """Group the images of `source` that are copies, also resized, recompressed or lightly cropped.

    No image is changed or deleted.

    Returns
    -------
    dict
        The run's summary, with the `groups`. Each has its `images`, and whether all are `exact`.

    Examples
    --------
    >>> distlda.duplicates("photos", store="tags.csv.store")["groups"][0]["images"]
    """
    source, wanted = request.source, Named(request.descriptor, request.weights, {})
    with (
        recording.recorded_run(request, None) as (engine, summary, clock),
        recording.store_for(engine, source, request.store, request.lease_timeout) as store,
    ):
        features = gather(engine, source, store, wanted, recording.gathering(request, "unused"))
        clock.seconds.update(features.seconds)
        summary |= recording.describe_features([features], None)
        recording.stop_if_uncommitted(features, summary)
        with clock.stage("compare"):
            summary["groups"] = find_duplicates(engine, features, request.decode_timeout)
        recording.fail_if_objected(features, summary)
    return summary
