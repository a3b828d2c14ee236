"""Feature tables in Parquet, cut into pieces of whole row groups."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from distlda.errors import DistldaError
from distlda.sources.parquet_files import (
    Footer,
    iter_labels,
    open_parquet,
    sample_labels,
    with_folder_columns,
)
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tables.batch import (
    BATCH_ROWS,
    PIECE_BYTES,
    PIECE_ROWS,
    Batch,
    TablePiece,
    log_reading,
    make_version,
)
from distlda.sources.tables.columns import Feature, form_of_column, with_width
from distlda.sources.tables.rows import RowRules, find_row_rules, named_column, to_batches
from distlda.sources.tag_columns import columns_to_look_at
from distlda.sources.yes_no import is_scalar
from distlda.storage.retry import retried

# Frames can be thousands to a row.
FRAME_ROWS = 256


@dataclass(frozen=True)
class _RowGroups:
    url: str
    groups: range
    first_in_file: int
    first_in_table: int
    features: tuple[Feature, ...]
    rules: RowRules

    def __call__(self) -> Iterator[Batch]:
        columns = [column for feature in self.features for column in feature.columns]
        rows = FRAME_ROWS if any(f.form == "frames" for f in self.features) else BATCH_ROWS
        with open_parquet(self.url) as file:
            read = file.iter_batches(rows, self.groups, list(dict.fromkeys(columns)), False)
            yield from to_batches(
                self.url, self.features, self.rules, self._labelled(), read, self.first_in_file
            )

    def _labelled(self) -> Iterator[tuple[pa.Array, pa.Array]]:
        """In long runs, since each different tag of a run is cleaned in Python."""
        first = self.first_in_table
        with open_parquet(self.url) as file:
            run = 64 * BATCH_ROWS
            for labels in iter_labels(file, self.url, self.rules.columns, self.groups, run):
                tags = self.rules.tags.read(labels, self.url, is_part=True)
                yield self.rules.names(labels, first), tags.combine_chunks()
                first += len(labels)


def parquet_pieces(
    url: str,
    footers: Sequence[Footer],
    versions: Sequence[str],
    found: Sequence[Feature],
    reading: Reading,
    use: TagUse,
) -> list[TablePiece]:
    """`footers` and `versions` are those of the parts of the table at `url`."""
    if not any(any(footer.rows) for footer in footers):
        raise DistldaError(f"{url} has no rows. Nothing was changed.")
    features = tuple(_measured(feature, footers) for feature in found)
    sample = _sample(footers, features, reading)
    rules = find_row_rules(sample, url, reading, use)
    columns = ", ".join(repr(feature.name) for feature in features)
    tags = f"{rules.tags}{rules.examples(sample[:100], url)}"
    log_reading(url, f"the columns {columns}, and {rules}", tags, use)
    pieces, before = [], 0
    for footer, version in zip(footers, versions, strict=True):
        for groups in _cut(footer):
            first = sum(footer.rows[: groups.start])
            # Rows that have names of their own stay as they are when an earlier part changes.
            number = 0 if rules.name_column in footer.complete else before + first
            read = _RowGroups(footer.url, groups, first, number, features, rules)
            rows = sum(footer.rows[at] for at in groups)
            pieces.append(TablePiece(footer.url, rows, make_version(version, read), read))
        before += sum(footer.rows)
    return pieces


def _cut(footer: Footer) -> Iterator[range]:
    start = rows = size = 0
    for at, (more_rows, more_bytes) in enumerate(zip(footer.rows, footer.sizes, strict=True)):
        if rows and (rows + more_rows > PIECE_ROWS or size + more_bytes > PIECE_BYTES):
            yield range(start, at)
            start, rows, size = at, 0, 0
        rows, size = rows + more_rows, size + more_bytes
    if rows:
        yield range(start, len(footer.rows))


def _sample(footers: Sequence[Footer], features: Sequence[Feature], reading: Reading) -> pa.Table:
    url, taken = footers[0].url, {column for feature in features for column in feature.columns}
    schema = with_folder_columns(footers[0].schema, url, reading)
    schema = pa.schema(field for field in schema if field.name not in taken)
    if name := named_column(schema.names, reading, url):
        names = [name]
    else:
        names = [field.name for field in schema if is_scalar(field.type)]
    wanted = {*names, *columns_to_look_at(schema, reading, url)}
    return sample_labels(footers, [name for name in schema.names if name in wanted])


def _measured(feature: Feature, footers: Sequence[Footer]) -> Feature:
    """With the width that its first rows have, which all others must have too."""
    if feature.plain or feature.form == "counts":
        return feature
    for footer in footers:
        if form_of_column(footer.schema.field(feature.name).type) == feature.form:
            measured = _measure(footer.url, feature)
            if measured.width:
                return measured
    raise DistldaError(f"The column {feature.name!r} of {footers[0].url} holds no numbers.")


@retried
def _measure(url: str, feature: Feature) -> Feature:
    with open_parquet(url) as file:
        batches = file.iter_batches(FRAME_ROWS, columns=[feature.name], use_threads=False)
        return next((f for b in batches if (f := with_width(feature, b[0])).width), feature)
