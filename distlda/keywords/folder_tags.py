"""Deciding where a folder's tags come from, and giving them to its images."""

import logging
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.errors import UnclearTagsError
from distlda.keywords import claims, folder_names, tagging, yolo
from distlda.keywords.folder_reader import FolderReader
from distlda.keywords.tagging import PROBLEMS_SHOWN, Rules, Tagged
from distlda.sources import folders
from distlda.sources.parts import Listing, ListingPart
from distlda.sources.reading import TagUse
from distlda.sources.scans import Scan, join_scans
from distlda.sources.slices import Slice, read_slice, touching
from distlda.sources.tag_texts import settle_separator, split_at
from distlda.storage import files

log = logging.getLogger(__name__)

# A few downloaded photos carry their photographers' keywords.
STRAY_KEYWORDS = 0.1
# Past this share of images whose tags cannot be read, a model would learn from a skewed rest.
MOST_UNREAD = 0.05
CORE_SECONDS_PER_CLAIM = 1e-5
_ORIGINS = {
    claims.METADATA: "the metadata file",
    claims.VOC: "Pascal VOC's XML",
    claims.YOLO: "YOLO's labels",
    claims.TXT: ".txt sidecars",
    claims.XMP: ".xmp sidecars",
    claims.EMBEDDED: "keywords inside the images",
}


def tag_folder(reader: FolderReader, listing: Listing, use: TagUse) -> Listing:
    """`listing` with tags. Raises UnclearTagsError where they could be read in two ways."""
    kind = reader.reading.tags_from
    if kind == "folders":
        return _tag_by_folders(reader, listing)
    metadata = reader.metadata() if kind in (None, "metadata") else join_scans([])
    sidecars = reader.sidecars() if kind != "metadata" else join_scans([])
    beside = join_scans([metadata, sidecars])
    texts = sidecars.slices[claims.TXT]
    separator = settle_separator(sidecars.marks, texts, reader.reading, "the .txt sidecars")
    rules = Rules(separator, reader.reading.min_confidence, _class_names(reader, sidecars))
    found = join_scans([beside, reader.embedded()] if _may_embed(reader, beside, use) else [beside])
    tagged = _apply(reader, listing.parts, found, rules)
    kinds = sum((one.kinds for one in tagged), Counter[str]())
    origins = [_origin(kind, rules) for kind in tagging.TAG_KINDS if kinds[kind]]
    listing = Listing(
        [one.part for one in tagged],
        listing.passed_over - beside.counts,
        " and ".join(origins),
        has_keywords=kinds[claims.XMP] + kinds[claims.EMBEDDED] > 0,
        exported=[row for one in tagged for row in one.exported],
    )
    _report_problems(found, tagged, listing, use)
    for problem in metadata.remarks:
        if kinds[claims.METADATA] or not listing.tagged:
            raise UnclearTagsError(f"{problem} Or say where else the tags are, with --tags-from.")
        log.warning("No tags are taken from a metadata file: %s", problem)
    return listing if kind else _consider_folders(reader, listing, beside)


def _origin(kind: str, rules: Rules) -> str:
    return _ORIGINS[kind] + (f" {split_at(rules.separator)}" if kind == claims.TXT else "")


def _may_embed(reader: FolderReader, beside: Scan, use: TagUse) -> bool:
    """Whether to look for keywords inside the images."""
    if reader.reading.tags_from:
        return reader.reading.tags_from == "keywords"
    # In a labelled data set, they are whatever the photographers happened to write.
    if any(beside.slices[kind] for kind in (claims.METADATA, claims.VOC, claims.YOLO)):
        return False
    if use == "needed" or files.is_local(reader.root) or any(beside.slices.values()):
        return True
    # On object storage, opening every image for nothing would double an ingest's requests.
    probed = reader.probe()
    return bool(probed.slices[claims.EMBEDDED] or probed.slices[claims.REFUSED])


def _class_names(reader: FolderReader, sidecars: Scan) -> dict[str, dict[int, str]]:
    if not sidecars.remarks:
        return {}
    lists = [file.url for file in reader.descriptions(folders.CLASS_LISTS)]
    return yolo.class_names(reader.root, sidecars.remarks, lists, reader.reading.encoding)


