"""A trained model: JSON for what it is, and Zarr groups for its numbers."""

from typing import Any

from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.folder import OwnedFolder


class ModelFolder(OwnedFolder):
    kind = "model"
    format = 3

    @property
    def model(self) -> dict[str, Any]:
        if "model" not in self.head:
            raise DistldaError(
                f"No training into {self.url} has finished. Run `distlda train` again to resume it."
            )
        return self.head["model"]

    @property
    def descriptor(self) -> SavedDescriptor:
        return SavedDescriptor.from_json(self.url, self.model["descriptor"])

    @property
    def group_urls(self) -> dict[str, str]:
        return {group: self.group_url(self.model["id"], group) for group in self.model["parts"]}

    def holding(self, model: dict[str, Any]) -> "ModelFolder":
        """A view of this folder in which `model` is the live one. It reads nothing."""
        view = ModelFolder(self.url)
        view.head = {"model": model}
        return view

    def group_url(self, model_id: str, group: str) -> str:
        return f"{self.url}/arrays/{model_id}/{group}"

    def checkpoint_folder(self, fingerprint: str) -> str:
        """Where this training keeps its checkpoints. Those of any other are of no more use."""
        return self.workspace("training", fingerprint)

    def publish(self, model: dict[str, Any]) -> None:
        """Make `model` current. Earlier ones stay for a while, for runs that are using them."""
        previous = self.head.get("model")
        live = [one["id"] for one in (model, previous) if one]
        graphs = self.head.get("graphs", {}) | {
            one["id"]: SavedDescriptor.from_json(self.url, one["descriptor"]).graphs
            for one in (model, previous)
            if one
        }
        present = files.entries(f"{self.url}/arrays")
        graphs = {model_id: own for model_id, own in graphs.items() if model_id in present}
        changes = {"model": model, "previous": previous, "graphs": graphs, "training": None}
        self.commit_and_retire("arrays", live, **changes)
        in_use = (f"{graph}.onnx" for own in graphs.values() for graph in own)
        files.keep_only(f"{self.url}/encoder", in_use)
        self.remove_workspace("training")

    def discard(self, model: dict[str, Any]) -> None:
        """Delete what a training wrote for a model that is not to be published."""
        files.remove_tree(f"{self.url}/arrays/{model['id']}")
        kept = filter(None, (self.model, self.head.get("previous")))
        graphs = [*(self.holding(one).descriptor.graphs for one in kept)]
        graphs += self.head.get("graphs", {}).values()
        files.keep_only(f"{self.url}/encoder", (f"{one}.onnx" for own in graphs for one in own))
        self.remove_workspace("training")
