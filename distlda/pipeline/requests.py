"""What each step takes. The command line, Python and job files are all checked here."""

import os
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from distlda.errors import UsageError
from distlda.storage.files import to_url
from distlda.validation import Validated


def _as_text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _as_share(value: Any) -> Any:
    text = str(value).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise UsageError(f"give a share such as 0.05 or 5%, not {text}")
    return share


Url = Annotated[str, BeforeValidator(_as_text), AfterValidator(to_url)]
PATH_KEYS = ("source", "store", "model", "out", "weights")


class Options(Validated):
    """What every step takes."""

    workers: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"] | None = None
    scheduler: str | None = None
    max_failures: Annotated[float, BeforeValidator(_as_share)] = 0.05
    retry_failed: bool = False
    tags_column: str = "tags"
    partition_rows: int | None = Field(None, ge=1)
    # A run takes two leases, and a dead one must not block the next for more than a minute.
    lease_timeout: float = Field(20.0, gt=0)
    decode_timeout: float = Field(60.0, gt=0)

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.scheduler and isinstance(self.workers, int):
            raise UsageError("give either workers or scheduler, not both")
        return self


class Request(Options):
    source: Url
    store: Url | None = None


class Ingest(Request):
    store: Url
    descriptor: str | None = None
    weights: Url | None = None
    settings: dict[str, Any] = Field(default_factory=dict)


class Train(Request):
    model: Url
    descriptor: str | None = None
    weights: Url | None = None
    method: str = "auto"
    settings: dict[str, Any] = Field(default_factory=dict)
    untagged_as_negative: bool = False


class Annotate(Request):
    model: Url
    out: Url
    top_k: int | None = Field(None, ge=1)
    threshold: float | None = Field(None, ge=0, le=1)

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.top_k is not None and self.threshold is not None:
            raise UsageError("give either top-k or threshold, not both")
        return self


class Evaluate(Request):
    model: Url
    untagged_as_negative: bool = False
