"""Images that have verdicts, which a training needs even if they have no tag."""

from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.sources import manifest, named_files
from distlda.sources.listing import MISSING, of_columns
from distlda.sources.parts import Listing, ListingPart, keep_parts, write_part
from distlda.storage import files


def with_ruled_images(
    engine: Engine, source: str, listing: Listing, names: Collection[str], folder: str
) -> Listing:
    """Adds to a manifest's listing those of `names` that are files and that it does not list.

    A manifest often lists only the tagged images, and verdicts are mostly on the others.
    """
    if not names or files.suffix_of(source) not in manifest.SUFFIXES or files.is_folder(source):
        return listing
    by_url = {files.resolve(files.parent(source), name): name for name in sorted(names)}
    asked = of_columns(image=list(by_url.values()), url=list(by_url))
    for _, listed in engine.stream(task(_listed, part=p, urls=asked["url"]) for p in listing.parts):
        asked = asked.filter(pc.invert(pc.is_in(asked["url"], listed)))
    found = named_files.look_up(asked) if len(asked) else asked
    found = found.filter(pc.not_equal(found["version"], MISSING))
    if len(found) == 0:
        return listing
    part = write_part(f"{folder}/ruled", found)
    keep_parts(f"{folder}/ruled", [part])
    return replace(listing, parts=[*listing.parts, part])


def _listed(part: ListingPart, urls: pa.ChunkedArray) -> pa.Array:
    own = part.read(["url"])["url"].combine_chunks()
    return own.filter(pc.is_in(own, urls))
