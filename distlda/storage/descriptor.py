"""The descriptor as a store or a model keeps it, so that workers need no model hub."""

import hashlib
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from distlda.errors import DamageError
from distlda.storage import files


@dataclass(frozen=True)
class SavedDescriptor:
    """`identity` is equal exactly where features are comparable. `graph` is a file's SHA-256."""

    folder: str
    identity: dict[str, Any]
    graph: str | None

    @classmethod
    def save(cls, folder: str, identity: dict[str, Any], graph: bytes | None) -> "SavedDescriptor":
        saved = cls(folder, identity, None if graph is None else hashlib.sha256(graph).hexdigest())
        if graph is not None:
            files.write(saved.graph_url, graph)
        return saved

    @property
    def graph_url(self) -> str:
        return f"{self.folder}/encoder/{self.graph}.onnx"

    @property
    def row_bytes(self) -> int:
        return math.prod(self.identity["shape"]) * np.dtype(self.identity["dtype"]).itemsize

    @property
    def label(self) -> str:
        details = [f"{key} {value}" for key, value in self.identity.get("settings", {}).items()]
        if "weights" in self.identity:
            details.append(f"weights {self.identity['weights'][:8]}")
        return self.identity["name"] + (f" ({', '.join(details)})" if details else "")

    def read_graph(self) -> bytes | None:
        if self.graph is None:
            return None
        data = files.read_own(self.graph_url)
        if hashlib.sha256(data).hexdigest() != self.graph:
            raise DamageError(self.graph_url, "damaged")
        return data

    def copy_to(self, folder: str) -> "SavedDescriptor":
        return self.save(folder, self.identity, self.read_graph())

    def to_json(self) -> dict[str, Any]:
        return {"identity": self.identity, "graph": self.graph}
