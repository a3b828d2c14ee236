"""Taking back all that one result has exported, wherever it has gone since."""

import functools
import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from distlda.keywords.exporting import guarded
from distlda.keywords.exporting.exported import (
    Place,
    Places,
    read_records,
    record_names,
    replace_records,
)
from distlda.keywords.exporting.folder_export import listing_failure
from distlda.keywords.exporting.journal_page import (
    Listing,
    Page,
    hidden_names,
    list_folder,
    pages_in,
    remove_if_no_pages,
    sweep,
)
from distlda.keywords.exporting.orders import Order, Settings
from distlda.keywords.exporting.outcome import Outcome
from distlda.keywords.exporting.placing import is_inside
from distlda.keywords.exporting.revision import is_marked_by
from distlda.keywords.exporting.sidecar_writer import write_page
from distlda.keywords.journal import JOURNAL, MAX_SIDECAR_BYTES, Journal, page_name, page_of
from distlda.sources.listing import batches
from distlda.sources.names import is_hidden
from distlda.storage import files

FOLDERS_IN_A_TASK = 64


@dataclass
class Visit:
    """What came of undoing one folder."""

    folder: str
    outcome: Outcome = field(default_factory=Outcome)
    is_there: bool = True  # and not empty, as the mount point of an absent disk is
    has_entries: bool = False
    places: list[str] = field(default_factory=list)  # where its journal says that it has been
    has_lost_sidecars: bool = False
    lost_texts: list[str] = field(default_factory=list)  # a problem for each such text sidecar
    strays: int = 0  # XMP sidecars that had the result's tags but no entry


# Runs a function on each of some items, here or on the workers.
Spread = Callable[[Callable[[list[str]], list[Visit]], Iterable[list[str]]], Iterable[list[Visit]]]


def undo(
    settings: Settings, early: dict[str, list[str]], source_root: str | None, spread: Spread
) -> Outcome:
    """`early` has the folders that versions up to 0.3 recorded for each --to."""
    places, is_whole = read_records(settings.records, record_names(settings.records))
    for to, folders in early.items():
        place = places.setdefault(to, Place())
        place.folders = dict.fromkeys(folders) | place.folders
        place.roots += filter(None, [to or source_root])
    chosen = [place for to, place in places.items() if settings.to in (None, to)]
    had_texts = {url: flag for place in chosen for url, flag in place.folders.items()}
    # If this run is killed, the next must not miss the journals that it has removed.
    _keep(settings, places, chosen, dict.fromkeys(had_texts, False))

    def visit(folders: Iterable[str], is_recorded: bool) -> list[Visit]:
        function = functools.partial(undo_folders, settings=settings, is_recorded=is_recorded)
        found = spread(function, batches(sorted(folders), FOLDERS_IN_A_TASK))
        return [one for some in found for one in some]

    visits, found = visit(had_texts, is_recorded=True), []
    if settings.root or not is_whole or any(_has_lost_something(one) for one in visits):
        roots = [root for place in chosen for root in place.roots] or [source_root or ""]
        roots = [settings.to] if settings.to else [*roots, settings.root or ""]
        found = visit(_folders_in(filter(None, roots)) - had_texts.keys(), is_recorded=False)
    present = {to for to in places if to and (not files.is_local(to) or os.path.isdir(to))}
    for one in visits:
        # A folder under --to is empty, or was never made, if none of its sidecars were written.
        is_bare = any(one.folder in places[to].folders for to in present)
        one.is_there |= is_bare and not had_texts[one.folder]
    outcome = Outcome()
    for one in (*visits, *found):
        outcome += one.outcome
        for problem in one.lost_texts:
            outcome.fail(problem)
    left = _list_what_is_left(visits, found, had_texts, outcome)
    chosen = chosen or [places.setdefault(settings.to or "", Place())]
    chosen[0].folders |= dict.fromkeys(left.keys() - had_texts.keys())
    _keep(settings, places, chosen, left)
    return outcome


def _keep(
    settings: Settings, places: Places, chosen: list[Place], folders: dict[str, bool]
) -> None:
    """Record that, of the `chosen` places, only these folders are still to be undone."""
    for place in chosen:
        place.folders = {url: folders[url] for url in place.folders if url in folders}
    if not settings.dry_run:
        replace_records(settings.records, places)


def _has_lost_something(visit: Visit) -> bool:
    return visit.has_lost_sidecars or not (visit.has_entries or visit.strays)


