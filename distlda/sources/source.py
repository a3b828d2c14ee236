"""Listing a SOURCE of images: choosing its pieces, scanning them, and merging the scans."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import astuple
from functools import partial
from typing import Literal, NamedTuple

from distlda.engine.engine import Engine
from distlda.errors import DistldaError, UnclearTagsError
from distlda.sources import folders, image_cells, inventory, kinds, manifest, named_files
from distlda.sources.delimited import find_column
from distlda.sources.folders import name_in
from distlda.sources.img2dataset import img2dataset_pieces, is_img2dataset
from distlda.sources.listing import IMAGE_SUFFIXES, RAW_SUFFIXES
from distlda.sources.merging import Merging, merge
from distlda.sources.parquet_files import PARQUET_SUFFIXES
from distlda.sources.parts import FolderFiles, Listing, ListingPart
from distlda.sources.pieces import IMAGES, Found, Piece
from distlda.sources.reading import Reading, TagUse
from distlda.sources.scans import PLACE, Scan, fingerprint, read_record, scan
from distlda.sources.shards import shard_pieces
from distlda.sources.slices import read_slice, split_into_ranges
from distlda.sources.tag_texts import settle_separator, split_at, split_texts
from distlda.sources.walk import File, find_file
from distlda.storage import files
from distlda.storage.files import suffix_of

log = logging.getLogger(__name__)

_IMG2DATASET_TABLE = re.compile(r"\d+\.parquet")


class _Plan(NamedTuple):
    """What a source's pieces give, by `kind`.

    - "objects": whole rows, in no order that is worth keeping.
    - "paths": names and tags. The files must be looked up.
    - "cells": whole rows, of images inside Parquet files.
    - "shards": likewise, but tags that are text have yet to be split.
    """

    kind: Literal["objects", "paths", "cells", "shards"]
    pieces: list[Piece]
    tags_from: str = ""  # if the pieces do not say so in a remark


_SORTED_BY = {"objects": "image", "paths": "url", "cells": PLACE, "shards": PLACE}


def list_source(engine: Engine, url: str, reading: Reading, use: TagUse, folder: str) -> Listing:
    """List the images of the SOURCE at `url`. A folder's images come without their tags.

    `folder` belongs to this source alone. It holds the parts, and what saves work the next time.
    """
    if files.is_folder(url):
        listing = _list_folder(engine, url, reading, use, folder)
    else:
        listing = _list_pieces(engine, _plan_file(url, reading, use), reading, use, folder)
    if not listing.parts:
        common = ", ".join(
            f"{count:,} {kind}" for kind, count in listing.passed_over.most_common(3)
        )
        others = f" (passed over: {common})" if common else ""
        raise DistldaError(
            f"No images found in {url}{others}. Nothing was changed. Check the path."
        )
    return listing


def _list_pieces(
    engine: Engine, plan: _Plan, reading: Reading, use: TagUse, folder: str
) -> Listing:
    """Where no piece has changed, this is the last run's listing."""
    versions = [(piece.url, piece.version) for piece in plan.pieces]
    if not all(version for _, version in versions):
        return _scan_and_merge(engine, plan, reading, use, folder)
    # A command's options derive from Reading, and the others do not change a listing.
    options = reading.model_dump(include=set(Reading.model_fields))
    name = fingerprint(folder, versions, options, use == "unused")
    last = read_record(f"{folder}/listing.json") or {}
    if last.get("name") == name:
        parts = [ListingPart(*part) for part in last["parts"]]
        stored = files.entries(f"{folder}/parts")
        if all(files.base_name(part.url) in stored for part in parts):
            return Listing(parts, Counter(last["passed_over"]), last["tags_from"])
    listing = _scan_and_merge(engine, plan, reading, use, folder)
    record = {"name": name, "passed_over": listing.passed_over, "tags_from": listing.tags_from}
    files.write_json(f"{folder}/listing.json", record | {"parts": [*map(astuple, listing.parts)]})
    return listing


def _scan_and_merge(
    engine: Engine, plan: _Plan, reading: Reading, use: TagUse, folder: str
) -> Listing:
    found = scan(engine, plan.pieces, f"{folder}/scans", _SORTED_BY[plan.kind])
    how = Merging(reading, keep_order=plan.kind != "objects")
    tags_from = plan.tags_from or "; ".join(found.remarks)
    if plan.kind == "paths":
        how = how._replace(look_up=named_files.look_up)
    if plan.kind == "shards" and (separator := _separator_of_shards(found, reading, use)):
        split = partial(split_texts, separator=separator, min_confidence=reading.min_confidence)
        how = how._replace(split=split)
        tags_from += f", {split_at(separator)}" if found.marks or reading.tag_separator else ""
    parts, excluded = merge(engine, found.slices[IMAGES], how, f"{folder}/parts")
    if plan.kind == "paths":
        files.remove_tree(f"{folder}/scans")  # A manifest is read anew on every run.
    return Listing(parts, found.counts + excluded, tags_from)


