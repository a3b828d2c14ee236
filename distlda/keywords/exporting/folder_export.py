"""One task's share of an export: whole folders, or whole pages of very large ones."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from distlda.errors import DistldaError, UnreachableError
from distlda.keywords.exporting.exported import Place, new_record_name, write_record
from distlda.keywords.exporting.journal_page import Listing, Page, hidden_names, list_folder, sweep
from distlda.keywords.exporting.orders import ImageTags, Order, Settings, cause_of, find_orders
from distlda.keywords.exporting.outcome import Outcome
from distlda.keywords.exporting.placing import Row
from distlda.keywords.journal import Journal
from distlda.storage import files


class _Work(NamedTuple):
    page: Page
    orders: list[Order]
    listing: Listing


def export_rows(
    rows: Iterable[Row], listings: Mapping[str, Listing], settings: Settings, run: int
) -> Outcome:
    """`listings` has this task's share of the files of each very large folder."""
    folders: dict[str, ImageTags] = defaultdict(dict)
    roots = set()
    for root, folder, name, tags in rows:
        roots.add(root)
        images = folders[folder]
        # A manifest may name one file in two ways.
        images[name] = images[name] + tags if name in images else tags

    def check(folder: str) -> tuple[Outcome, list[_Work]]:
        return _check(folder, folders[folder], listings.get(folder), settings)

    outcome, works = Outcome(), []
    # Threads overlap the waits for a server. On a local disk they would only take turns.
    each: Callable = map if all(map(files.is_local, roots)) else files.concurrently
    for own, more in each(check, sorted(folders)):
        outcome += own
        works += more
    if works:
        outcome += _write(works, sorted(roots), settings, run)
    return outcome


@contextmanager
def listing_failure(folder: str, sidecars: int, outcome: Outcome) -> Iterator[None]:
    """Trouble with one folder or its journal does not stop the others."""
    try:
        yield
    except UnreachableError:
        raise
    except (OSError, DistldaError) as error:
        outcome.fail(f"the sidecars in {folder}: {cause_of(error)}", max(1, sidecars))


def _check(
    folder: str, images: ImageTags, listing: Listing | None, settings: Settings
) -> tuple[Outcome, list[_Work]]:
    failure, outcome = Outcome(), Outcome()
    with listing_failure(folder, sum(map(bool, images.values())), failure):
        if listing is None:
            listing = list_folder(folder)
            if not settings.dry_run:
                sweep(folder, hidden_names(listing), settings.lease_timeout)
        found = find_orders(folder, images, listing, settings, outcome)
        return outcome, [_Work(page, orders, listing) for page, orders in found.items()]
    return failure, []


def _write(works: list[_Work], roots: list[str], settings: Settings, run: int) -> Outcome:
    # Loaded only now, since an export with nothing to do needs no XML and no Pillow.
    from distlda.keywords.exporting.sidecar_writer import write_page

    def write(work: _Work) -> tuple[Outcome, bool | None]:
        failure = Outcome()
        with listing_failure(work.page.folder, len(work.orders), failure):
            if settings.to and files.is_local(settings.to) and not settings.dry_run:
                os.makedirs(work.page.folder, exist_ok=True)
            outcome, journal = write_page(*work, settings)
            # One page cannot tell that the whole folder has none.
            is_whole = work.page == Page(work.page.folder)
            return outcome, _has_texts(journal, settings.owner) or (False if is_whole else None)
        return failure, None

    record = f"{settings.records}/{new_record_name(run)}"
    place = Place(roots, {work.page.folder: None for work in works})
    if not settings.dry_run:
        # Recorded first, so that an export that is cut short can be undone.
        write_record(record, {settings.to or "": place})
    outcome = Outcome()
    # On this thread, Ctrl-C stops a large folder at once.
    written = map(write, works) if len(works) == 1 else files.concurrently(write, works)
    for work, (own, has_texts) in zip(works, written, strict=True):
        outcome += own
        place.folders[work.page.folder] = place.folders[work.page.folder] or has_texts
    if not settings.dry_run and settings.kind == "txt":
        write_record(record, {settings.to or "": place})
    return outcome


def _has_texts(journal: Journal, owner: str) -> bool:
    return any(
        entry.owner == owner and entry.added and name.lower().endswith(".txt")
        for name, entry in journal.sidecars.items()
    )
