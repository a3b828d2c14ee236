"""The model and the stored features from which a result was made."""

from distlda.errors import DistldaError
from distlda.storage.model import ModelFolder
from distlda.storage.result import Run
from distlda.storage.snapshots import StoredRows
from distlda.storage.store import FeatureStore, is_store


def model_of(run: Run) -> ModelFolder:
    if "model_path" not in run:
        raise DistldaError("The result does not name its model. Run `distlda annotate` again.")
    folder = ModelFolder(run["model_path"]).open()
    for record in (folder.model, folder.head.get("previous")):
        if record and record["id"] == run["model"]:
            return folder.holding(record)
    raise DistldaError(f"The result's model is no longer in {folder.url}.")


def features_of(run: Run, out: str, moved_to: str | None = None) -> tuple[FeatureStore, StoredRows]:
    source = run["source"]
    url = moved_to or run.get("store") or (source if is_store(source) else f"{out}.store")
    if not is_store(url):
        raise DistldaError(
            f"The result's features are not at {url}. Name their place with --store."
        )
    store = FeatureStore(url).open()
    snapshot = store.previous(source, "annotated")
    # A store that was the SOURCE stands for all its own sources, wherever it is now.
    if snapshot is None and run.get("store", url) != source:
        raise DistldaError(f"The store {url} has no features of {source}.")
    return store, store.rows(snapshot.parts) if snapshot else store.contents()
