"""The settings of the encoders. docs/descriptors.md explains each."""

from typing import Annotated, Any

from pydantic import BeforeValidator, Field, PositiveFloat

from distlda.validation import Validated


def _three(value: Any) -> Any:
    values = value.strip("[]() ").replace(",", " ").split() if isinstance(value, str) else value
    values = list(values) if isinstance(values, list | tuple) else [values]
    return values * 3 if len(values) == 1 else values


class PretrainedSettings(Validated):
    resolution: int | None = Field(None, ge=8, le=1024)


class OnnxSettings(Validated):
    input_size: int = Field(224, ge=8, le=2048)
    input_mean: Annotated[list[float], BeforeValidator(_three)] = Field(
        [0.485, 0.456, 0.406], min_length=3, max_length=3
    )
    input_std: Annotated[list[PositiveFloat], BeforeValidator(_three)] = Field(
        [0.229, 0.224, 0.225], min_length=3, max_length=3
    )
    output: str = ""