def _separator_of_shards(found: Scan, reading: Reading, use: TagUse) -> str | None:
    """None if it is in doubt and the tags are of no use."""
    try:
        if found.problems and use != "unused":
            raise UnclearTagsError(found.problems[0])
        return settle_separator(found.marks, found.slices[IMAGES], reading, "the shards")
    except UnclearTagsError:
        if use == "unused":
            return None
        raise


def _plan_file(url: str, reading: Reading, use: TagUse) -> _Plan:
    suffix, root = suffix_of(url), files.parent(url)
    if suffix in IMAGE_SUFFIXES | RAW_SUFFIXES:
        return _Plan("objects", [Piece(url, partial(_read_image, url), 0)])
    if suffix == ".tar":
        return _plan_tars(root, kinds.matching(url), reading)
    if suffix in PARQUET_SUFFIXES:
        return _plan_tables(root, root, kinds.matching(url), reading, use)
    if suffix not in (*manifest.SUFFIXES, ".json"):
        raise DistldaError(
            f"{url} is not a source that distlda reads. Give a folder of images, a manifest, "
            "COCO JSON, uncompressed .tar shards, an S3 Inventory, a feature table or a store."
        )
    if suffix == ".json" and inventory.is_inventory(url):
        return _Plan("objects", inventory.inventory_pieces(url))
    return _Plan("paths", [named_files.manifest_piece(find_file(url), reading, use)])


def _read_image(url: str) -> list[Found]:
    return [Found({IMAGES: folders.file_table(files.parent(url), [find_file(url)])})]


def _plan_tars(root: str, tars: Sequence[File], reading: Reading) -> _Plan:
    return _Plan(
        "shards", shard_pieces(root, tars, reading), "the samples' .json, .tags, .txt or .cls"
    )


def _plan_tables(
    root: str, paths_start_at: str, tables: Sequence[File], reading: Reading, use: TagUse
) -> _Plan:
    schema, _ = manifest.read_columns(tables[0].url, [])
    image_at = find_column(schema.names, reading.image_column, tables[0].url)
    if is_img2dataset(schema) and (image_at is None or len(tables) > 1):
        tags_from = f"the column {reading.tags_column!r}"
        return _Plan("shards", img2dataset_pieces(root, tables, reading), tags_from)
    if image_at is not None and image_cells.holds_images(tables[0].url, schema[image_at]):
        cells = image_cells.cell_pieces(root, tables, schema.names[image_at], reading, use)
        return _Plan("cells", cells)
    urls = [table.url for table in tables]
    pieces = named_files.parquet_pieces(urls, paths_start_at, reading, use)
    return _Plan("paths", list(pieces))


def _list_folder(engine: Engine, root: str, reading: Reading, use: TagUse, folder: str) -> Listing:
    found = _scan_folder(engine, root, reading, folder)
    if found.remarks:
        more = f" and {len(found.remarks) - 3:,} more" if len(found.remarks) > 3 else ""
        log.info(
            "Left out as bins, snapshots or previews: %s%s.", ", ".join(found.remarks[:3]), more
        )
    if plan := _plan_folder(root, found, reading, use):
        return _list_pieces(engine, plan, reading, use, folder)
    images = found.slices[IMAGES]
    parts, excluded = merge(engine, images, Merging(reading, keep_order=False), f"{folder}/parts")
    others = found.slices[folders.SIDECARS], found.slices[folders.DESCRIPTIONS]
    beside = FolderFiles(images, *others, has_texts=".txt" in found.counts)
    return Listing(parts, found.counts + excluded, folder_files=beside)


def _scan_folder(engine: Engine, root: str, reading: Reading, folder: str) -> Scan:
    count, fences = read_record(f"{folder}/extent.json") or (0, [])
    found = scan(engine, folders.folder_pieces(root, reading, count, fences), f"{folder}/walk")
    count = sum(one.rows for slices in found.slices.values() for one in slices)
    fences = [names.high for names in split_into_ranges(found.slices[IMAGES])[:-1]]
    files.write_json(f"{folder}/extent.json", [count, fences])
    return found


def _plan_folder(root: str, found: Scan, reading: Reading, use: TagUse) -> _Plan | None:
    """None for a plain folder of images."""
    slices = found.slices[folders.TABLES]
    tables = sorted(file for one in slices for file in folders.to_files(read_slice(one)))
    numbered = [file for file in tables if _IMG2DATASET_TABLE.fullmatch(name_in(root, file.url))]
    if numbered and is_img2dataset(manifest.read_columns(numbered[0].url, [])[0]):
        return _plan_tables(root, root, numbered, reading, use)
    if found.slices[IMAGES]:
        return None
    if tars := [file for file in tables if suffix_of(file.url) == ".tar"]:
        return _plan_tars(root, tars, reading)
    if report := kinds.latest_report(root, tables):
        return _plan_file(report, reading, use)
    if parts := kinds.manifest_parts(root, tables):
        return _plan_tables(root, files.parent(root), parts, reading, use)
    return None
