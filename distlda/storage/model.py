"""A trained model: JSON for what it is, and Zarr groups ("parts") for its numbers."""

from typing import Any

from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.folder import OwnedFolder


class ModelFolder(OwnedFolder):
    kind = "model"
    format = 2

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
    def part_urls(self) -> dict[str, str]:
        return {part: self.part_url(self.model["id"], part) for part in self.model["parts"]}

    def part_url(self, model_id: str, part: str) -> str:
        return f"{self.url}/arrays/{model_id}/{part}"

    def checkpoint_folder(self, fingerprint: str) -> str:
        """Where this training keeps its checkpoints. Those of any other are of no more use."""
        files.keep_only(f"{self.url}/training", [fingerprint])
        return f"{self.url}/training/{fingerprint}"

    def publish(self, model: dict[str, Any]) -> None:
        """Make `model` current. The one before it stays until the next, for runs that use it."""
        kept = [model, *([self.head["model"]] if "model" in self.head else [])]
        self.commit(model=model)
        files.keep_only(f"{self.url}/arrays", (m["id"] for m in kept))
        graphs = (
            g for one in kept for g in SavedDescriptor.from_json("", one["descriptor"]).graphs
        )
        files.keep_only(f"{self.url}/encoder", (f"{graph}.onnx" for graph in graphs))
        files.remove_tree(f"{self.url}/training")
