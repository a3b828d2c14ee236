"""From a result's rows to the folders in which their sidecars go."""

import os
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from distlda.errors import DistldaError
from distlda.keywords.exporting.orders import Settings
from distlda.keywords.exporting.outcome import Outcome
from distlda.storage import files
from distlda.storage.result_parts import ResultPart

# Gives, for a SOURCE, a function from an image's name to the SOURCE's folder and the image's URL.
MakeLocator = Callable[[str], Callable[[str], tuple[str, str]]]


class Row(NamedTuple):
    root: str  # the folder that the user named, in which `folder` lies
    folder: str
    name: str
    tags: list[str]


def placed_rows(
    parts: Sequence[ResultPart], make_locator: MakeLocator, settings: Settings, outcome: Outcome
) -> Iterator[Row]:
    """`outcome` is told of the images that have tags but no place for them."""
    locators = {source: make_locator(source) for source in {part.source for part in parts}}
    for part in parts:
        places: dict[tuple[str, str], tuple[str, str]] = {}
        locate = locators[part.source]
        for batch in part.read_tags().to_batches(16_384):
            for image, tags in zip(*(column.to_pylist() for column in batch), strict=True):
                try:
                    start, url = locate(image)
                    folder, _, name = url.rpartition("/")
                    if (start, folder) not in places:
                        places[start, folder] = _place(start, folder, settings)
                except DistldaError as error:
                    if tags:
                        outcome.fail(f"{image}: {error}")
                else:
                    yield Row(*places[start, folder], name, tags)


def _place(start: str, folder: str, settings: Settings) -> tuple[str, str]:
    """The root, and in it the images' folder or its twin under --to."""
    root = settings.root or start
    if not is_inside(folder, root):
        raise DistldaError(f"it lies outside {root}. Name a folder that holds it with --root.")
    if settings.to:
        root, folder = settings.to, settings.to + folder[len(root.rstrip("/")) :]
    if "\0" in folder:
        raise DistldaError("no folder can have such a name.")
    if files.is_local(root) and not is_inside(
        os.path.realpath(folder or "/"), os.path.realpath(root)
    ):
        raise DistldaError(
            f"a link leads out of {root}. Name a folder that holds both with --root."
        )
    return root, folder or "/"


def is_inside(folder: str, root: str) -> bool:
    return f"{folder}/".startswith(root.rstrip("/") + "/")
