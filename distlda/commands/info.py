"""`info`: what a store, a model or a result holds."""

from typing import Any

from distlda.commands.declaring import Summary, command
from distlda.commands.requests import Info
from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.folder import read_head
from distlda.storage.model import ModelFolder
from distlda.storage.receipts import list_receipts
from distlda.storage.result import result_at
from distlda.storage.store import FeatureStore


@command(Info)
def info(request: Info) -> Summary:
    """Describe the store, model or result at `path`.

    Returns
    -------
    dict
        Its `kind` and `format`, and what it holds.

    Examples
    --------
    >>> distlda.info("model")["tags"]
    """
    url = request.path
    head = read_head(url) or read_head(result_at(url).url) or {}
    describe = {"store": _store, "model": _model, "result": _result}.get(head.get("kind", ""))
    if describe is None:
        raise DistldaError(f"There is no distlda store, model or result at {url}. Check the path.")
    return {"kind": head["kind"], "format": head["format"], "path": url, **describe(url)}


def _store(url: str) -> dict[str, Any]:
    store = FeatureStore(url).open()
    parts = store.merged_parts
    return {
        "descriptor": store.descriptor.spec.to_json() if store.is_described else None,
        "images": sum(part.rows for part in parts),
        "tagged": sum(part.tagged for part in parts),
        "awaiting_commit": sum(list_receipts(url).values()),
        "segments": len(files.entries(f"{url}/segments")),
        "sources": {one.source: sum(part.rows for part in one.parts) for one in store.snapshots},
    }


def _model(url: str) -> dict[str, Any]:
    from distlda.models.loading import describe_topics

    folder = ModelFolder(url).open()
    described = {name: value for name, value in folder.model.items() if name != "parts"}
    spec = folder.descriptor.spec.to_json()
    topics = describe_topics(folder.model, folder.group_urls)
    described["previous"] = (folder.head.get("previous") or {}).get("id")
    return described | {"descriptor": spec} | ({"topics": topics} if topics else {})


def _result(url: str) -> dict[str, Any]:
    run = result_at(url).open().require_published()
    return {key: value for key, value in run.items() if key not in ("parts", "scoring", "rule")}
