"""Decisions: a person's verdicts on whether a tag is true of an image."""

import logging
from collections.abc import Iterable

import pyarrow as pa

from distlda.errors import DistldaError
from distlda.keywords.hierarchy import SEPARATOR, is_under, levels
from distlda.sources import manifest
from distlda.sources.corrected import own_result
from distlda.sources.delimited import NoImageColumnError, find_column, is_result
from distlda.sources.parquet_files import PARQUET_SUFFIXES
from distlda.sources.reading import Reading
from distlda.sources.tag_syntax import to_number
from distlda.sources.tags import split_cells
from distlda.storage import files
from distlda.storage.tables import unescape_cell

log = logging.getLogger(__name__)

COLUMNS = ("image", "tag", "verdict")
# By image, then by tag. A yes also holds for the tag's parents, and a no for all that is below it.
Decisions = dict[str, dict[str, bool]]


def read_decisions(url: str, encoding: str = "utf-8-sig") -> Decisions:
    """From a table with the columns image, tag and verdict. A blank verdict is no ruling.

    In a corrected result, each row is a yes, and each row that was deleted is a no.
    """
    if not files.is_file(url):
        raise DistldaError(f"There is no decisions file at {url}. Check the path.")
    columns = _read_columns(url, encoding)
    rows, blank = [], 0
    if "verdict" not in columns and is_result(list(columns)):
        rows = _first_given(url)
        columns["verdict"] = ["yes" * bool(tag.strip()) for tag in columns["tag"]]
    if lacking := [name for name in COLUMNS if name not in columns]:
        raise DistldaError(
            f"{url} has no column named {lacking[0]!r}. A decisions file is a CSV, JSON Lines, "
            "Parquet or Excel table with the columns image, tag and verdict."
        )
    images, tags, verdicts = (columns[name] for name in COLUMNS)
    cleaned = split_cells([[unescape_cell(tag)] for tag in tags])
    for image, tag, verdict in zip(images, cleaned, verdicts, strict=True):
        if not verdict.strip():
            blank += 1
        elif to_number(verdict) not in (0, 1):
            raise DistldaError(f"{url}: {image} has the verdict {verdict!r}. Write yes or no.")
        elif not (image and tag):
            raise DistldaError(f"{url} has a verdict with no image or no tag, for {image or tag}.")
        else:
            rows.append((unescape_cell(image), tag[0], to_number(verdict) == 1))
    if blank:
        log.warning("Rows of %s that have no verdict, and are not used: %d.", url, blank)
    return settle(rows)


def _read_columns(url: str, encoding: str) -> dict[str, list[str]]:
    suffix, wanted, columns = files.suffix_of(url), (*COLUMNS, "rank", "score"), {}
    if suffix in PARQUET_SUFFIXES:
        columns = manifest.read_columns(url, wanted)[1]
    elif suffix in manifest.SUFFIXES:
        try:
            table = manifest.read_table(url, Reading(encoding=encoding))
        except NoImageColumnError:
            table = pa.table({})
        places = {name: find_column(table.column_names, name, url) for name in wanted}
        columns = {name: table[at].to_pylist() for name, at in places.items() if at is not None}
    return {name: ["" if x is None else str(x) for x in cells] for name, cells in columns.items()}


def _first_given(url: str) -> list[tuple[str, str, bool]]:
    """A no for each row that distlda wrote to this result, for the rows still there to override."""
    result = own_result(url)
    parts = result.parts_of(result.require_published()) if result else []
    rows = (row for part in parts if not part.is_users_file for row in part.read().to_pylist())
    return [(row["image"], row["tag"], False) for row in rows]


def settle(rows: Iterable[tuple[str, str, bool]]) -> Decisions:
    """A later row overrides the earlier ones that it repeats or contradicts."""
    decisions: Decisions = {}
    for image, spelt, verdict in rows:
        tag, own = SEPARATOR.join(levels(spelt)), decisions.setdefault(image, {})
        for other, earlier in list(own.items()):
            is_below, is_above = is_under(other, tag), is_under(tag, other)
            is_contrary = earlier != verdict and (is_above if verdict else is_below)
            if is_contrary or (is_below and is_above):
                del own[other]
        own[tag] = verdict
    return decisions


def as_rows(decisions: Decisions) -> list[tuple[str, str, bool]]:
    return [(image, *verdict) for image, own in decisions.items() for verdict in own.items()]