def _apply(
    reader: FolderReader, parts: Sequence[ListingPart], found: Scan, rules: Rules
) -> list[Tagged]:
    def near(part: ListingPart) -> dict[str, list[Slice]]:
        names = tagging.names_of(part)
        return {kind: touching(slices, names) for kind, slices in found.slices.items()}

    if not any(found.slices.values()):
        return [Tagged(part, Counter(), 0, []) for part in parts]
    rows = sum(one.rows for slices in found.slices.values() for one in slices)
    reader.engine.expect(rows * CORE_SECONDS_PER_CLAIM)
    to = f"{reader.work}/tagged"
    return _for_each(
        reader.engine,
        parts,
        lambda part: task(tagging.tag_part, part=part, slices=near(part), rules=rules, to=to),
    )


def _for_each(
    engine: Engine, parts: Sequence[ListingPart], make_task: Callable[[ListingPart], Any]
) -> list[Any]:
    results = dict(engine.stream(map(make_task, parts)))
    return [results[position] for position in range(len(parts))]


def _report_problems(found: Scan, tagged: list[Tagged], listing: Listing, use: TagUse) -> None:
    unread = sum(one.unread for one in tagged)
    problems = [problem for one in tagged for problem in one.problems][:PROBLEMS_SHOWN]
    is_skewed = unread > max(1, MOST_UNREAD * (unread + listing.tagged))
    if unread and use == "needed" and (is_skewed or not listing.tagged):
        raise UnclearTagsError(f"Images whose tags cannot be read: {unread:,}. {problems[0]}")
    if unread:
        log.warning("Images that count as untagged, since their tags cannot be read: %d.", unread)
    warnings = found.slices[claims.WARNING]
    shown = read_slice(warnings[0])["text"][:PROBLEMS_SHOWN].to_pylist() if warnings else []
    for problem in (*problems, *shown):
        log.warning("%s", problem)
    if (more := sum(one.rows for one in warnings) - len(shown)) > 0:
        log.warning("More files with such a problem: %d.", more)


def _consider_folders(reader: FolderReader, listing: Listing, beside: Scan) -> Listing:
    """Take the folders' names for tags, if nothing else can have been meant."""
    is_stray = not any(beside.slices.values()) and listing.tagged < STRAY_KEYWORDS * listing.rows
    if listing.tagged and not is_stray:
        return listing
    metadata = reader.descriptions(folders.METADATA)
    if not _has_folder_for_each_tag(reader.engine, listing):
        if metadata:
            log.warning(
                "%s gives no image a tag. If it should, name its columns with --image-column and "
                "--tags-column.",
                metadata[0].url,
            )
        return listing
    if listing.tagged:
        raise UnclearTagsError(
            f"Only {listing.tagged:,} of the {listing.rows:,} images in {reader.root} have "
            "keywords, and its folders may be tags. Add --tags-from keywords or "
            "--tags-from folders."
        )
    if metadata:
        raise UnclearTagsError(
            f"{metadata[0].url} gives no image a tag, and the folders may be tags. Name its column "
            "of tags with --tags-column, or add --tags-from folders or --tags-from none."
        )
    # Tags that could not be read are no reason to use other ones.
    return listing if beside.slices[claims.UNREAD] else _tag_by_folders(reader, listing)


def _has_folder_for_each_tag(engine: Engine, listing: Listing) -> bool:
    if any(name.count("/") != 1 for part in listing.parts for name in (part.first, part.last)):
        return False
    each = _for_each(engine, listing.parts, lambda part: task(tagging.folders_in, part=part))
    return None not in each and folder_names.are_tags(set().union(*each))


def _tag_by_folders(reader: FolderReader, listing: Listing) -> Listing:
    to = f"{reader.work}/tagged"
    parts = _for_each(
        reader.engine, listing.parts, lambda part: task(tagging.tag_by_folders, part=part, to=to)
    )
    return Listing(parts, listing.passed_over, "the folders' names")