def _list_what_is_left(
    visits: list[Visit], found: list[Visit], had_texts: dict[str, bool | None], outcome: Outcome
) -> dict[str, bool]:
    """The folders that may still hold the result's tags, and whether in text sidecars."""
    everything = (*visits, *found)
    moved = {place for visit in everything for place in visit.places}
    # Without a journal, or with an early one, a folder does not say where it came from.
    unnamed = sum(not v.places and (v.has_entries or v.strays > 0) for v in found)
    left = {v.folder: bool(had_texts.get(v.folder)) for v in everything if v.outcome.problems}
    missing = [v for v in visits if v.folder not in left and v.folder not in moved]
    gone = [v.folder for v in missing if not v.is_there]
    for visit in missing:
        url, has_texts = visit.folder, bool(had_texts[visit.folder])
        if not visit.is_there and (has_texts or len(gone) > unnamed):
            outcome.fail(
                f"{url}: the folder is gone or empty. If it has moved, undo again with --root and "
                "a folder that holds it. If it was deleted, nothing is left to undo."
            )
        elif has_texts and not visit.has_entries:
            outcome.fail(
                f"the .txt sidecars in {url}: without its journal, {JOURNAL}, distlda's tags "
                "cannot be told from a person's. Restore the journal, and undo again."
            )
        else:
            continue
        left[url] = has_texts
    return left


def _folders_in(roots: Iterable[str]) -> set[str]:
    """Those under `roots` that have a journal or an XMP file, except links, bins and snapshots."""
    found = set()
    roots = sorted(set(roots))
    for root in roots:
        if any(other != root and is_inside(root, other) for other in roots):
            continue
        fs, path = files.locate(root)
        for folder, inner, names in os.walk(root) if files.is_local(root) else fs.walk(path):
            inner[:] = [name for name in inner if not is_hidden(f"{name}/")]
            if any(name == JOURNAL or files.suffix_of(name) == ".xmp" for name in names):
                found.add(root + folder[len(path) :])
    return found


def undo_folders(folders: Sequence[str], settings: Settings, is_recorded: bool) -> list[Visit]:
    def visit(folder: str) -> Visit:
        one = Visit(folder)
        # Trouble with a folder that the result may never have been exported to is not a failure.
        with listing_failure(folder, 1, trouble := Outcome()):
            _undo_folder(one, settings, is_recorded)
        if is_recorded or one.has_entries or one.strays:
            one.outcome += trouble
        return one

    return files.concurrently(visit, folders)


def _undo_folder(visit: Visit, settings: Settings, is_recorded: bool) -> None:
    folder, listing = visit.folder, list_folder(visit.folder)
    visit.is_there = bool(listing)
    is_paged = Page(folder).read().paged
    sidecars: dict[Page, list[str]] = {page: [] for page in pages_in(folder, listing) if is_paged}
    for name in listing:
        if files.suffix_of(name) == ".xmp":
            page = Page(folder, page_name(page_of(name)) if is_paged else JOURNAL)
            sidecars.setdefault(page, []).append(name)
    for page, names in (sidecars if is_paged else {Page(folder): []} | sidecars).items():
        journal = page.read()
        own = _own_sidecars(journal, settings.owner)
        # Early versions did not name the result in a sidecar, so only its folder can tell.
        owners = [settings.owner, ""] if is_recorded else [settings.owner]
        unknown = [name for name in names if name not in journal.sidecars]
        strays = _marked(folder, unknown, owners)
        visit.strays += len(strays)
        if own:
            visit.has_entries = True
            visit.places = list(dict.fromkeys(visit.places + journal.places))
            _note_lost(visit, journal, own, listing)
        if own or strays:
            orders = [Order(name) for name in sorted(own + strays)]
            visit.outcome += write_page(page, orders, listing, settings)[0]
    if not settings.dry_run and (is_recorded or visit.has_entries):
        sweep(folder, hidden_names(listing), settings.lease_timeout)
        if is_paged:
            remove_if_no_pages(folder, settings.lease_timeout)


def _own_sidecars(journal: Journal, owner: str) -> list[str]:
    """A journal may have come with a download, so its names are checked."""
    return [
        name
        for name, entry in journal.sidecars.items()
        if entry.owner == owner and "/" not in name and files.suffix_of(name) in (".xmp", ".txt")
    ]


def _marked(folder: str, names: list[str], owners: list[str]) -> list[str]:
    def is_marked(name: str) -> bool:
        with suppress(ValueError, OSError):
            data = guarded.read(f"{folder}/{name}", MAX_SIDECAR_BYTES).data
            return is_marked_by(data or b"", owners)
        return False

    return [n for n, yes in zip(names, files.concurrently(is_marked, names), strict=True) if yes]


def _note_lost(visit: Visit, journal: Journal, own: list[str], listing: Listing) -> None:
    """A sidecar that is gone with its image may have been moved, with the tags still in it."""
    for name in own:
        entry = journal.sidecars[name]
        if name in listing or not entry.added or entry.unsure or entry.image in listing:
            continue
        visit.has_lost_sidecars = True
        if files.suffix_of(name) == ".txt":
            visit.lost_texts.append(
                f"{visit.folder}/{name}: it is gone. If it was moved or renamed, it still has "
                f"these tags: {', '.join(entry.added)}."
            )
