"""Changing the sidecars of one journal page, so that a kill at any point can be undone.

The journal is written first, with both what was and what will be. Then each sidecar is replaced,
unless it has changed since it was read. Last, the journal is told what came of it.
"""

import time
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import replace
from typing import NamedTuple

from distlda.errors import DistldaError, UnreachableError
from distlda.keywords import xmp
from distlda.keywords.embedded import new_sidecar
from distlda.keywords.exporting import guarded
from distlda.keywords.exporting.journal_page import Listing, Page
from distlda.keywords.exporting.orders import Order, Settings, cause_of
from distlda.keywords.exporting.outcome import Outcome
from distlda.keywords.exporting.revision import revise_text, revise_xmp
from distlda.keywords.journal import MAX_SIDECAR_BYTES, Entry, Journal, digest, pack
from distlda.keywords.packet import Packet
from distlda.sources.listing import batches
from distlda.storage import files

SIDECARS_AT_ONCE = 8192  # Their contents are in memory together.
ATTEMPTS, PAUSE_SECONDS = 5, 0.02
_KEPT_PLACES = 8


class _Plan(NamedTuple):
    order: Order
    current: guarded.Version
    content: bytes | None
    entry: Entry | None  # what the journal will say

    @property
    def action(self) -> str:
        if self.content == self.current.data:
            return "unchanged"
        if self.current.data is None:
            return "created"
        return "removed" if self.content is None else "updated"


def write_page(
    page: Page, orders: Sequence[Order], listing: Listing, settings: Settings
) -> tuple[Outcome, Journal]:
    """Carry out `orders`, and give the journal as it then is. A sidecar that fails is listed."""
    dry_run = settings.dry_run
    with nullcontext(page.read()) if dry_run else page.claim(settings.lease_timeout) as journal:
        writer = _Writer(page, journal, listing, settings)
        for batch in batches(orders, SIDECARS_AT_ONCE):
            writer.carry_out(batch)
        if not dry_run:
            writer.save({})
    return writer.outcome, journal


