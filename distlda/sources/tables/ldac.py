"""Blei's LDA-C: on each line, the number of different words and then `word:count` for each."""

from collections.abc import Iterator
from functools import partial
from posixpath import splitext

import numpy as np

from distlda.errors import BadRowError
from distlda.sources.listing import batches
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tables.batch import (
    BATCH_ROWS,
    Batch,
    TablePiece,
    bad_row,
    check_values,
    first_file,
    log_reading,
    numbered_lines,
    read_tag_lines,
    to_batch,
    to_counts,
    whole_file,
)
from distlda.sources.tags import split_cells
from distlda.storage import files
from distlda.storage.specs import CountsSpec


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


def find_ldac(url: str, reading: Reading, use: TagUse) -> list[TablePiece]:
    """NAME.vocab or vocab.txt may name the words, and NAME.tags give each document's tags."""
    stem = splitext(url)[0]
    words = first_file(f"{url}.vocab", f"{stem}.vocab", f"{files.parent(url)}/vocab.txt")
    tags = first_file(f"{stem}.tags")
    log_reading(url, "its counts", files.base_name(tags) if tags else "no file", use)
    return [whole_file(url, [words, tags], reading, partial(_read, url, words, tags, reading))]


def _read(
    url: str, words_url: str | None, tags_url: str | None, reading: Reading
) -> Iterator[Batch]:
    vocabulary = [line for _, line in numbered_lines(words_url, reading)] if words_url else None
    while vocabulary and not vocabulary[-1]:
        vocabulary.pop()
    lines = [(number, line) for number, line in numbered_lines(url, reading) if line]
    cells = read_tag_lines(tags_url, len(lines), reading) if tags_url else [""] * len(lines)
    tags = split_cells(cells, reading.tag_separator, reading.min_confidence)
    for rows in batches(enumerate(lines, 1), BATCH_ROWS):
        parsed = []
        for row, (number, line) in rows:
            try:
                parsed.append(_parse(line, vocabulary))
            except (ValueError, BadRowError) as error:
                raise bad_row(url, row, number, error.args[-1]) from None
        used = np.unique(np.concatenate([words for words, _ in parsed]))
        columns = [np.searchsorted(used, words) for words, _ in parsed]
        block = to_counts(columns, [counts for _, counts in parsed], len(used))
        words = [vocabulary[word] if vocabulary else str(word) for word in used.tolist()]
        names = [str(row) for row, _ in rows]
        own = tags[rows[0][0] - 1 : rows[-1][0]]
        yield to_batch(names, own, CountsSpec("lda-c", tuple(words), closed=False), block)
