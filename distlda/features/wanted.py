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
        """Raise if the store's features came from a different descriptor."""

    def save(self, folder: str) -> SavedDescriptor: ...

    @property
    def wants_images(self) -> bool:
        """Whether a feature table would be of no use."""

    def reading(self, given: Reading) -> Reading: ...

    def check_table(self, spec: DescriptorSpec) -> None:
        """Raise if a feature table with these columns is of no use."""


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

    def settings_for(self, block: BlockSpec) -> Any:
        """Those that were given, over those that a store was made with."""
        return registry.parse_settings(
            block.name, (block.encoding.settings if block.encoding else {}) | self.settings
        )

    def check(self, store: FeatureStore) -> None:
        spec = store.descriptor.spec
        blocks = spec.blocks
        kinds = [block.name for block in blocks]
        if spec.is_table:
            self.check_table(spec)
            return
        names = registry.split_names(self.name) if self.name else kinds
        if kinds not in (list(map(registry.kind_of, names)), _local_kinds(names, self.local)):
            raise store.other_descriptor(str(self.name))
        registry.check_settings(kinds, self.settings)
        folders = registry.weight_folders(kinds, self.weights)
        for name, block, weights in zip(names, blocks, folders, strict=True):
            path, kind = registry.path_of(name), block.name
            if weights or path or registry.settings_of(kind, self.settings):
                if kind == "onnx" and not path:
                    raise UsageError("Those settings need the encoder: add --descriptor onnx:PATH.")
                descriptor, settings = registry.find_descriptor(kind), self.settings_for(block)
                wanted = descriptor.identify(name if path else kind, weights, settings)
                if not _is_same_but_for_recipe(wanted, block):
                    raise store.other_descriptor(block_label(wanted))

    def check_settings(self, spec: DescriptorSpec) -> None:
        """Refuse settings that these stored features do not have."""
        registry.check_settings([block.name for block in spec.blocks], self.settings)
        for block in spec.blocks:
            stored = block.encoding.settings if block.encoding else {}
            if self.settings_for(block).model_dump(include=set(stored)) != stored:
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
        blocks, graphs = zip(*built, strict=True)
        return SavedDescriptor.save(folder, DescriptorSpec(blocks), graphs)

    @property
    def wants_images(self) -> bool:
        return bool(self.name or self.weights or self.settings)

    def reading(self, given: Reading) -> Reading:
        return given

    def check_table(self, spec: DescriptorSpec) -> None:
        if self.wants_images:
            raise UsageError(
                "A feature table brings its own features. Leave out the descriptor and its options."
            )


def _is_same_but_for_recipe(wanted: BlockSpec, stored: BlockSpec) -> bool:
    """A store goes on with the graph that it was made with, whatever its recipe."""
    assert wanted.encoding is not None
    assert stored.encoding is not None
    changes: Any = {"encoding": replace(wanted.encoding, recipe=stored.encoding.recipe)}
    return replace(wanted, **changes) == stored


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
        columns = [block.name for block in self.descriptor.spec.blocks]
        return given.model_copy(update={"features": columns})

    def check_table(self, spec: DescriptorSpec) -> None:
        ours = self.descriptor.spec
        if not ours.is_comparable(spec):
            other = "other columns" if ours.label == spec.label else spec.label
            raise DistldaError(
                f"This model was trained on {ours.label}, and the SOURCE has {other}."
            )
