"""Finding which of a folder's sidecars need work, without reading any of them."""

import hashlib
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from distlda.keywords.exporting import guarded
from distlda.keywords.exporting.journal_page import Listing, Page
from distlda.keywords.exporting.naming import Naming
from distlda.keywords.exporting.outcome import Outcome
from distlda.keywords.journal import FORMAT, JOURNAL, Entry, Journal, page_name, page_of
from distlda.storage import files

ImageTags = dict[str, list[str]]  # by the image's file name


@dataclass(frozen=True)
class Settings:
    owner: str  # names the result whose tags these are
    records: str  # the result's folder that records where it has been exported to
    kind: str = "xmp"
    naming: str | None = None
    to: str | None = None
    root: str | None = None
    dry_run: bool = False
    undo: bool = False
    lease_timeout: float = 20.0


class Order(NamedTuple):
    """What one sidecar should have. With no tags, distlda's are taken out of it."""

    sidecar: str
    image: str = ""
    tags: tuple[str, ...] = ()
    asked: str = ""  # a digest of the tags
    other: str = ""  # the image's other sidecar, whose keywords a new one must not hide


def cause_of(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error)


def find_orders(
    folder: str, images: ImageTags, listing: Listing, settings: Settings, outcome: Outcome
) -> dict[Page, list[Order]]:
    """The pages that need writing. `outcome` is told of the sidecars that need nothing."""
    naming = Naming(listing, images, settings.kind, settings.naming)
    found = {}
    for page, journal, names in _by_page(folder, images, listing):
        wanted: dict[str, Order] = {}
        for name in names:
            image = naming.on_disk(name)
            if image is None and images[name] and settings.to is None:
                outcome.fail(f"{folder}/{name}: there is no such file. Use --to FOLDER.")
                continue
            for order in _orders_for(image or name, images[name], naming, journal, settings):
                if order.tags or order.sidecar not in wanted:
                    wanted[order.sidecar] = order
        orders = [
            order
            for order in wanted.values()
            if not _is_done(order, journal.sidecars.get(order.sidecar), folder, listing)
        ]
        outcome.counts["unchanged"] += len(wanted) - len(orders)
        if orders or (journal.sidecars and wanted and journal.places[-1:] != [folder]):
            found[page] = sorted(orders)
    return found


def _by_page(
    folder: str, images: ImageTags, listing: Listing
) -> Iterator[tuple[Page, Journal, list[str]]]:
    main = Page(folder).read() if JOURNAL in listing else Journal(FORMAT, {})
    if not main.paged:
        yield Page(folder), main, list(images)
        return
    names = defaultdict(list)
    for name in images:
        names[page_of(name)].append(name)
    for number, own in names.items():
        page = Page(folder, page_name(number))
        yield page, page.read(), own


def _orders_for(
    image: str, tags: list[str], naming: Naming, journal: Journal, settings: Settings
) -> Iterator[Order]:
    sidecar, other, is_other_shared, is_same_shot = naming.of(image)

    def is_ours(name: str, may_be_anothers: bool) -> bool:
        entry = journal.sidecars.get(name)
        if entry is None or entry.owner != settings.owner:
            return False
        return entry.image == image or not may_be_anothers

    if tags:
        text = "\0".join([settings.owner, *tags])
        asked = hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
        yield Order(sidecar, image, tuple(tags), asked, other if is_same_shot else "")
    elif is_ours(sidecar, False):
        yield Order(sidecar, image)
    # Its tags move when the form of its sidecar's name changes.
    if other and is_ours(other, is_other_shared):
        yield Order(other, image)


def _is_done(order: Order, entry: Entry | None, folder: str, listing: Listing) -> bool:
    """Whether the sidecar got these tags at an earlier export, and has not been touched since."""
    if entry is None or not entry.stamp or entry.asked != order.asked:
        return False
    if not files.is_local(folder):
        return entry.stamp == listing.get(order.sidecar)
    try:
        return entry.stamp == guarded.local_stamp(os.lstat(f"{folder}/{order.sidecar}"))
    except OSError:
        return False
