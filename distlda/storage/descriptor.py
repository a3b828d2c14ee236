"""The descriptor as a store or a model keeps it, so that workers need no model hub."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from distlda.errors import DamageError
from distlda.storage import files
from distlda.storage.blocks import TYPICAL_ENTRIES, Form, Layout

Identity = dict[str, Any]
TABLE = "table"


def members_of(identity: Identity) -> list[Identity]:
    """One for each block: a joined descriptor's parts, or a feature table's columns."""
    return identity.get("members", [identity])


def form_of(member: Identity) -> Form:
    """A `shape` is (width,), pixels, or (frames of a typical item, width)."""
    if "columns" in member:
        return "counts"
    return "frames" if len(member["shape"]) == 2 else "dense"


def label(identity: Identity) -> str:
    if identity["name"] == TABLE:
        return f"{TABLE} ({', '.join(map(_column_label, identity['members']))})"
    if "members" in identity:
        return "+".join(map(label, identity["members"]))
    details = [f"{key} {value}" for key, value in identity.get("settings", {}).items()]
    if "weights" in identity:
        details.append(f"weights {identity['weights'][:8]}, recipe {identity['recipe']}")
    return identity["name"] + (f" ({', '.join(details)})" if details else "")


def _column_label(member: Identity) -> str:
    width = len(member["columns"]) if "columns" in member else member["shape"][-1]
    return f"{member['name']}: {width:,} wide"


def _row_bytes(member: Identity) -> int:
    if "columns" in member:
        return 8 * min(len(member["columns"]) + 1, TYPICAL_ENTRIES)
    return math.prod(member["shape"]) * np.dtype(member["dtype"]).itemsize


@dataclass(frozen=True)
class SavedDescriptor:
    """`identity` is equal exactly where features are comparable.

    `graph` is a file's SHA-256. An identity with members has a list of them, or none.
    """

    folder: str
    identity: Identity
    graph: str | list[str | None] | None

    @classmethod
    def save(
        cls, folder: str, identity: Identity, graphs: Sequence[bytes | None]
    ) -> "SavedDescriptor":
        digests = [graph and hashlib.sha256(graph).hexdigest() for graph in graphs]
        saved = cls(folder, identity, digests if "members" in identity else digests[0])  # type: ignore[arg-type]
        for member, graph in zip(saved.members, graphs, strict=True):
            if graph is not None:
                files.write(member.graph_url, graph)
        return saved

    @property
    def members(self) -> list["SavedDescriptor"]:
        identities = members_of(self.identity)
        graphs = self.graph if isinstance(self.graph, list) else [self.graph] * len(identities)
        return [
            SavedDescriptor(self.folder, *pair) for pair in zip(identities, graphs, strict=True)
        ]

    @property
    def graph_url(self) -> str:
        return f"{self.folder}/encoder/{self.graph}.onnx"

    @property
    def layout(self) -> Layout:
        members = members_of(self.identity)
        return Layout(tuple(map(form_of, members)), sum(map(_row_bytes, members)))

    def read_graph(self) -> bytes | None:
        if self.graph is None:
            return None
        data = files.read_own(self.graph_url)
        if hashlib.sha256(data).hexdigest() != self.graph:
            raise DamageError(self.graph_url, "damaged")
        return data

    def copy_to(self, folder: str) -> "SavedDescriptor":
        return self.save(folder, self.identity, [member.read_graph() for member in self.members])

    def to_json(self) -> dict[str, Any]:
        return {"identity": self.identity, "graph": self.graph}
