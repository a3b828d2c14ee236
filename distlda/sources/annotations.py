"""Detection data sets, whose objects' classes are the tags: COCO JSON and Pascal VOC XML."""

import json
import posixpath
import re
from typing import Any
from xml.etree import ElementTree

import pyarrow as pa

from distlda.errors import DistldaError
from distlda.sources.delimited import has_column
from distlda.sources.listing import MISSING
from distlda.sources.manifest import described, to_manifest
from distlda.sources.reading import Reading, TagUse
from distlda.sources.records import records_to_table
from distlda.sources.tags import TAG_LISTS, split_cells
from distlda.sources.text import decode_text
from distlda.sources.walk import find_file
from distlda.storage import files


def read_json_source(url: str, reading: Reading, use: TagUse = "needed") -> tuple[str, pa.Table]:
    """The folder of the images, and the manifest that COCO or an array of records comes to."""
    try:
        # Outlines are most of COCO's file, and dropping them as they come bounds the memory.
        text = decode_text(files.read(url), reading.encoding, url)
        content = json.loads(text, object_hook=_without_outline)
        if not isinstance(content, list):
            paths, tags = _from_coco(content, url, reading)
            table = pa.table([pa.array(paths, pa.string()), tags], ["image", "tags"])
            return _image_folder(url, paths), described(table, "the annotations' categories")
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError) as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else error
        raise DistldaError(
            f"{url} is not COCO JSON with images, annotations and categories ({cause}), nor an "
            "array of records. A manifest with one object on each line ends in .jsonl."
        ) from None
    records = records_to_table(content, url)
    if not has_column(records.column_names, reading.image_column):
        raise DistldaError(
            f"{url} is not COCO JSON, and its records have no field {reading.image_column!r}. "
            "Name their own fields with --image-column and --tags-column."
        )
    return files.parent(url), to_manifest(records, url, reading, use)


def _from_coco(coco: Any, url: str, reading: Reading) -> tuple[list[str], pa.Array]:
    names = _by_id(coco.get("categories", ()), "name", "category", url)
    paths = _by_id(coco["images"], "file_name", "image", url)
    tags: dict[str, list[str]] = {image: [] for image in paths}
    for note in coco.get("annotations", ()):
        for thing in note.get("segments_info", [note]):
            # A detector's file has a score for each object. Without the option, all count.
            if reading.min_confidence is None or thing.get("score", 1) >= reading.min_confidence:
                # A subset often keeps the annotations of images that it leaves out.
                tags.get(str(note["image_id"]), []).append(names[str(thing["category_id"])])
    return list(paths.values()), pa.array(split_cells(list(tags.values())), TAG_LISTS)


def _by_id(records: Any, field: str, kind: str, url: str) -> dict[str, str]:
    found: dict[str, str] = {}
    for record in records:
        if record[field] is None:
            raise KeyError(field)
        number, name = str(record["id"]), str(record[field])
        if found.setdefault(number, name) != name:
            raise DistldaError(
                f"{url} gives the {kind} id {number} to both {found[number]!r} and {name!r}, so "
                f"their annotations cannot be told apart. Give each {kind} an id of its own."
            )
    return found


def _without_outline(record: dict[str, Any]) -> dict[str, Any]:
    record.pop("segmentation", None)
    return record


def _image_folder(url: str, paths: list[str]) -> str:
    """COCO's own files lie in annotations/, beside a folder such as train2017/."""
    split = re.split("[_-]", posixpath.splitext(files.base_name(url))[0])[-1]
    inside = (split, f"images/{split}", ".", "images", "data")
    folders = [
        files.resolve(files.parent(url), f"{up}/{name}") for up in (".", "..") for name in inside
    ]
    for folder in folders:
        if has_any_file(folder, paths):
            return folder
    return files.parent(url)


def has_any_file(folder: str, paths: list[str]) -> bool:
    """Whether one of the first few paths in a user's file leads to a file from this folder."""
    return any(find_file(files.resolve(folder, path)).version != MISSING for path in paths[:8])


def read_voc(data: bytes) -> dict[str, Any]:
    """The image's file name and its objects' names. Other XML gives nothing."""
    if b"<annotation" not in data[:4096]:
        return {}
    root = ElementTree.fromstring(data.lstrip())
    # An object's parts, such as a person's head, have names too.
    names = [name.text for name in root.findall("object/name")]
    return {"image": (root.findtext("filename") or "").strip(), "tags": split_cells([names])[0]}
