"""csGM-LDA's settings. docs/methods.md explains each."""

from typing import ClassVar, Literal

from pydantic import Field

from distlda.methods.settings import MAX_TOPICS, MethodSettings

TEMPERATURES = ("temperature", "topic_temperature")


class Settings(MethodSettings):
    SEARCHED: ClassVar = {
        "temperature": (2.5, 1.4),
        "topic_temperature": (10.0, 1.7),
        "whitening_ridge": (0.3, 2.5),
        "mean_prior": (60.0, 4.0),
        "offset_prior": (3.0, 3.0),
        "variance_prior": (1000.0, 10.0),
        "tag_smoothing": (10.0, 4.0),
    }
    TUNED: ClassVar = {"topics": (1, 4, 16, 64)}

    topics: int | None = Field(None, ge=1, le=MAX_TOPICS)
    iterations: int | None = Field(None, ge=0)
    keep: Literal["best", "last"] = "best"
    shortlist: int = Field(8, ge=0)
    alpha_cap: float = Field(0.01, ge=1e-5)

    whiten: bool = True
    components: int = Field(768, ge=1)
    whitening_ridge: float | None = Field(None, ge=0)

    mean_prior: float | None = Field(None, ge=0)
    offset_prior: float | None = Field(None, ge=0)
    variance_prior: float | None = Field(None, ge=0)
    variance_floor: float = Field(1.0, ge=1e-6)
    tag_smoothing: float | None = Field(None, ge=0)

    scoring: Literal["odds", "monte-carlo"] = "odds"
    samples: int = Field(64, ge=1, le=1024)
    temperature: float | None = Field(None, gt=0)
    topic_temperature: float | None = Field(None, gt=0)
