"""The base of all settings, which turns a misspelt key into a one-line error."""

from collections.abc import Collection, Mapping
from difflib import get_close_matches
from typing import Any, Self

from pydantic import BaseModel, ConfigDict, ValidationError

from distlda.errors import UsageError


class Validated(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def keys_taken(cls) -> list[str]:
        return [field.alias or name for name, field in cls.model_fields.items()]

    @classmethod
    def parse(cls, values: Mapping[str, Any], where: str) -> Self:
        """Validate `values`. `where` names them in an error."""
        for key in values:
            if key not in cls.keys_taken():
                raise unknown("key", key, cls.keys_taken(), where)
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            key = f"{first['loc'][0]}: " if first["loc"] else ""
            problem = first["msg"].removeprefix("Value error, ")
            raise UsageError(f"{where}: {key}{problem}.") from None


def unknown(kind: str, name: str, known: Collection[str], where: str = "") -> UsageError:
    close = get_close_matches(name, list(known), n=1)
    advice = f"Did you mean {close[0]!r}?" if close else f"Choose from {', '.join(known)}."
    place = f" in {where}" if where else ""
    return UsageError(f"Unknown {kind} {name!r}{place}. {advice}")
