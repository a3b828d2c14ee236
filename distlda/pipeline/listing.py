"""A source's listing as one table."""

import pyarrow as pa

from distlda.keywords.tagged_listing import list_with_tags
from distlda.pipeline.run import Run
from distlda.sources.reading import TagUse
from distlda.storage import files
from distlda.storage.segments import short_name
from distlda.storage.store import FeatureStore


def list_images(run: Run, store: FeatureStore, use: TagUse) -> pa.Table:
    """The source's listing, with the `file` and `key` columns of the store's index."""
    source = run.request.source
    folder = f"{store.url}/listings/{short_name(source)}"
    # A step that has no use for tags must still not drop those that the store has.
    if use == "unused" and files.entries(f"{folder}/notes"):
        use = "stored"
    listing = list_with_tags(run.engine, source, run.request, use, folder)
    run.summary["passed_over"] = dict(listing.passed_over)
    return pa.concat_tables(part.read() for part in listing.parts)
