"""From a SOURCE to committed rows of features."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import pyarrow as pa

from distlda.engine.engine import Engine
from distlda.engine.stopwatch import Stopwatch
from distlda.errors import DistldaError, UsageError
from distlda.features import guards
from distlda.features.caching import recover_receipts
from distlda.features.encoding import BatchEncoder
from distlda.features.gathering import Features, Gathering, untagged_share
from distlda.features.images import Synced, present_images, sync_images
from distlda.features.integrity import whole_parts
from distlda.features.lookup import Lookup
from distlda.features.merging import merge_snapshots
from distlda.features.ruled import with_ruled_images
from distlda.features.tables import sync_table
from distlda.features.upgrade import upgrade
from distlda.features.wanted import Wanted
from distlda.keywords.tagged_listing import list_with_tags
from distlda.sources.names import unicode_forms
from distlda.sources.parts import Listing
from distlda.sources.reading import Reading
from distlda.sources.tables.table import TablePiece, find_table
from distlda.storage.folder import HEAD
from distlda.storage.snapshots import Part, Snapshot, is_tagged, write_exported
from distlda.storage.store import FeatureStore


def gather(
    engine: Engine,
    source: str,
    store: FeatureStore,
    wanted: Wanted,
    how: Gathering,
    lender: FeatureStore | None = None,
) -> Features:
    """`store` is the SOURCE itself, or else is claimed. Features that `lender` has are copied."""
    how = replace(how, reading=wanted.reading(how.reading))
    engine.check_visible(f"{store.url}/{HEAD}", store.url)
    if store.url == source:
        return _from_store(store, wanted, how)
    upgrade(engine, store)
    pieces = find_table(source, how.reading, how.use, wanted.wants_images)
    if pieces is not None:
        return _from_table(engine, source, pieces, store, wanted, how)
    return _from_images(engine, source, store, wanted, how, lender)


def _from_store(store: FeatureStore, wanted: Wanted, how: Gathering) -> Features:
    _refuse_patterns(how.reading, "a store")
    rows = store.contents()
    wanted.check(store)
    return replace(_all_stored(store, store.url, rows.parts, how), snapshots=store.snapshots)


def _from_table(
    engine: Engine,
    source: str,
    pieces: list[TablePiece],
    store: FeatureStore,
    wanted: Wanted,
    how: Gathering,
) -> Features:
    _refuse_patterns(how.reading, "a feature table")
    clock, previous = Stopwatch(), store.previous(source, how.role)
    with clock.stage("read"):
        earlier = whole_parts(engine, store.url, previous.parts if previous else ())
        broken = {part.origin for part in set(previous.parts if previous else ()) - set(earlier)}
        reusable = [part for part in earlier if part.origin not in broken]
        synced = sync_table(engine, store, source, pieces, reusable, wanted)
    if not synced.parts:
        raise DistldaError(f"{source} has no rows. Nothing was changed.")
    features = replace(_all_stored(store, source, synced.parts, how), computed=synced.computed)
    with clock.stage("commit"):
        features = _commit(engine, store, features, earlier, synced, how)
    return replace(features, seconds=clock.seconds)


def _all_stored(
    store: FeatureStore, source: str, parts: Sequence[Part], how: Gathering
) -> Features:
    """For a source whose rows all have their features."""
    rows = store.rows(parts)
    total, tagged = rows.count(), rows.count(tagged_only=True)
    _check_tagged(source, tagged, how)
    images = total if how.untagged is None else tagged
    share = untagged_share(how, store.descriptor.spec, total, tagged)
    return Features(source, rows, store.descriptor, images, total - tagged, 0, 0, share, store.id)


def _from_images(
    engine: Engine,
    source: str,
    store: FeatureStore,
    wanted: Wanted,
    how: Gathering,
    lender: FeatureStore | None,
) -> Features:
    if store.is_described:
        if store.descriptor.spec.is_table:
            raise store.other_descriptor("one for images")
        wanted.check(store)
    clock, folder = Stopwatch(), store.listing_folder(source, how.role)
    with clock.stage("list"):
        listing = list_with_tags(engine, source, how.reading, how.use, folder)
        listing = with_ruled_images(engine, source, listing, how.ruled, folder)
    total, tagged = (sum(getattr(part, n) for part in listing.parts) for n in ("rows", "tagged"))
    _check_tagged(source, tagged, how)
    if not store.is_described:
        with clock.stage("encoder"):
            store.describe(wanted.save(store.url))

    descriptor, previous = store.descriptor, store.previous(source, how.role)
    if how.check:
        how.check(engine, descriptor.spec, listing)
    share = untagged_share(how, descriptor.spec, total, tagged)
    with clock.stage("encode"):
        recover_receipts(engine, store)
        earlier = whole_parts(engine, store.url, previous.parts if previous else ())
        accepted = previous is None or previous.unaccepted is None
        deleted = (image for image, _, is_deleted in listing.exported if is_deleted)
        ruled = sorted({*deleted, *(form for name in how.ruled for form in unicode_forms(name))})
        lookup = Lookup(
            source, store.cache, descriptor.spec.layout, share, how.retry_failed, accepted, ruled
        )
        lends = (
            lender is not None and lender.is_described and lender.descriptor.spec == descriptor.spec
        )
        borrowed = lender.cache if lender and lends and lender.url != store.url else None
        encoder = BatchEncoder(descriptor, store.cache, borrowed, how.provider, how.decode_timeout)
        synced = sync_images(engine, store, listing.parts, earlier, lookup, encoder)
    images, failed = (sum(getattr(part, n) for part in synced.parts) for n in ("asked", "failed"))
    rows, counts = store.rows(synced.parts), (images, total - tagged, synced.computed, failed)
    with clock.stage("commit"):
        features = Features(source, rows, descriptor, *counts, share, store.id, listing)
        features = _commit(engine, store, features, earlier, synced, how)
    return replace(features, seconds=clock.seconds)


def _commit(
    engine: Engine,
    store: FeatureStore,
    features: Features,
    earlier: Sequence[Part],
    synced: Synced,
    how: Gathering,
) -> Features:
    """Make the new snapshot the source's own, unless a guard objects."""
    source = features.source
    if objection := _unusable(features) or _gone(engine, features, earlier, how):
        return replace(features, objection=objection, is_committed=False)
    previous = store.previous(source, how.role) or Snapshot(source, how.role, ())
    new_failed = max(0, synced.new_failed - previous.forgiven)
    new_good = synced.new - synced.new_failed + (previous.unaccepted or 0)
    most_new = guards.check_new_failures(new_failed, new_failed + new_good, how.max_failures)
    most_new = None if how.force else most_new
    snapshot = Snapshot(source, how.role, features.rows.parts, new_good if most_new else None)
    if listing := features.listing:
        exported = write_exported(store.url, listing.exported)
        snapshot = replace(snapshot, has_keywords=listing.has_keywords, exported=exported)

    # A command that reads tags has seen all that one that does not had seen.
    superseded = {how.role, "annotated"} if how.role == "tags" else {how.role}
    snapshots = [s for s in store.snapshots if s.source != source or s.role not in superseded]
    snapshots.append(snapshot)
    whole = whole_parts(engine, store.url, store.merged_parts) if len(snapshots) > 1 else []
    store.commit_snapshots(snapshots, merge_snapshots(engine, store.url, snapshots, whole))
    too_many = guards.check_failed_share(features.failed, features.images, how.max_failures)
    return replace(features, snapshots=[snapshot], objection=too_many or most_new)


