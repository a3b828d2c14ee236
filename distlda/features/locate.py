"""From the names in a result or a store back to where the images are."""

from collections.abc import Callable

from distlda.errors import DistldaError
from distlda.sources.kinds import names_start_at
from distlda.storage import files
from distlda.storage.folder import kind_at

Locator = Callable[[str], tuple[str, str]]


def locator(source: str) -> Locator:
    """Gives, for an image's name, the folder that its source starts at and its URL."""
    return _in_store(source) if kind_at(source) == "store" else _of_images(source)


def _in_store(url: str) -> Locator:
    from distlda.storage.store import FeatureStore

    places = {}
    for snapshot in FeatureStore(url).open().snapshots:
        locate = _of_images(snapshot.source)
        for part in snapshot.parts:
            for name in part.read(url, ["image"])["image"].to_pylist():
                places[name] = places[f"{snapshot.source}#{name}"] = locate

    def in_store(name: str) -> tuple[str, str]:
        if name not in places:
            raise DistldaError(f"it is no longer in the store {url}.")
        return places[name](name)

    return in_store


def _of_images(source: str) -> Locator:
    folder = names_start_at(source)

    def locate(name: str) -> tuple[str, str]:
        # A store writes SOURCE#name where two of its sources have the same name.
        name = name.removeprefix(f"{source}#")
        # A name in a folder is as it stands, even with a backslash or a tilde in it.
        url = f"{folder}/{name}" if folder == source else files.resolve(folder, name)
        return folder, files.normalised(url)

    return locate
