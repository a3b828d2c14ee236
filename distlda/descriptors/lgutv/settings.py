"""LGUTV's settings. docs/lgutv.md explains each."""

from pydantic import Field

from distlda.validation import Validated


class Settings(Validated):
    height: int = Field(128, ge=8, le=512)
    width: int = Field(192, ge=8, le=512)
    groups: int = Field(5, ge=1, le=32)
    neighbours: int = Field(10, ge=1, le=100)
    smoothness: float = Field(0.1, ge=0, alias="lambda")
    core_height: int = Field(4, ge=1, le=8)
    core_width: int = Field(4, ge=1, le=8)
    core_channels: int = Field(8, ge=1, le=9)

    @property
    def ranks(self) -> tuple[int, int, int]:
        return self.core_channels, self.core_height, self.core_width
