"""What is to be trained: one method on one descriptor, with the settings of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from distlda.descriptors import registry
from distlda.descriptors.settings import ConversionSettings
from distlda.features.gathering import Features
from distlda.features.wanted import Named
from distlda.methods.interface import Method
from distlda.methods.registry import find_method
from distlda.methods.settings import MethodSettings
from distlda.storage.specs import DescriptorSpec
from distlda.validation import unknown


@dataclass(frozen=True)
class Learning:
    """What a command says of all the models that it trains."""

    weights: str | None = None
    untagged_as_negative: bool = False
    tags: Mapping[str, str] = field(default_factory=dict)  # to learn too, each with a description
    skip_tags: Sequence[str] = ()
    partition_rows: int | None = None


@dataclass(frozen=True)
class Plan:
    name: str
    method: Method
    settings: MethodSettings
    conversion: ConversionSettings
    wanted: Named
    learning: Learning

    @staticmethod
    def keys_taken(method: str) -> list[str]:
        own = find_method(method).Settings.keys_taken()
        return [*own, *ConversionSettings.keys_taken(), *registry.SETTING_KEYS]

    @classmethod
    def of(
        cls,
        learning: Learning,
        name: str,
        descriptor: str | None,
        values: Mapping[str, Any],
        where: str,
    ) -> "Plan":
        """`values` are the settings of all kinds, and `where` names them in an error."""
        method, known = find_method(name), cls.keys_taken(name)
        for key in values.keys() - set(known):
            raise unknown("key", key, known, where)

        def among(keys: Any) -> dict[str, Any]:
            return {key: value for key, value in values.items() if key in keys}

        patches = method.INPUT == "counts"
        return cls(
            name,
            method,
            method.Settings.parse(among(method.Settings.keys_taken()), where),
            ConversionSettings.parse(among(ConversionSettings.keys_taken()), where),
            Named(descriptor, learning.weights, among(registry.SETTING_KEYS), patches),
            learning,
        )

    @property
    def tagged_only(self) -> bool:
        return self.method.USES_TAGS and not self.learning.untagged_as_negative

    @property
    def needs_tagged(self) -> bool:
        return self.method.USES_TAGS and not self.learning.tags

    def untagged_wanted(self, spec: DescriptorSpec, tagged: int) -> int:
        """How many untagged images are worth encoding, for a plan that is `tagged_only`."""
        return 0

    def outline(self, features: Features) -> list[Any]:
        """All that the model depends on."""
        settings = (dict(self.settings), dict(self.conversion), self.wanted.settings)
        tags = (self.tagged_only, self.learning.tags, self.learning.skip_tags)
        stored = (features.rows.names, features.descriptor.spec.to_json(), features.untagged_share)
        return [self.name, *stored, *settings, *tags]
