"""The task that turns a batch of images into a committed segment."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.descriptors.encoder import load_encoders
from distlda.errors import UnreachableError
from distlda.sources.decoder import BadImageError, decode_pixels
from distlda.sources.fetch import READ_AHEAD, fetch
from distlda.sources.listing import MISSING, Entry, to_entries
from distlda.storage.blocks import Frames
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.segments import Failure, Receipt, write_batch

BATCH_IMAGES = 256
SMALLEST_BATCH = 4
MAX_FILE_BYTES = 1_000_000_000


def refuse_unread(todo: pa.Table) -> tuple[pa.Table, list[Failure]]:
    """The images worth reading, and the failures that the listing alone shows."""
    refused = pc.or_(pc.equal(todo["version"], MISSING), pc.greater(todo["size"], MAX_FILE_BYTES))
    too_large = f"past the limit of {MAX_FILE_BYTES:,} bytes"
    # Permanent, since a file that appears or changes has another version and so another key.
    failures = [
        Failure(row["key"], too_large if row["size"] else "no such file", permanent=True)
        for row in todo.select(["key", "size"]).filter(refused).to_pylist()
    ]
    return todo.filter(pc.invert(refused)), failures


def core_seconds(descriptor: SavedDescriptor, todo: pa.Table) -> float:
    """Roughly, to run a network on each image and to decode its bytes."""
    each = sum(0.04 if graph else 0.004 for graph in descriptor.graphs)
    return len(todo) * each + todo["size"].to_numpy().sum() / 50e6


def plan_batches(todo: pa.Table, slots: int) -> Iterator[tuple[list[Entry], list[bytes]]]:
    """Batches shrink toward the end, so that the workers finish together."""
    start = 0
    while start < len(todo):
        size = min(BATCH_IMAGES, max(SMALLEST_BATCH, (len(todo) - start) // (2 * slots)))
        batch = todo.slice(start, size)
        yield to_entries(batch), batch["key"].to_pylist()
        start += size


def encode_batch(
    entries: list[Entry],
    keys: list[bytes],
    descriptor: SavedDescriptor,
    decode_timeout: float,
    provider: str,
) -> Receipt:
    """Writes into the store that holds `descriptor`."""
    encoders = load_encoders(descriptor, provider)
    sizes = [block.encoding.size for block in descriptor.spec.blocks if block.encoding]
    encoded, rows, failures = [], [], []
    unanswered = 0
    for key, data in zip(keys, fetch(entries), strict=True):
        unanswered = unanswered + 1 if isinstance(data, UnreachableError) else 0
        if isinstance(data, Exception):
            # So many in a row are an outage, and waiting out each image's retries would take days.
            if unanswered > READ_AHEAD:
                raise data
            cause = "no such file" if isinstance(data, FileNotFoundError) else str(data)
            failures.append(Failure(key, f"cannot be read: {cause}", permanent=False))
            continue
        try:
            pixels = {size: decode_pixels(data, size, decode_timeout) for size in set(sizes)}
            row = [encode([pixels[size]])[0] for encode, size in zip(encoders, sizes, strict=True)]
            if not all(np.isfinite(values).all() for values in row if values.dtype.kind == "f"):
                raise BadImageError("the encoder gave a value that is not finite")
        except BadImageError as error:
            failures.append(Failure(key, str(error), permanent=True))
        else:
            rows.append(row)
            encoded.append(key)
    blocks = [
        Frames.of(column) if form == "frames" else np.stack(column)
        for form, column in zip(descriptor.spec.layout.forms, zip(*rows, strict=True), strict=False)
    ]
    return write_batch(descriptor.folder, encoded, blocks, failures)
