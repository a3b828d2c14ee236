"""The descriptor that a step needs: one that the user names, or a model's own."""

from dataclasses import dataclass, replace
from typing import Any, Protocol

from distlda.descriptors import registry
from distlda.errors import DistldaError, UsageError
from distlda.sources.reading import Reading
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.specs import BlockSpec, DescriptorSpec, block_label
from distlda.storage.store import FeatureStore


class Wanted(Protocol):
    def check(self, store: FeatureStore) -> None:
        """Refuse a store that was made with another."""

    def save(self, folder: str) -> SavedDescriptor: ...

    @property
    def wants_images(self) -> bool:
        """Whether a feature table would be of no use."""

    def reading(self, given: Reading) -> Reading: ...

    def check_table(self, identity: DescriptorSpec) -> None:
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

    def settings_for(self, member: BlockSpec) -> Any:
        """Those that were given, over those that a store was made with."""
        return registry.parse_settings(
            member.name, (member.encoding.settings if member.encoding else {}) | self.settings
        )

    def check(self, store: FeatureStore) -> None:
        assert store.descriptor is not None
        identity = store.descriptor.spec
        members = identity.blocks
        kinds = [member.name for member in members]
        if identity.is_table:
            self.check_table(identity)
            return
        names = registry.split_names(self.name) if self.name else kinds
        if kinds not in (list(map(registry.kind_of, names)), _local_kinds(names, self.local)):
            raise store.other_descriptor(str(self.name))
        registry.check_settings(kinds, self.settings)
        for name, member, weights in zip(
            names, members, registry.weight_folders(kinds, self.weights), strict=True
        ):
            path, kind = registry.path_of(name), member.name
            if weights or path or registry.settings_of(kind, self.settings):
                if kind == "onnx" and not path:
                    raise UsageError("Those settings need the encoder: add --descriptor onnx:PATH.")
                descriptor, settings = registry.find_descriptor(kind), self.settings_for(member)
                wanted = descriptor.identify(name if path else kind, weights, settings)
                # A store goes on with the graph that it was made with, whatever its recipe.
                if (
                    replace(
                        wanted, encoding=replace(wanted.encoding, recipe=member.encoding.recipe)
                    )
                    != member
                ):
                    raise store.other_descriptor(block_label(wanted))

    def check_settings(self, identity: DescriptorSpec) -> None:
        """Refuse settings that these stored features do not have."""
        registry.check_settings([member.name for member in identity.blocks], self.settings)
        for member in identity.blocks:
            stored = member.encoding.settings if member.encoding else {}
            if self.settings_for(member).model_dump(include=set(stored)) != stored:
                raise UsageError(f"The settings {', '.join(stored)} cannot vary within one store.")

    def save(self, folder: str) -> SavedDescriptor:
        names = _local_names(
            registry.split_names(self.name or registry.default_name(self.weights)), self.local
        )
        registry.check_settings(names, self.settings)
        built = [
            registry.find_descriptor(name).build(
                name, weights, registry.parse_settings(name, self.settings)
            )
            for name, weights in zip(
                names, registry.weight_folders(names, self.weights), strict=True
            )
        ]
        members, graphs = zip(*built, strict=True)
        return SavedDescriptor.save(folder, DescriptorSpec(members), graphs)

    @property
    def wants_images(self) -> bool:
        return bool(self.name or self.weights or self.settings)

    def reading(self, given: Reading) -> Reading:
        return given

    def check_table(self, identity: DescriptorSpec) -> None:
        if self.wants_images:
            raise UsageError(
                "A feature table brings its own features. Leave out the descriptor and its options."
            )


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
        if not self.descriptor.spec.is_comparable(store.descriptor.spec):
            raise store.other_descriptor(self.descriptor.spec.label)

    def save(self, folder: str) -> SavedDescriptor:
        if self.descriptor.spec.is_table:
            raise UsageError("This model was trained on a feature table. Give it one, not images.")
        return self.descriptor.copy_to(folder)

    @property
    def wants_images(self) -> bool:
        return not self.descriptor.spec.is_table

    def reading(self, given: Reading) -> Reading:
        if self.wants_images or given.features:
            return given
        columns = [member.name for member in self.descriptor.spec.blocks]
        return given.model_copy(update={"features": columns})

    def check_table(self, identity: DescriptorSpec) -> None:
        ours = self.descriptor.spec
        if not ours.is_comparable(identity):
            other = "other columns" if ours.label == identity.label else identity.label
            raise DistldaError(
                f"This model was trained on {ours.label}, and the SOURCE has {other}."
            )