class _Writer:
    def __init__(self, page: Page, journal: Journal, listing: Listing, settings: Settings) -> None:
        self._page, self._journal, self._listing, self._settings = page, journal, listing, settings
        self._saved = replace(journal, sidecars=dict(journal.sidecars))
        if not settings.undo:
            earlier = [place for place in journal.places if place != page.folder]
            journal.places = [*earlier, page.folder][-_KEPT_PLACES:]
        self.outcome = Outcome()

    def carry_out(self, orders: list[Order]) -> None:
        for attempt in range(ATTEMPTS):
            time.sleep(attempt * PAUSE_SECONDS)
            if not (orders := self._attempt(orders, is_first=attempt == 0)):
                return
        for order in orders:
            self._skip(order, "another program is writing it")

    def save(self, intended: dict[str, Entry]) -> None:
        journal = replace(self._journal, sidecars=self._journal.sidecars | intended)
        if journal != self._saved:
            self._page.write(journal)
            self._saved = journal

    def _attempt(self, orders: list[Order], is_first: bool) -> list[Order]:
        """Gives back the orders whose sidecars somebody changed meanwhile."""
        to_write = []
        planned = files.concurrently(lambda order: self._try_plan(order, is_first), orders)
        for order, plan in zip(orders, planned, strict=True):
            if isinstance(plan, str):
                self._skip(order, plan)
            elif plan.action == "unchanged" or self._settings.dry_run:
                self._record(plan, plan.current.stamp)
            else:
                to_write.append(plan)
        if not to_write:
            return []
        entries = self._journal.sidecars
        intents = {
            p.order.sidecar: _either(entries.get(p.order.sidecar), p.entry) for p in to_write
        }
        self.save({name: entry for name, entry in intents.items() if entry})
        changed = []
        for plan, stamp in zip(to_write, files.concurrently(self._write, to_write), strict=True):
            if isinstance(stamp, str):
                self._record(plan, stamp)
            elif isinstance(stamp, guarded.ChangedError):
                changed.append(plan.order)
            else:
                self._skip(plan.order, cause_of(stamp))
        return changed

    def _url(self, name: str) -> str:
        return f"{self._page.folder}/{name}"

    def _skip(self, order: Order, cause: str) -> None:
        self.outcome.fail(f"{self._url(order.sidecar)}, which is left as it is: {cause}")

    def _record(self, plan: _Plan, stamp: str) -> None:
        name = plan.order.sidecar
        if plan.entry:
            self._journal.sidecars[name] = replace(plan.entry, stamp=stamp)
        else:
            self._journal.sidecars.pop(name, None)
        self.outcome.counts[plan.action] += 1
        if self._settings.dry_run and plan.action != "unchanged":
            tags = list(plan.entry.added if plan.entry else ())
            self.outcome.changes.append(
                {"sidecar": self._url(name), "action": plan.action, "tags": tags}
            )

    def _try_plan(self, order: Order, is_first: bool) -> _Plan | str:
        try:
            return self._plan(order, is_first)
        except UnreachableError:
            raise
        except (ValueError, OSError, DistldaError) as error:
            return cause_of(error)

    def _plan(self, order: Order, trust_listing: bool) -> _Plan:
        name, url, settings = order.sidecar, self._url(order.sidecar), self._settings
        entry = self._journal.sidecars.get(name)
        if trust_listing and not entry and name not in self._listing and not files.is_local(url):
            current = guarded.Version(None)
        else:
            stamp = self._listing.get(name, "") if trust_listing else ""
            current = guarded.read(url, MAX_SIDECAR_BYTES, stamp)
        if not order.tags and entry and entry.owner != settings.owner:
            # Another result has exported to it since the order was made.
            return _Plan(order, current._replace(stamp=entry.stamp), current.data, entry)
        if files.suffix_of(name) == ".xmp":
            new = revise_xmp(
                current.data,
                entry,
                order.tags,
                settings.owner,
                settings.undo,
                lambda: self._inherited(order),
            )
        else:
            new = revise_text(current.data, entry, order.tags, settings.undo)
        if current.data is not None and new.content != current.data:
            guarded.check_writable(url)
        if new.content is None or not (order.tags or new.rejected):
            return _Plan(order, current, new.content, _rejections_only(order, new.rejected, entry))
        # An entry that lists no tag still saves the next export from reading the file.
        original = pack(new.original) if new.content != new.original else None
        written = (digest(new.content),) if new.content != new.original else ()
        entry = Entry(settings.owner, tuple(new.added), original, written, order.image)
        entry = replace(entry, rejected=tuple(new.rejected), asked=order.asked)
        return _Plan(order, current, new.content, entry)

    def _inherited(self, order: Order) -> Packet:
        """What programs show for the image while it lacks this sidecar."""
        packet = new_sidecar(self._url(order.image)) if self._settings.to is None else Packet()
        data = guarded.read(self._url(order.other), MAX_SIDECAR_BYTES).data if order.other else None
        if data is None:
            return packet
        try:
            other = Packet(data)
        except ValueError as error:
            raise ValueError(f"it would hide {order.other}, and {error}") from None
        if xmp.extension_of(other) not in ("", files.suffix_of(order.image)[1:]):
            return packet
        xmp.take_back(other)
        if xmp.states_keywords(other):
            for field in xmp.FIELDS:
                packet.remove(field)
                packet.append(field, other.values(field))
        return packet

    def _write(self, plan: _Plan) -> str | Exception:
        """The new file's stamp, or why it was not written."""
        url, is_beside = self._url(plan.order.sidecar), self._settings.to is None
        # A new sidecar has the image's metadata, which may say where it was taken.
        like = self._url(plan.order.image) if is_beside and plan.order.image else ""
        try:
            return guarded.replace(url, plan.current, plan.content, self._page.free_name(), like)
        except UnreachableError:
            raise
        except (guarded.ChangedError, ValueError, OSError, DistldaError) as error:
            return error


def _rejections_only(order: Order, rejected: list[str], old: Entry | None) -> Entry | None:
    """What a person deleted is remembered even when there is no sidecar."""
    if not old or not rejected:
        return None
    return Entry(old.owner, (), None, (), order.image, tuple(rejected))


def _either(old: Entry | None, new: Entry | None) -> Entry | None:
    """An entry that is true whether or not the sidecar has been replaced."""
    if new is None or not new.written:
        return old and replace(old, unsure=old.added, stamp="")
    if old is None:
        return replace(new, unsure=new.added)
    added = tuple(dict.fromkeys(old.added + new.added))
    sure = set(old.added) & set(new.added) - set(old.unsure)
    return replace(
        new,
        added=added,
        unsure=tuple(tag for tag in added if tag not in sure),
        written=new.written + (old.written if old.original == new.original else ()),
    )
