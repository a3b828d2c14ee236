"""Tags that have parents. Such a tag is its whole path: Animals|Cats|Jaguar."""

from collections.abc import Iterable

from distlda.sources.tags import split_option, tag_key

SEPARATOR = "|"


def levels(tag: str) -> list[str]:
    """The names along a tag's path, from the most general to the tag's own."""
    return [name for level in tag.split(SEPARATOR) if (name := level.strip())] or [tag]


def leaf(tag: str) -> str:
    return levels(tag)[-1]


def parents(tag: str) -> list[str]:
    """The tags that `tag` implies: Animals and Animals|Cats for Animals|Cats|Jaguar."""
    names = levels(tag)
    return [SEPARATOR.join(names[:depth]) for depth in range(1, len(names))]


def with_parents(tags: Iterable[str]) -> list[str]:
    """These tags and all that they imply, each once."""
    return list(dict.fromkeys(one for tag in tags for one in (*parents(tag), tag)))


def most_specific(tags: Iterable[str]) -> list[str]:
    """These tags, each once, without those that another of them implies."""
    by_key: dict[str, str] = {}
    for tag in tags:
        by_key.setdefault(tag_key(tag), tag)
    implied = {parent for key in by_key if SEPARATOR in key for parent in parents(key)}
    return [tag for key, tag in by_key.items() if key not in implied]


def by_leaf(tags: Iterable[str], vocabulary: Iterable[str]) -> dict[str, str]:
    """For tags outside the vocabulary: its one tag of the same leaf, where either has no parent."""
    named: dict[str, list[str]] = {}
    for known in vocabulary:
        named.setdefault(leaf(tag_key(known)), []).append(known)
    alike = {tag: named.get(leaf(tag_key(tag)), []) for tag in tags}
    return {
        tag: found[0]
        for tag, found in alike.items()
        if len(found) == 1 and bool(parents(tag)) != bool(parents(found[0]))
    }


def is_under(tag: str, branch: str) -> bool:
    """Whether `tag` is `branch` or lies below it. Case does not matter."""
    start = levels(tag_key(branch))
    return levels(tag_key(tag))[: len(start)] == start


def is_among(tag: str, option: Iterable[str]) -> bool:
    """Whether `tag` is under any branch that an option's values name, whole or as lists."""
    return any(is_under(tag, branch) for text in option for branch in (text, *split_option(text)))
