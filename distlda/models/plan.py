"""What is to be trained: one method on one descriptor, with the settings of each."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from distlda.descriptors import registry
from distlda.descriptors.settings import ConversionSettings
from distlda.features.gathering import Features
from distlda.features.wanted import Named
from distlda.keywords.decisions import Decisions
from distlda.methods.interface import Method
from distlda.methods.registry import find_method
from distlda.methods.settings import MethodSettings
from distlda.models.names import NameSettings, can_read_names
from distlda.storage.specs import DescriptorSpec
from distlda.validation import unknown

# This many untagged images show what the collection looks like, which names need. With many tagged
# images those show it, and the untagged ones add nothing for the time that encoding them takes.
UNTAGGED_IMAGES, UNTAGGED_HELP_BELOW = 2500, 1250


@dataclass(frozen=True)
class Learning:
    """What a command says of all the models that it trains."""

    weights: str | None = None
    untagged_as_negative: bool = False
    tags: Mapping[str, str] = field(default_factory=dict)  # to learn too, each with a description
    skip_tags: Sequence[str] = ()
    partition_rows: int | None = None
    exclusive: bool | None = None  # whether the tags are exclusive classes; None to find out
    decisions: Decisions = field(default_factory=dict)
    labels: str | None = None  # "complete" or "incomplete"


@dataclass(frozen=True)
class Plan:
    name: str
    method: Method
    settings: MethodSettings
    conversion: ConversionSettings
    naming: NameSettings
    wanted: Named
    learning: Learning

    @staticmethod
    def keys_taken(method: str) -> list[str]:
        own = find_method(method).Settings.keys_taken()
        shared = [*ConversionSettings.keys_taken(), *NameSettings.keys_taken()]
        return [*own, *shared, *registry.SETTING_KEYS]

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
            NameSettings.parse(among(NameSettings.keys_taken()), where),
            Named(descriptor, learning.weights, among(registry.SETTING_KEYS), patches),
            learning,
        )

    @property
    def tagged_only(self) -> bool:
        return self.method.USES_TAGS and not self.learning.untagged_as_negative

    @property
    def needs_tagged(self) -> bool:
        return self.method.USES_TAGS and not (self.learning.tags or self.learning.decisions)

    def reads_names(self, spec: DescriptorSpec) -> bool:
        return self.method.READS_NAMES and self.naming.names and can_read_names(spec)

    def untagged_wanted(self, spec: DescriptorSpec, tagged: int) -> int:
        """How many untagged images are worth encoding, for a plan that is `tagged_only`."""
        if not self.reads_names(spec) or len(spec.blocks) > 1 or tagged >= UNTAGGED_HELP_BELOW:
            return 0
        return UNTAGGED_IMAGES

    def outline(self, features: Features) -> list[Any]:
        """All that the model depends on."""
        settings = (dict(self.settings), dict(self.conversion), self.wanted.settings)
        tags = (self.tagged_only, self.naming.names, self.learning.tags, self.learning.skip_tags)
        stored = (features.rows.names, features.descriptor.spec.to_json(), features.untagged_share)
        return [self.name, *stored, *settings, *tags, self.learning.exclusive]
