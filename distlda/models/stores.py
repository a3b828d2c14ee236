"""The store that a model's features are in, from which other commands borrow."""

from contextlib import suppress

from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.model import ModelFolder
from distlda.storage.store import FeatureStore, is_store


def store_of(folder: ModelFolder) -> FeatureStore | None:
    """The one that it was trained from, or else MODEL.store, if it has the model's descriptor."""
    for url in filter(None, [folder.model.get("store"), f"{folder.url}.store"]):
        # A model that was copied elsewhere may name a bucket that is out of reach.
        if _bucket(url) == _bucket(folder.url):
            with suppress(DistldaError, OSError):
                store = FeatureStore(url).open() if is_store(url) else None
                if store and store.descriptor.spec.is_comparable(folder.descriptor.spec):
                    return store
    return None


def _bucket(url: str) -> list[str]:
    return [] if files.is_local(url) else url.split("/")[:3]
