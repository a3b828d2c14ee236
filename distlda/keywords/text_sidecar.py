"""Adding tags to a text sidecar, and taking them out again."""

import re
from collections.abc import Sequence

from distlda.keywords.hierarchy import most_specific
from distlda.sources.tags import tag_key

_MARK = "\ufeff"


def _plain(tag: str) -> str:
    """A tag that held a separator would be read back as two, which nobody gave."""
    return " ".join(re.sub("[,;|\0\ufeff]", " ", tag).split())


def keys_in(text: str) -> set[str]:
    """The keys of all that may be a tag in `text`, whichever its separator is."""
    pieces = (*re.split("[,;|\r\n]", text), *text.split(_separator(text).strip(" ")))
    return {tag_key(_plain(piece)) for piece in pieces}


def with_added(
    text: str, tags: Sequence[str], rejected: Sequence[str] = ()
) -> tuple[str, list[str]]:
    """`text` with those of `tags` that it lacks, and a list of them."""
    unwanted = keys_in(text) | set(map(tag_key, rejected)) | {""}
    plain = most_specific(map(_plain, most_specific(tags)))
    added = [tag for tag in plain if tag_key(tag) not in unwanted]
    if not added:
        return text, []
    body, separator = text.rstrip(), _separator(text)
    if not body.lstrip(_MARK):
        return f"{body}{separator.join(added)}\n", added
    start = body.removesuffix(separator.strip())
    return separator.join([start, *added]) + text[len(start) :], added


def _separator(text: str) -> str:
    """The one that the file already uses, or else commas."""
    body = text.strip()
    for mark in ";|":
        # Among commas, the mark in ";)" or "steins;gate" is part of a tag.
        between = re.findall(rf"(?<=[^\s,;|]) ?(\{mark} ?)(?=[^\s,;|)]|$)", body)
        if between and (between[0].endswith(" ") or len(between) >= body.count(", ")):
            return between[0]
    used = re.search(r", ?|\r?\n", body)
    return used[0] if used else ", "


def without_added(text: str, added: set[str]) -> str:
    """A text sidecar as it would be had distlda not added to it. `added` holds the tags' keys."""
    if not added:
        return text
    mark = text[: len(text) - len(text.lstrip(_MARK))]
    body = text[len(mark) :].rstrip()
    pieces = re.split(r"([,;|\n])", body)
    kept: list[str] = []
    for before, piece in zip(["", *pieces[1::2]], pieces[::2], strict=True):
        if tag_key(_plain(piece)) not in added:
            kept.append(before + piece if kept or not before else piece.lstrip(" "))
        elif before == "\n" and kept and not piece.endswith("\r"):
            kept[-1] = kept[-1].removesuffix("\r")
        elif before != "\n" and kept and piece.endswith("\r"):
            kept.append("\r")
    return mark + "".join(kept) + text[len(mark) + len(body) :]
