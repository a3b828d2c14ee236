"""Small pictures for pages."""

import base64
import io
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from PIL import Image

from distlda.engine.engine import Engine
from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.errors import DistldaError
from distlda.features.locate import locator
from distlda.sources.decoder import BadImageError, decode_pixels
from distlda.sources.fetch import fetch
from distlda.sources.listing import Entry, batches, to_entries
from distlda.sources.parts import Listing, ListingPart

CORE_SECONDS_PER_THUMBNAIL = 0.01


def listed_entries(engine: Engine, listing: Listing, names: Collection[str]) -> list[Entry]:
    tasks = (task(_listed, part=part, names=list(names)) for part in listing.parts)
    return [entry for _, entries in engine.stream(tasks) for entry in entries]


def located_entries(source: str, names: Collection[str]) -> list[Entry]:
    """Without a listing, which finds no image inside a shard or a table."""
    entries, locate = [], locator(source)
    for name in sorted(names):
        with suppress(DistldaError):
            entries.append(Entry(name, [], locate(name)[1], ""))
    return entries


def _listed(part: ListingPart, names: list[str]) -> list[Entry]:
    table = part.read()
    return to_entries(table.filter(pc.is_in(table["image"], pa.array(names, pa.string()))))


def make_thumbnails(
    engine: Engine, entries: Sequence[Entry], side: int, decode_timeout: float
) -> dict[str, str]:
    """Each image's JPEG in base 64, by name. An image that cannot be read has none."""
    engine.expect(len(entries) * CORE_SECONDS_PER_THUMBNAIL)
    shares, made = list(batches(entries, 32)), {}
    tasks = (task(_make, entries=some, side=side, seconds=decode_timeout) for some in shares)
    with progress("Making thumbnails", len(entries), "images") as advance:
        for position, some in engine.stream(tasks):
            made.update(some)
            advance(len(shares[position]))
    return made


def _make(entries: list[Entry], side: int, seconds: float) -> dict[str, str]:
    made = {}
    for name, pixels in read_pictures(entries, side, seconds, keep_shape=True):
        picture = io.BytesIO()
        Image.fromarray(pixels).save(picture, "JPEG", quality=80)
        made[name] = base64.b64encode(picture.getvalue()).decode()
    return made


def read_pictures(
    entries: Sequence[Entry], side: int, seconds: float, keep_shape: bool
) -> Iterator[tuple[str, np.ndarray]]:
    """The name and the pixels of each image that can be read."""
    for entry, data in zip(entries, fetch(entries), strict=True):
        if not isinstance(data, Exception):
            with suppress(BadImageError):
                yield entry.image, decode_pixels(data, (side, side), seconds, keep_shape)
