"""Blei's LDA-C: on each line, the number of different words and then `word:count` for each."""

from collections.abc import Iterator

import numpy as np

from distlda.errors import DistldaError
from distlda.keywords.sidecars import stem_of
from distlda.sources.listing import batches
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tables.batch import (
    BATCH_ROWS,
    Batch,
    bad_row,
    check_values,
    numbered_lines,
    to_counts,
)
from distlda.sources.tags import split_cells
from distlda.storage import files
from distlda.storage.specs import CountsSpec


def _lines_beside(reading: Reading, *urls: str) -> list[str] | None:
    url = next((url for url in urls if files.stat(url)), None)
    return url and [line for _, line in numbered_lines(url, reading)]  # type: ignore[return-value]


def _parse(line: str, vocabulary: list[str] | None) -> tuple[np.ndarray, np.ndarray]:
    try:
        announced, *numbers = map(float, line.replace(":", " ").split())
    except ValueError:
        raise ValueError("is not a number followed by word:count pairs") from None
    if len(numbers) != 2 * announced or line.count(":") != announced:
        raise ValueError(f"announces {announced:g} words and has {line.count(':')}")
    words, counts = np.array(numbers).reshape(-1, 2).T
    check_values(counts, counts=True)
    if not ((words >= 0) & (words < 2**53) & (words % 1 == 0)).all():
        raise ValueError("has a word whose number is not a whole one from 0")
    if vocabulary is not None and words.max(initial=-1) >= len(vocabulary):
        raise ValueError(f"has word {words.max():.0f}, which is past the end of the vocabulary")
    return words.astype(np.int64), counts


def read_ldac(url: str, reading: Reading, use: TagUse) -> Iterator[Batch]:
    """NAME.vocab or vocab.txt may name the words, and NAME.tags give each document's tags."""
    stem = stem_of(url)
    vocabulary = _lines_beside(
        reading, f"{url}.vocab", f"{stem}.vocab", f"{files.parent(url)}/vocab.txt"
    )
    while vocabulary and not vocabulary[-1]:
        vocabulary.pop()
    lines = [(number, line) for number, line in numbered_lines(url, reading) if line]
    cells = _lines_beside(reading, f"{stem}.tags") or [""] * len(lines)
    if len(cells) < len(lines) or any(cells[len(lines) :]):
        raise DistldaError(
            f"{stem}.tags must have one line for each of the {len(lines):,} documents."
        )
    tags = split_cells(cells, reading.tag_separator)
    for rows in batches(enumerate(lines, 1), BATCH_ROWS):
        parsed = []
        for row, (number, line) in rows:
            try:
                parsed.append(_parse(line, vocabulary))
            except ValueError as error:
                raise bad_row(url, row, number, error) from None
        used = np.unique(np.concatenate([words for words, _ in parsed]))
        columns = [np.searchsorted(used, words) for words, _ in parsed]
        block = to_counts(columns, [counts for _, counts in parsed], len(used))
        words = [vocabulary[word] if vocabulary else str(word) for word in used.tolist()]
        names = [str(row) for row, _ in rows]
        own = tags[rows[0][0] - 1 : rows[-1][0]]
        yield Batch(names, own, [CountsSpec("lda-c", tuple(words), closed=False)], [block])
