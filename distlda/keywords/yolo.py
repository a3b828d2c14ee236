"""YOLO's labels: a line for each object, which starts with the number of its class."""

import re
from collections.abc import Iterable, Sequence

import yaml

from distlda.errors import UnclearTagsError
from distlda.sources.text import decode_text
from distlda.storage import files

_NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d+)?"
# A box has four numbers. An outline or a pose has more.
_OBJECT = re.compile(rf"(\d+)(?:\.0+)?(?:\s+{_NUMBER}){{4,}}")
_ONLY_NUMBERS = re.compile(r"\d+\s+[\d\s.eE+-]*\.[\d\s.eE+-]*")
# Where a data set's folder train/ is the SOURCE, its list of classes lies above it.
_ABOVE = ("data.yaml", "dataset.yaml", "classes.txt")


def classes_in(text: str) -> list[int] | None:
    """None for a text that is no label file. Raises ValueError for one with a broken line."""
    lines = [line.strip() for line in text.splitlines() if line.strip()]
    objects = [_OBJECT.fullmatch(line) for line in lines]
    if not any(objects) and not _ONLY_NUMBERS.fullmatch(text):
        return None
    if not all(objects):
        raise ValueError(f"{lines[objects.index(None)][:40]!r} is no class with a box")
    classes = [int(found[1]) for found in objects if found]
    return list(dict.fromkeys(classes))


def class_names(
    root: str, label_folders: Iterable[str], lists: Sequence[str], encoding: str
) -> dict[str, dict[int, str]]:
    """For each folder of labels, the names in the nearest of `lists` that is in it or above it."""
    by_folder: dict[str, list[str]] = {}
    for url in lists:
        by_folder.setdefault(files.parent(url), []).append(url)
    above = (f"{files.parent(root)}/{name}" for name in _ABOVE)
    by_folder[files.parent(root)] = list(filter(files.is_file, above))
    known: dict[str, dict[int, str]] = {}

    def nearest(folder: str) -> dict[int, str]:
        if folder not in known:
            own = _names_in_folder(by_folder.get(folder, []), encoding)
            known[folder] = own or (
                nearest(files.parent(folder)) if folder.startswith(root) else {}
            )
        return known[folder]

    names = {folder: nearest(folder) for folder in label_folders}
    if unnamed := [folder for folder, own in names.items() if not own]:
        raise UnclearTagsError(
            f"The .txt files in {unnamed[0]} hold YOLO's boxes, and no classes.txt or data.yaml "
            "names their classes. Put one beside them, or add --tags-from none."
        )
    return names


def _names_in_folder(urls: list[str], encoding: str) -> dict[int, str]:
    found = {url: names for url in urls if (names := _read_names(url, encoding))}
    first = next(iter(found), None)
    for url, names in found.items():
        if first is not None and names != found[first]:
            raise UnclearTagsError(f"{first} and {url} name YOLO's classes differently. Keep one.")
    return found[first] if first else {}


def _read_names(url: str, encoding: str) -> dict[int, str]:
    text = decode_text(files.read(url), encoding, url)
    if not url.endswith((".yaml", ".yml")):
        return dict(enumerate(map(str.strip, text.rstrip().splitlines())))
    try:
        # This loader leaves text as text, so that the classes "no" and "007" stay what they are.
        names = yaml.load(text, yaml.BaseLoader)["names"]
        pairs = names.items() if isinstance(names, dict) else enumerate(names)
        return {} if isinstance(names, str) else {int(at): str(name) for at, name in pairs}
    except (yaml.YAMLError, KeyError, TypeError, ValueError):
        return {}  # Some other program's settings.
