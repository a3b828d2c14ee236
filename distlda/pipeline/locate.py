"""From the names in a result or a store back to where the images are."""

from collections.abc import Callable

from distlda.errors import DistldaError
from distlda.pipeline.features import is_store
from distlda.sources.kinds import names_start_at
from distlda.storage import files
from distlda.storage.store import FeatureStore

Locator = Callable[[str], tuple[str, str]]


def locator(source: str) -> Locator:
    """Gives, for an image's name, the folder that its source starts at and its URL."""
    if not is_store(source):
        return _of_images(source)
    store = FeatureStore(source).open()
    places = {}
    for inner in store.sources:
        locate = _of_images(inner)
        for name in store.index(inner).read()["image"].to_pylist():
            places[name] = places[f"{inner}#{name}"] = (locate, name)

    def in_store(name: str) -> tuple[str, str]:
        if name not in places:
            raise DistldaError(f"it is no longer in the store {source}.")
        locate, own = places[name]
        return locate(own)

    return in_store


def _of_images(source: str) -> Locator:
    folder = names_start_at(source)
    if folder == source:
        # A name in a folder is as it stands, even with a backslash or a tilde in it.
        return lambda name: (folder, files.normalised(f"{folder}/{name}"))
    return lambda name: (folder, files.normalised(files.resolve(folder, name)))
