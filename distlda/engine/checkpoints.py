"""Models in storage as named groups of arrays, which only tasks write and read."""

from collections.abc import Iterable, Mapping
from typing import Any

from dask.delayed import Delayed

from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from distlda.storage import files
from distlda.storage.arrays import Dimensions, read_group, write_group

Groups = dict[str, Delayed]  # each gives a dict of arrays


def as_one(groups: Groups) -> Delayed:
    """One task that gives all the groups, by name."""
    return task(_by_name, *groups.values(), names=list(groups))


def _by_name(*groups: dict[str, Any], names: list[str]) -> dict[str, Any]:
    return dict(zip(names, groups, strict=True))


def save_groups(groups: Groups, urls: Mapping[str, str], dimensions: Dimensions) -> list[Delayed]:
    return [
        task(_save, group, url=urls[name], dimensions=dimensions) for name, group in groups.items()
    ]


def _save(arrays: dict[str, Any], url: str, dimensions: Dimensions) -> None:
    write_group(url, arrays, dimensions)


class Checkpoints:
    """A training's progress: `state` is JSON, and names the saved models that it still needs.

    With no folder nothing is saved, and models stay in the workers' memory.
    """

    def __init__(self, engine: Engine, folder: str | None, dimensions: Dimensions) -> None:
        self._engine = engine
        self._folder = folder
        self._dimensions = dimensions
        self._in_memory: dict[str, Groups] = {}
        self.state: dict[str, Any] = {}
        self._saved: dict[str, list[str]] = {}
        if folder is not None and files.stat(f"{folder}/state.json"):
            record = files.read_json(f"{folder}/state.json")
            self.state, self._saved = record["state"], record["models"]

    def inside(self, name: str) -> "Checkpoints":
        """For one of several fits. The outer checkpoints must not be committed."""
        folder = self._folder and f"{self._folder}/{name}"
        return Checkpoints(self._engine, folder, self._dimensions)

    def save(self, groups: Groups) -> str:
        """Compute a model, and return its name. It outlives this run only after `commit`."""
        name = files.new_name()
        if self._folder is None:
            kept = self._engine.persist(*groups.values())
            self._in_memory[name] = dict(zip(groups, kept, strict=True))
        else:
            urls = {group: f"{self._folder}/{name}/{group}" for group in groups}
            self._engine.compute(*save_groups(groups, urls, self._dimensions))
            self._saved[name] = list(groups)
        return name

    def load(self, name: str) -> Groups:
        """From storage, so that losing a worker costs a read and not every iteration so far."""
        if self._folder is None:
            return self._in_memory[name]
        urls = {group: f"{self._folder}/{name}/{group}" for group in self._saved[name]}
        return {group: task(read_group, url=url) for group, url in urls.items()}

    def commit(self, drop: Iterable[str] = (), **changes: Any) -> None:
        kept = (self._in_memory.keys() | self._saved.keys()) - set(drop)
        self.state = self.state | changes
        self._in_memory = {name: groups for name, groups in self._in_memory.items() if name in kept}
        self._saved = {name: groups for name, groups in self._saved.items() if name in kept}
        if self._folder is not None:
            files.write_json(
                f"{self._folder}/state.json", {"state": self.state, "models": self._saved}
            )
            files.keep_only(self._folder, kept | {"state.json"})
