"""Writing one part of a result, with what changed in it. These functions run on the workers."""

import base64
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from distlda.errors import DamageError
from distlda.keywords.decisions import Decisions
from distlda.models.drift import Sighting
from distlda.models.loading import LoadedModel
from distlda.models.rule import Rule
from distlda.models.verdicts import choose_with_verdicts, with_verdicts_in_keys
from distlda.storage import files
from distlda.storage.blocks import spans
from distlda.storage.result import PartRecord
from distlda.storage.result_files import SCHEMA
from distlda.storage.result_parts import CHANGES, IMAGES, ResultPart, part_name
from distlda.storage.snapshots import Partition
from distlda.storage.tables import (
    checksum_of,
    read_checked,
    read_parquet,
    to_parquet,
    write_by_checksum,
    write_parquet,
)


class Unit(NamedTuple):
    """The images of one part of the result."""

    partition: Partition
    source: str
    origin: str
    decisions: Decisions  # on the images of the partition's part
    kept: str | None = None  # the file with their kept columns

    @property
    def has_failures(self) -> bool:
        """A snapshot part's failed images go with the first of its partitions."""
        return self.partition.start == 0 and self.partition.part.failed > 0

    def names(self) -> pa.Table:
        tables = [self.partition.read_rows(["image"])]
        if self.has_failures:
            tables.append(self.partition.part.read_failures(self.partition.store).select(["image"]))
        return pa.concat_tables(tables)


class Tagged(NamedTuple):
    record: PartRecord
    scored: int
    added: int
    removed: int
    # For each earlier part that it was given, a packed bit for each image that it took over.
    taken: list[bytes]
    sighting: Sighting = Sighting()


@dataclass(frozen=True)
class PartWriter:
    result: str
    run_folder: str
    changes_folder: str
    progress_folder: str
    about: str  # for each part's metadata
    rule: Rule
    rows_at_once: int
    keeps_scores: bool  # whether the earlier run had the same model and rule
    keeps_failed: bool  # whether it had the same source, so that a name means the same image

    def tag(
        self, model: LoadedModel, number: int, unit: Unit, earlier: Sequence[ResultPart]
    ) -> Tagged:
        """`earlier` are the parts of the run before that may list the same images."""
        table = unit.partition.read_rows().combine_chunks()
        listed = [part.read_images() for part in earlier]
        old = pa.concat_tables([IMAGES.empty_table(), *listed]).combine_chunks()
        images = with_verdicts_in_keys(table.select(["image", "key", "content"]), unit.decisions)
        if unit.has_failures and self.keeps_failed:
            failed = unit.names()[len(table) :]
            failed = failed.filter(pc.is_in(failed["image"], old["image"].combine_chunks()))
            images = pa.concat_tables([images, failed], promote_options="default")
        match = pc.index_in(images["image"], old["image"].combine_chunks())
        was = match.fill_null(-1).to_numpy()
        is_same = pc.equal(images["key"], old["key"].take(match)).fill_null(False).to_numpy()
        is_kept = (is_same & self.keeps_scores) | (np.arange(len(images)) >= len(table))

        taken = np.split(np.isin(np.arange(len(old)), was), np.cumsum(list(map(len, listed))))[:-1]
        before = _earlier_rows(earlier, listed, taken, was)
        is_kept_row = is_kept[before["owner"].to_numpy()]
        scored, sighting = self._score(model, unit, table, np.flatnonzero(~is_kept))
        rows = pa.concat_tables([before.filter(is_kept_row), scored])
        rows = rows.take(np.argsort(rows["owner"].to_numpy(), kind="stable"))
        added, removed = _differences(scored, before.filter(~is_kept_row))
        self._write_changes(f"changes-{number:06d}", added, removed)

        given = np.bincount(rows["owner"].to_numpy(), minlength=len(images))
        images = images.append_column("given", [given]).cast(IMAGES)
        rows = _with_kept(rows.select(SCHEMA.names), unit.kept)
        data = to_parquet(rows.replace_schema_metadata({"distlda": self.about}))
        part, name = unit.partition.part, write_by_checksum(f"{self.result}/images", images)
        record = PartRecord(
            checksum_of(data), name, len(images), part.first, part.last, unit.origin, unit.source
        )
        record = replace(record, given=len(rows), without_tags=int((given == 0).sum()))
        bits = [np.packbits(own).tobytes() for own in taken]
        tagged = Tagged(record, int((~is_kept).sum()), len(added), len(removed), bits, sighting)
        saved = [asdict(record), *tagged[1:4], [base64.b64encode(own).decode() for own in bits]]
        files.write_json(f"{self.progress_folder}/{number}.json", saved)
        files.write(f"{self.run_folder}/{part_name(number)}", data)
        return tagged

    def resumed(self, number: int) -> Tagged | None:
        """What `tag` came to in a killed run, if it finished."""
        try:
            record, _, *counts, bits = files.read_json(f"{self.progress_folder}/{number}.json")
            read_checked(f"{self.run_folder}/{part_name(number)}", record["checksum"])
        except DamageError:
            return None
        return Tagged(PartRecord(**record), 0, *counts, list(map(base64.b64decode, bits)))  # type: ignore[call-arg]

    def retire(self, number: int, part: ResultPart, is_taken: np.ndarray) -> int:
        """List as removed the tags of an earlier part's images that are no longer in the result."""
        images, rows = part.read_grouped()
        removed = rows.filter(np.repeat(~is_taken, images["given"].to_numpy()))
        self._write_changes(f"gone-{number:06d}", removed[:0], removed)
        return len(removed)

    def _score(
        self, model: LoadedModel, unit: Unit, table: pa.Table, which: np.ndarray
    ) -> tuple[pa.Table, Sighting]:
        sighting = Sighting()
        tables, tags = [_OWNED.empty_table()], pa.array(model.tags, pa.string())
        for start in range(0, len(which), self.rows_at_once):
            some = which[start : start + self.rows_at_once]
            scores, likeness = model.tagger.with_likeness(
                model.read(unit.partition, table.take(some))
            )
            if unit.decisions:
                verdicts = [
                    unit.decisions.get(n, {}) for n in table["image"].take(some).to_pylist()
                ]
                rows, *given = choose_with_verdicts(self.rule, scores, model.tags, verdicts)
            else:
                rows, ranks, columns = self.rule.choose(scores)
                given = [ranks, tags.take(columns), scores[rows, columns]]
            values = [table["image"].take(some[rows]), *given, some[rows]]
            tables.append(pa.table(values, schema=_OWNED))
            sighting = sighting.plus(Sighting.of(len(some), tables[-1]["tag"], likeness))
        return pa.concat_tables(tables), sighting

    def _write_changes(self, name: str, added: pa.Table, removed: pa.Table) -> None:
        if len(added) or len(removed):
            tables = [
                rows.append_column("change", pa.repeat(change, len(rows))).select(CHANGES.names)
                for change, rows in (("added", added), ("removed", removed))
            ]
            write_parquet(f"{self.changes_folder}/{name}.parquet", pa.concat_tables(tables))


