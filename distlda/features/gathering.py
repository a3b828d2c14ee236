"""What a command asks of a source, and what it gets."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from distlda.engine.engine import Engine
from distlda.sources.parts import Listing
from distlda.sources.reading import Reading, TagUse
from distlda.storage.cuts import hash_names
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.snapshots import Role, Snapshot, StoredRows
from distlda.storage.specs import DescriptorSpec

FAILURES_NAMED = ["image", "cause"]


@dataclass(frozen=True)
class Gathering:
    """How to bring a source into a store."""

    reading: Reading
    use: TagUse
    role: Role
    # From the descriptor and the number of tagged images: how many untagged ones to encode. If it
    # is None, they all are.
    untagged: Callable[[DescriptorSpec, int], int] | None
    needs_tagged: bool  # whether a source with no tagged image is an error
    provider: str
    decode_timeout: float
    max_failures: float
    retry_failed: bool
    force: bool
    ruled: Sequence[str] = ()  # images with verdicts, which are encoded even if untagged
    # Called before any image is encoded, and raises if what is to follow cannot be done.
    check: Callable[[Engine, DescriptorSpec, Listing], None] | None = None


@dataclass(frozen=True)
class Features:
    """A source's rows in a store, and what it took to get them there."""

    source: str
    rows: StoredRows
    descriptor: SavedDescriptor
    images: int  # those whose features were asked for
    untagged: int  # in the whole source
    computed: int = 0
    failed: int = 0
    untagged_share: float = 1.0  # the share of the untagged images that `is_drawn`
    store_id: str = ""
    listing: Listing | None = None  # of a source of images
    snapshots: Sequence[Snapshot] = ()  # those that the rows come from
    seconds: dict[str, float] = field(default_factory=dict)
    objection: str | None = None  # why the run must end in failure
    is_committed: bool = True  # if not, the run must stop at once

    def failures(self) -> Iterator[pa.Table]:
        """Each failed image and its cause, a part at a time."""
        parts = (part for part in self.rows.parts if part.failed and self.failed)
        return (part.read_failures(self.rows.store).select(FAILURES_NAMED) for part in parts)


def is_drawn(table: pa.Table, share: float) -> np.ndarray:
    """Which rows belong to a sample of this share. It depends on their names alone."""
    if share in (0, 1):
        return np.full(len(table), bool(share))
    return hash_names(table["image"]) / 2.0**64 < share


def untagged_share(how: Gathering, spec: DescriptorSpec, images: int, tagged: int) -> float:
    if how.untagged is None:
        return 1.0
    return min(1.0, how.untagged(spec, tagged) / max(1, images - tagged))
