"""What a store, a model or a result holds."""

from typing import Any

from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.folder import read_head
from distlda.storage.model import ModelFolder
from distlda.storage.result import result_at
from distlda.storage.store import FeatureStore


def info(path: files.PathLike) -> dict[str, Any]:
    """Describe the store, model or result at `path`."""
    url = files.to_url(path)
    head = read_head(url) or read_head(result_at(url).url) or {}
    describe = {"store": _store, "model": _model, "result": _result}.get(head.get("kind", ""))
    if describe is None:
        raise DistldaError(f"There is no distlda store, model or result at {url}. Check the path.")
    return {"kind": head["kind"], "format": head["format"], "path": url, **describe(url)}


def _store(url: str) -> dict[str, Any]:
    store = FeatureStore(url).open()
    index = store.index() if store.sources else None
    return {
        "descriptor": store.descriptor.spec.to_json() if store.descriptor else None,
        "images": index.count() if index else 0,
        "tagged": index.count(tagged_only=True) if index else 0,
        "awaiting_commit": sum(len(receipt.keys) for receipt in store.receipts()),
        "segments": len(store.segments),
        "sources": {source: store.index(source).count() for source in store.sources},
    }


def _model(url: str) -> dict[str, Any]:
    from distlda.pipeline.scoring import describe_topics

    folder = ModelFolder(url).open()
    described = {name: value for name, value in folder.model.items() if name != "parts"}
    identity = folder.descriptor.spec.to_json()
    topics = describe_topics(folder.model, folder.part_urls)
    return described | {"descriptor": identity} | ({"topics": topics} if topics else {})


def _result(url: str) -> dict[str, Any]:
    return {k: v for k, v in result_at(url).open().require_published().items() if k != "parts"}