# A result's rows, each with the place of its image in the part that is being written.
_OWNED = SCHEMA.append(pa.field("owner", pa.int64()))


def _earlier_rows(
    earlier: Sequence[ResultPart], listed: list[pa.Table], taken: list[np.ndarray], was: np.ndarray
) -> pa.Table:
    """The earlier tags of the images that `was` places among all the `listed` ones."""
    tables, first = [_OWNED.empty_table()], 0
    for part, images, is_taken in zip(earlier, listed, taken, strict=True):
        if is_taken.any():
            owners = np.flatnonzero((first <= was) & (was < first + len(images)))
            given = images["given"].to_numpy()
            ends, counts = given.cumsum()[was[owners] - first], given[was[owners] - first]
            rows = part.read().take(spans(ends - counts, ends)[1])
            tables.append(pa.table([*rows.columns, np.repeat(owners, counts)], schema=_OWNED))
        first += len(images)
    return pa.concat_tables(tables)


def _with_kept(rows: pa.Table, url: str | None) -> pa.Table:
    if url is None:
        return rows
    kept = read_parquet(url)
    own = kept.take(pc.index_in(rows["image"], kept["image"].combine_chunks()))
    return pa.table([*rows.columns, *own.columns[1:]], [*SCHEMA.names, *own.column_names[1:]])


def _differences(new: pa.Table, old: pa.Table) -> tuple[pa.Table, pa.Table]:
    """The rows of each whose image and tag the other lacks."""
    if len(new) == 0 or len(old) == 0:
        return new, old
    both = pa.concat_tables([new, old])
    tags = pc.dictionary_encode(both["tag"].combine_chunks()).indices.to_numpy()
    ours, theirs = np.split(both["owner"].to_numpy() << 32 | tags, [len(new)])
    return new.filter(~np.isin(ours, theirs)), old.filter(~np.isin(theirs, ours))
