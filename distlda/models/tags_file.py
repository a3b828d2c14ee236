"""The file of `--tags-file`: a list of tags, each with an optional description."""

import csv
import io
import re
from collections.abc import Iterable, Iterator

from distlda.errors import DistldaError
from distlda.sources.tags import split_cells, tag_key
from distlda.sources.text import decode_text
from distlda.storage import files

MOST_BYTES = 2**24
_TAG_HEADINGS = ("tag", "tags", "keyword", "keywords", "label", "labels")
_DESCRIPTION_HEADINGS = ("description", "descriptions", "prompt")
_HEADER_WITHIN_LINES = 10
# A comment, or what Lightroom's keyword list puts between its keywords: {synonym}, [category].
_NO_TAG = re.compile(r"#(\s.*)?|\{.*\}|\[.*\]")

Entry = tuple[int, str, str]  # a line's number, its tag and its description


def read_tags_file(url: str, encoding: str = "utf-8-sig") -> dict[str, str]:
    """Each tag's description, which is "" where it has none.

    The file is a table with the column `tag` and perhaps `description`, or has a tag on each line,
    followed by a tab if it has a description.
    """
    found = files.stat(url)
    if found is None or found["type"] == "directory":
        raise DistldaError(f"There is no tags file at {url}.")
    if found["size"] > MOST_BYTES:
        raise DistldaError(f"{url} is too large for a list of tags: the limit is 16 MB.")
    text = decode_text(files.read(url), encoding, url).removeprefix("\ufeff")
    if "\0" in text.rstrip("\0"):
        raise DistldaError(f"{url} is not plain text. Save it as UTF-8, or add --encoding utf-16.")
    lines = io.StringIO(text.rstrip("\0\x1a"), newline=None).readlines()
    # A list that was copied from a chat keeps its code fence.
    lines = ["\n" if line.startswith("```") else line for line in lines]
    header = _find_header(lines)
    entries = _table_entries(lines, *header, url) if header else _list_entries(lines, url)
    return _collect(entries, url)


def _find_header(lines: list[str]) -> tuple[int, str] | None:
    """The header's position, below any title, and its delimiter."""
    filled = [at for at, line in enumerate(lines) if line.strip()][:_HEADER_WITHIN_LINES]
    alone = None
    for at in filled:
        for delimiter in sorted(",;\t|", key=lines[at].count, reverse=True):
            headings = _headings(lines[at], delimiter)
            if _column(headings, _TAG_HEADINGS) is None:
                continue
            if _column(headings, _DESCRIPTION_HEADINGS) is not None:
                return at, delimiter
            # Further down a plain list, "label" is just a tag.
            if at == filled[0] and alone is None:
                alone = at, delimiter if len(headings) > 1 else "\t"
    return alone


def _headings(line: str, delimiter: str) -> list[str]:
    cells = next(csv.reader([line[:10_000]], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip().casefold() for cell in cells]


def _column(headings: list[str], wanted: tuple[str, ...]) -> int | None:
    return next((headings.index(name) for name in wanted if name in headings), None)


def _table_entries(lines: list[str], header: int, delimiter: str, url: str) -> Iterator[Entry]:
    headings = _headings(lines[header], delimiter)
    if "image" in headings:
        raise DistldaError(f"{url} lists images. Give it as the SOURCE, not as --tags-file.")
    columns = [_column(headings, names) for names in (_TAG_HEADINGS, _DESCRIPTION_HEADINGS)]
    width = max(at for at, heading in enumerate(headings, 1) if heading)
    rows = csv.reader(lines[header + 1 :], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        for row in rows:
            number = header + 1 + rows.line_num
            if "".join(row[width:]).strip():
                raise DistldaError(
                    f"{url}, line {number}, has more cells than the header. "
                    f"Put quotes around a cell that holds {delimiter!r}."
                )
            if [cell.strip().casefold() for cell in row] != headings:
                tag, description = ("" if at is None else "".join(row[at:][:1]) for at in columns)
                yield number, tag, description
    except csv.Error as error:
        raise DistldaError(f"{url} cannot be read ({error}). Check its quotes.") from None


def _list_entries(lines: list[str], url: str) -> list[Entry]:
    entries = []
    for number, line in enumerate(lines, 1):
        tag, _, description = line.strip().partition("\t")
        if tag and not _NO_TAG.fullmatch(tag.strip()):
            entries.append((number, _unquoted(tag), _unquoted(description)))
    unclear = [entry for entry in entries if re.search(r"[,;]|: | = ", entry[1])]
    if unclear and not any(description for _, _, description in entries):
        number, tag, _ = unclear[0]
        raise DistldaError(
            f"In {url}, line {number}, {tag[:60]!r} may be one tag, several, or a tag and its "
            "description. Give each tag a line, and put a tab before a description, or add a first "
            'line that says "tag,description" or, if each line is one tag, "tag".'
        )
    return entries


def _unquoted(cell: str) -> str:
    """A spreadsheet may save a cell in quotes."""
    quoted = re.fullmatch(r'"((?:[^"]|"")*)"', cell.strip())
    return quoted[1].replace('""', '"') if quoted else cell


def _collect(entries: Iterable[Entry], url: str) -> dict[str, str]:
    descriptions: dict[str, str] = {}
    spellings: dict[str, str] = {}
    for number, cell, words in entries:
        tags, description = split_cells([[cell]])[0], " ".join(words.split())
        if not tags:
            if description:
                raise DistldaError(f"{url}, line {number}, has a description but no tag.")
            continue
        tag = spellings.setdefault(tag_key(tags[0]), tags[0])
        earlier = descriptions.get(tag, "")
        if earlier and description and earlier != description:
            raise DistldaError(f"{url}, line {number}, gives {tag!r} a second description.")
        descriptions[tag] = earlier or description
    if not descriptions:
        raise DistldaError(f"{url} lists no tags.")
    return descriptions
