"""The descriptor that a step needs: one that the user names, or a model's own."""

from dataclasses import dataclass
from typing import Any, Protocol

from distlda.descriptors import registry
from distlda.errors import DistldaError, UsageError
from distlda.sources.reading import Reading
from distlda.storage.descriptor import TABLE, Identity, SavedDescriptor, form_of, label, members_of
from distlda.storage.store import FeatureStore


class Wanted(Protocol):
    def check(self, store: FeatureStore) -> None:
        """Refuse a store that was made with another."""

    def save(self, folder: str) -> SavedDescriptor: ...

    @property
    def wants_images(self) -> bool:
        """Whether a feature table would be of no use."""

    def reading(self, given: Reading) -> Reading: ...

    def check_table(self, identity: Identity) -> None:
        """Refuse a feature table with other columns."""


@dataclass(frozen=True)
class Named:
    """With no name, a store's own descriptor will do. `local` asks an encoder for its patches."""

    name: str | None
    weights: str | None
    settings: dict[str, Any]
    local: bool = False

    def __post_init__(self) -> None:
        if self.name:
            registry.check_settings(registry.split_names(self.name), self.settings)

    def settings_for(self, member: Identity) -> Any:
        """Those that were given, over those that a store was made with."""
        return registry.parse_settings(member["name"], member.get("settings", {}) | self.settings)

    def check(self, store: FeatureStore) -> None:
        assert store.descriptor is not None
        identity = store.descriptor.identity
        members = members_of(identity)
        kinds = [member["name"] for member in members]
        if identity["name"] == TABLE:
            self.check_table(identity)
            return
        names = registry.split_names(self.name) if self.name else kinds
        if kinds not in (list(map(registry.kind_of, names)), _local_kinds(names, self.local)):
            raise store.other_descriptor(str(self.name))
        registry.check_settings(kinds, self.settings)
        for name, member, weights in zip(names, members, self._folders(kinds), strict=True):
            path, kind = registry.path_of(name), member["name"]
            if weights or path or kind in map(registry.SETTING_KEYS.get, self.settings):
                if kind == "onnx" and not path:
                    raise UsageError("Those settings need the encoder: add --descriptor onnx:PATH.")
                descriptor, settings = registry.find_descriptor(kind), self.settings_for(member)
                wanted = descriptor.identify(name if path else kind, weights, settings)
                # A store goes on with the graph that it was made with, whatever its recipe.
                if wanted | {"recipe": member["recipe"]} != member:
                    raise store.other_descriptor(label(wanted))

    def check_settings(self, identity: Identity) -> None:
        """Refuse settings that these stored features do not have."""
        registry.check_settings([member["name"] for member in members_of(identity)], self.settings)
        for member in members_of(identity):
            stored = member.get("settings", {})
            if self.settings_for(member).model_dump(include=set(stored)) != stored:
                raise UsageError(f"The settings {', '.join(stored)} cannot vary within one store.")

    def save(self, folder: str) -> SavedDescriptor:
        names = _local_names(registry.split_names(self.name or registry.DEFAULT), self.local)
        registry.check_settings(names, self.settings)
        built = [
            registry.find_descriptor(name).build(name, weights, self.settings_for({"name": name}))
            for name, weights in zip(names, self._folders(names), strict=True)
        ]
        members, graphs = zip(*built, strict=True)
        joined = {"name": "+".join(m["name"] for m in members), "members": list(members)}
        return SavedDescriptor.save(folder, joined if len(names) > 1 else members[0], graphs)

    @property
    def wants_images(self) -> bool:
        return bool(self.name or self.weights or self.settings)

    def reading(self, given: Reading) -> Reading:
        return given

    def check_table(self, identity: Identity) -> None:
        if self.wants_images:
            raise UsageError(
                "A feature table brings its own features. Leave out the descriptor and its options."
            )

    def _folders(self, names: list[str]) -> list[str | None]:
        """Each member's weights. Where several have some, each has a subfolder of its name."""
        if self.weights is None:
            return [None] * len(names)
        families = {n: n.removesuffix(registry.PATCHES) for n in names if registry.is_pretrained(n)}
        if not families:
            raise UsageError(
                f"The descriptor {'+'.join(names)} has no pretrained weights. Leave out --weights."
            )
        several = len(set(families.values())) > 1
        folders = {
            n: f"{self.weights}/{f}" if several else self.weights for n, f in families.items()
        }
        return [folders.get(name) for name in names]


def _local_names(names: list[str], local: bool) -> list[str]:
    def patches(name: str) -> str:
        return name.removesuffix(registry.PATCHES) + registry.PATCHES

    return [
        patches(n) if local and registry.is_pretrained(n) and patches(n) not in names else n
        for n in names
    ]


def _local_kinds(names: list[str], local: bool) -> list[str]:
    return list(map(registry.kind_of, _local_names(names, local)))


@dataclass(frozen=True)
class OfModel:
    descriptor: SavedDescriptor

    def check(self, store: FeatureStore) -> None:
        assert store.descriptor is not None
        if not comparable(self.descriptor.identity, store.descriptor.identity):
            raise store.other_descriptor(label(self.descriptor.identity))

    def save(self, folder: str) -> SavedDescriptor:
        if self.descriptor.identity["name"] == TABLE:
            raise UsageError("This model was trained on a feature table. Give it one, not images.")
        return self.descriptor.copy_to(folder)

    @property
    def wants_images(self) -> bool:
        return self.descriptor.identity["name"] != TABLE

    def reading(self, given: Reading) -> Reading:
        if self.wants_images or given.features:
            return given
        columns = [member["name"] for member in self.descriptor.identity["members"]]
        return given.model_copy(update={"features": columns})

    def check_table(self, identity: Identity) -> None:
        ours = self.descriptor.identity
        if not comparable(ours, identity):
            other = "other columns" if label(ours) == label(identity) else label(identity)
            raise DistldaError(
                f"This model was trained on {label(ours)}, and the SOURCE has {other}."
            )


def comparable(ours: Identity, theirs: Identity) -> bool:
    """Tables may differ in how many frames they have, and in the words of an open vocabulary."""
    if not ours["name"] == theirs["name"] == TABLE:
        return ours == theirs

    def essence(member: Identity) -> Any:
        if "columns" not in member:
            return member["name"], form_of(member), member["shape"][-1]
        return member["name"], member["closed"] and set(member["columns"])

    return list(map(essence, ours["members"])) == list(map(essence, theirs["members"]))