def _unusable(features: Features) -> str | None:
    if features.failed < features.images or features.images == 0:
        return None
    first = next(features.failures()).slice(0, 1).to_pylist()[0]
    return (
        f"No image of {features.source} can be used, so nothing was changed. "
        f"The first, {first['image']}: {first['cause']}."
    )


def _gone(
    engine: Engine, features: Features, earlier: Sequence[Part], how: Gathering
) -> str | None:
    if how.force:
        return None
    store, names = features.rows.store, set(features.rows.names)
    # A run that leaves the untagged images unread cannot tell whether those have moved.
    tagged_only = how.untagged is not None
    changed, same = ([p for p in earlier if (p.name in names) == is_same] for is_same in (0, 1))
    before = guards.Before(
        [partial(_names_and_content, store, part, tagged_only) for part in changed],
        *(sum(p.tagged if tagged_only else p.rows for p in own) for own in (changed, same)),
    )
    return guards.check_gone(engine, features.source, before, present(features), how.reading)


def present(features: Features) -> list[guards.PartReader]:
    """Readers of all that a source now has: the images' names, and the content that is known."""
    store, listing = features.rows.store, features.listing or Listing([], Counter())
    stored = [partial(_names_and_content, store, part, False) for part in features.rows.parts]
    # A file that is there but unread, or unreadable, is not gone.
    pairs = zip(listing.parts, features.rows.parts, strict=False)
    return [*stored, *(partial(present_images, own) for own, part in pairs if own.rows > part.rows)]


def _names_and_content(store: str, part: Part, tagged_only: bool) -> pa.Table:
    if not tagged_only:
        return part.read(store, ["image", "content"])
    table = part.read(store, ["image", "content", "tags"])
    return table.filter(is_tagged(table)).drop_columns("tags")


def _refuse_patterns(reading: Reading, kind: str) -> None:
    if reading.include or reading.exclude:
        raise UsageError(f"--include and --exclude choose among images, and the SOURCE is {kind}.")


def _check_tagged(source: str, tagged: int, how: Gathering) -> None:
    if tagged == 0 and how.needs_tagged:
        raise DistldaError(
            f"No image in {source} has a tag. Give a manifest with the columns 'image' and "
            f"{how.reading.tags_column!r}, name its column of tags with --tags-column, or say "
            "where a folder's tags are with --tags-from. To train from tags' names alone, add "
            "--tags. For topics alone, use --method lda."
        )
