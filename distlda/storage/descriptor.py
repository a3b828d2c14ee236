"""The descriptor as a store or a model keeps it, so that workers need no model hub."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from distlda.errors import DamageError
from distlda.storage import files
from distlda.storage.specs import DescriptorSpec, Json


@dataclass(frozen=True)
class SavedDescriptor:
    folder: str
    spec: DescriptorSpec
    graphs: tuple[str | None, ...]  # for each block, the SHA-256 of its ONNX graph if it has one

    @classmethod
    def save(
        cls, folder: str, spec: DescriptorSpec, graphs: Sequence[bytes | None] | None = None
    ) -> "SavedDescriptor":
        graphs = graphs or [None] * len(spec.blocks)
        digests = tuple(hashlib.sha256(graph).hexdigest() if graph else None for graph in graphs)
        for digest, graph in zip(digests, graphs, strict=True):
            if graph:
                files.write(_graph_url(folder, digest), graph)
        return cls(folder, spec, digests)

    def read_graph(self, block: int) -> bytes | None:
        if (digest := self.graphs[block]) is None:
            return None
        url = _graph_url(self.folder, digest)
        data = files.read_own(url)
        if hashlib.sha256(data).hexdigest() != digest:
            raise DamageError(url, "damaged")
        return data

    def graph_bytes(self) -> int:
        found = (files.stat(_graph_url(self.folder, digest)) for digest in self.graphs if digest)
        return sum(info["size"] for info in found if info)

    def copy_to(self, folder: str) -> "SavedDescriptor":
        for block, digest in enumerate(self.graphs):
            if graph := self.read_graph(block):
                files.write(_graph_url(folder, digest), graph)
        return SavedDescriptor(folder, self.spec, self.graphs)

    def to_json(self) -> Json:
        spec = self.spec.to_json()
        return {
            "identity": spec,
            "graph": list(self.graphs) if "members" in spec else self.graphs[0],
        }

    @classmethod
    def from_json(cls, folder: str, saved: Json) -> "SavedDescriptor":
        spec, graph = DescriptorSpec.from_json(saved["identity"]), saved["graph"]
        graphs = graph if isinstance(graph, list) else [graph] * len(spec.blocks)
        return cls(folder, spec, tuple(graphs))


def _graph_url(folder: str, digest: str | None) -> str:
    return f"{folder}/encoder/{digest}.onnx"
