"""Retries with back-off for storage errors that may pass."""

import errno
import os
import random
import time
from collections.abc import Callable
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from distlda.errors import DistldaError, UnreachableError

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_SECONDS = 120.0
FIRST_PAUSE, LONGEST_PAUSE = 0.2, 10.0
# s3fs turns HTTP 500 into EREMOTEIO, 503 into EBUSY, and codes unknown to it (502, 504) into EIO.
_ERRNOS = {errno.EIO, errno.EBUSY, errno.ESTALE, getattr(errno, "EREMOTEIO", errno.EIO)}
# By name, because botocore, aiohttp and azure-core are optional.
_CLASSES = {
    "ConnectionError",
    "TimeoutError",
    "HTTPClientError",
    "IncompleteReadError",
    "ClientConnectionError",
    "ClientPayloadError",
    "ServiceRequestError",
    "ServiceResponseError",
}


def is_transient(error: BaseException) -> bool:
    if any(kind.__name__ in _CLASSES for kind in type(error).__mro__):
        return True
    if isinstance(error, OSError) and error.errno in _ERRNOS:
        return True
    response = getattr(error, "response", None)
    if isinstance(response, dict):
        status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
        if status in (408, 429, 500, 502, 503, 504):
            return True
    return error.__cause__ is not None and is_transient(error.__cause__)


def retried(operation: Callable[Concatenate[str, P], T]) -> Callable[Concatenate[str, P], T]:
    """Retry a repeatable operation whose first argument is a URL."""

    @wraps(operation)
    def run(url: str, /, *args: P.args, **kwargs: P.kwargs) -> T:
        seconds = float(os.environ.get("DISTLDA_RETRY_SECONDS", DEFAULT_SECONDS))
        deadline, pause = time.monotonic() + seconds, FIRST_PAUSE
        while True:
            try:
                return operation(url, *args, **kwargs)
            except Exception as error:
                denied = isinstance(error, PermissionError) or "Credential" in type(error).__name__
                if denied and "://" in url:
                    raise DistldaError(
                        f"No access to {url} ({error}). Check the credentials in the environment."
                    ) from None
                if not is_transient(error):
                    raise
                if time.monotonic() > deadline:
                    raise UnreachableError(
                        f"Storage did not answer for {url} within {seconds:g} s ({error}). "
                        "Run the same command again to resume."
                    ) from None
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause, LONGEST_PAUSE)

    return run
