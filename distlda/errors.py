"""Errors that a user can act on. Each message is one line that says what to do."""

from typing import Any


class DistldaError(Exception):
    """The run cannot go on."""


class UsageError(DistldaError, ValueError):
    """An option or a setting is wrong."""


class UnclearTagsError(DistldaError):
    """A source's tags can be read in more than one way, or not at all."""


class BadRowError(DistldaError):
    """Raised with a row's position and its problem, for a caller that knows its name."""


class DamageError(DistldaError):
    """A file that distlda wrote is missing or corrupt."""

    def __init__(self, url: str, state: str, advice: str | None = None) -> None:
        super().__init__(url, state, advice)

    def __str__(self) -> str:
        url, state, advice = self.args
        usual = "Restore it from a backup, or make the store or model again at another path."
        return f"{url} is {state}. {advice or usual}"


class TooManyFailuresError(DistldaError):
    """More images failed than `max_failures` allows. `summary` says what the run did."""

    def __init__(self, message: str, summary: dict[str, Any]) -> None:
        super().__init__(message, summary)
        self.summary = summary

    def __str__(self) -> str:
        return self.args[0]


class StoppedError(TooManyFailuresError):
    """So many images are gone or have failed that the run left its output as it was."""


class UnreachableError(DistldaError):
    """Storage did not answer, retries included."""
