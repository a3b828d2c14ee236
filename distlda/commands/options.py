"""The kinds of values that commands take, and the options that several commands share.

A request's field is declared once. It gives the Python keyword and its documentation, the option on
the command line and its help, and the key in a job file. Nothing heavy is imported here, so that
`--help` is quick.
"""

import os
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from distlda.errors import UsageError
from distlda.sources.reading import Reading, Texts
from distlda.validation import Validated


def option(default: Any, metavar: str, text: str, *flags: str, **checks: Any) -> Any:
    """`flags` replace the option's usual spelling, which is its name with hyphens."""
    extra: Any = {"metavar": metavar, "flags": list(flags)}
    return Field(default, description=text, json_schema_extra=extra, **checks)


def flag(text: str) -> Any:
    return Field(False, description=text)


def argument(text: str, **checks: Any) -> Any:
    return Field(description=text, **checks)


def _as_text(path: Any) -> Any:
    return os.fspath(path) if isinstance(path, os.PathLike) else path


def _as_url(path: str) -> str:
    from distlda.storage.files import to_url

    return to_url(path)


def _as_share(value: Any) -> Any:
    text = str(value).strip()
    try:
        share = float(text.removesuffix("%")) / (100 if text.endswith("%") else 1)
    except ValueError:
        share = -1
    if not 0 <= share <= 1:
        raise UsageError(f"give a share such as 0.05 or 5%, not {text}")
    return share


def _split_commas(names: list[str]) -> list[str]:
    return list(dict.fromkeys(part.strip() for name in names for part in name.split(",")))


_URL = AfterValidator(_as_url)
Url = Annotated[str, BeforeValidator(_as_text), _URL]
PathOrName = Annotated[str, BeforeValidator(_as_text)]
Share = Annotated[float, BeforeValidator(_as_share)]
Names = Annotated[Texts, AfterValidator(_split_commas)]


class Request(Validated):
    """All that one command is asked to do. Its docstring is the command's help."""

    ARGUMENTS: ClassVar[tuple[str, ...]] = ()  # given by position, in this order
    EXAMPLE: ClassVar[str]  # the words after the command's name
    HEADING: ClassVar[str]  # in the help, above the options that this class declares

    @classmethod
    def path_keys(cls) -> list[str]:
        """The keys whose values are paths."""
        return [
            field.alias or name
            for name, field in cls.model_fields.items()
            if _URL in field.metadata or Url in getattr(field.annotation, "__args__", ())
        ]


class Running(Request):
    """Where a command's tasks run."""

    HEADING = "Where it runs"
    workers: Annotated[int, Field(ge=1, le=1024)] | Literal["auto"] | None = option(
        None, "N", "Start N worker processes. [default: one per core]"
    )
    scheduler: str | None = option(None, "ADDRESS", "Join this Dask cluster instead.")
    # A run takes two leases, and a dead one must not block the next for more than a minute.
    lease_timeout: float = option(20.0, "SECONDS", "When a silent run counts as dead.", gt=0)

    @model_validator(mode="after")
    def _one_cluster(self) -> Self:
        if self.scheduler and isinstance(self.workers, int):
            raise UsageError("give either workers or scheduler, not both")
        return self


class Encodes(Running):
    """How the work on images and features is done."""

    HEADING = Running.HEADING
    provider: str = option("cpu", "NAME", "Where the encoder runs, such as cuda.")
    partition_rows: int | None = option(
        None, "N", "Rows of features in a task. [default: by their size]", ge=1
    )


class Gathers(Reading, Encodes):
    """What every command that reads a SOURCE takes."""

    HEADING = "When images fail"
    force: bool = flag("Go on although images are gone or failing, or a new model is worse.")
    max_failures: Share = option(0.05, "SHARE", "Exit with 1 if more of the images fail.")
    retry_failed: bool = flag("Try again the files known to be corrupt.")
    decode_timeout: float = option(60.0, "SECONDS", "When to give up on one image.", gt=0)

    @property
    def reading(self) -> Reading:
        return Reading(**self.model_dump(include=set(Reading.model_fields), exclude_unset=True))
