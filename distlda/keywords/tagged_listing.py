"""Listing a source with its tags, which for a folder of images must first be found."""

import logging
from collections import Counter
from dataclasses import replace

import pyarrow.compute as pc

from distlda.engine.engine import Engine
from distlda.keywords.folder_reader import FolderReader
from distlda.keywords.folder_tags import tag_folder
from distlda.sources import folders
from distlda.sources.parts import Listing, keep_parts
from distlda.sources.reading import Reading, TagUse
from distlda.sources.source import list_source

log = logging.getLogger(__name__)


def list_with_tags(engine: Engine, url: str, reading: Reading, use: TagUse, folder: str) -> Listing:
    """As `list_source`, and with the tags of a folder's images unless `use` is "unused".

    Logs what was passed over, and how the tags were read.
    """
    listing = list_source(engine, url, reading, use, folder)
    if listing.folder_files is not None:
        reader = FolderReader(engine, url, reading, listing.folder_files, folder)
        reads_tags = use != "unused" and reading.tags_from != "none"
        # Only reading them shows which .txt and .xml files are no sidecars.
        sidecars = {".xmp"} if reads_tags else folders.SIDECAR_SUFFIXES
        others = {kind: n for kind, n in listing.passed_over.items() if kind not in sidecars}
        listing = replace(listing, passed_over=Counter(others))
        if reads_tags:
            listing = tag_folder(reader, listing, use)
            keep_parts(f"{folder}/tagged", listing.parts)
    if listing.passed_over:
        kinds = ", ".join(f"{count:,} {kind}" for kind, count in listing.passed_over.most_common(5))
        log.info("Passed over: %s.", kinds)
    if use != "unused" and listing.tagged and log.isEnabledFor(logging.INFO):
        log.info("%s", _how_read(listing))
    return replace(listing, folder_files=None)


def _how_read(listing: Listing) -> str:
    table = next(part for part in listing.parts if part.tagged).read(["image", "tags"])
    table = table.filter(pc.greater(pc.list_value_length(table["tags"]), 0))
    examples = [
        f"{row['image']!r} has {', '.join(repr(tag[:40]) for tag in row['tags'][:4])}"
        + (f" and {len(row['tags']) - 4} more" if len(row["tags"]) > 4 else "")
        for row in table.take(sorted({0, len(table) // 2, len(table) - 1})).to_pylist()
    ]
    return (
        f"{listing.tagged:,} of {listing.rows:,} images have tags, from "
        f"{listing.tags_from or 'the manifest'}: {'; '.join(examples)}."
    )
