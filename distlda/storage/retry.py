"""Retries with back-off for storage errors that may pass."""

import errno
import math
import os
import random
import re
import time
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Concatenate, ParamSpec, TypeVar

from distlda.errors import DistldaError, UnreachableError

P = ParamSpec("P")
T = TypeVar("T")

DEFAULT_SECONDS = 120.0
FIRST_PAUSE, LONGEST_PAUSE = 0.2, 10.0
# What network disks give, and what s3fs makes of a busy server.
_ERRNOS = {errno.EIO, errno.EBUSY, errno.ESTALE, getattr(errno, "EREMOTEIO", errno.EIO)}
# By name, because botocore, aiohttp and azure-core are optional.
_CLASSES = {
    "ConnectionError",
    "TimeoutError",
    "HTTPClientError",
    "IncompleteReadError",
    "ClientConnectionError",
    "ClientPayloadError",
    "ChecksumError",
    "ServiceRequestError",
    "ServiceResponseError",
}
# A list of web addresses always has some whose host is gone, and waiting for each would take days.
_DEAD_HOST_CLASSES = {"ClientConnectorDNSError", "ClientConnectorCertificateError"}
_BUSY_STATUSES = (408, 429, 500, 502, 503, 504)
# gcsfs gives these two as plain errors, which have only these words at their start.
_GCSFS_WORDS = {"Bad Request": 400, "Forbidden": 403}


class RefusedError(DistldaError):
    """Storage answered, and will not do it. That says nothing of what a file holds."""


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    while error is not None:
        yield error
        error = error.__cause__


def _answer(error: BaseException) -> tuple[int | None, str]:
    """The HTTP status behind an error, and the service's own code for it."""
    for cause in _causes(error):
        response = getattr(cause, "response", None)
        if isinstance(response, dict):  # botocore
            status = response.get("ResponseMetadata", {}).get("HTTPStatusCode")
            return status, str(response.get("Error", {}).get("Code", ""))
        for name in ("status", "status_code", "code"):  # aiohttp, azure-core, gcsfs
            if re.fullmatch(r"[45]\d\d", status := str(getattr(cause, name, ""))):
                code = getattr(cause, "error_code", None) or ""
                return int(status), str(getattr(code, "value", code))
        if gcsfs_status := _GCSFS_WORDS.get(str(cause).partition(": ")[0]):
            return gcsfs_status, ""
    return None, ""


def _kinds(error: BaseException) -> set[str]:
    return {kind.__name__ for cause in _causes(error) for kind in type(cause).__mro__}


def is_transient(error: BaseException) -> bool:
    status, _ = _answer(error)
    if status in _BUSY_STATUSES:
        return True
    # s3fs gives EIO for every code that it does not know, so there the status decides.
    errnos = _ERRNOS - {errno.EIO} if status and status >= 300 else _ERRNOS
    has_errno = any(isinstance(c, OSError) and c.errno in errnos for c in _causes(error))
    return has_errno or bool(_kinds(error) & _CLASSES)


def is_absent(error: BaseException) -> bool:
    """Whether there is no such file. Over HTTP, fsspec says so of every lookup that fails."""
    status, _ = _answer(error)
    if status is not None:
        return status in (404, 410)
    return isinstance(error, FileNotFoundError | NotADirectoryError) and not is_transient(error)


def is_from_storage(error: BaseException) -> bool:
    """Whether reading failed, as against a parser's finding fault with what was read."""
    return (
        isinstance(error, PermissionError | FileNotFoundError | DistldaError)
        or bool(getattr(error, "errno", None) or _answer(error)[0])
        or is_transient(error)
    )


def _refusal(url: str, error: Exception) -> RefusedError | None:
    """What to tell the user, if a service turned the request down."""
    status, code = _answer(error)
    is_on_disk = "://" not in url or (getattr(error, "filename", None) and not status)
    if is_on_disk or isinstance(error, DistldaError) or is_absent(error):
        return None
    said = _in_short(error)
    if code in ("InvalidObjectState", "BlobArchived", "BlobBeingRehydrated"):
        return RefusedError(f"{url} is archived, as in Glacier ({said}). Restore it first.")
    if re.search(r"\bKMS\b|\bkms:|CloudKms", f"{code} {said}") and not is_transient(error):
        return RefusedError(f"The key that encrypts {url} cannot be used ({said}). Check the key.")
    if status == 507 or "StorageFull" in code or "QuotaExceeded" in code:
        return RefusedError(f"There is no room for {url} ({said}). Free some, and run again.")
    if (
        status in (401, 403)
        or isinstance(error, PermissionError)
        or any(re.search("Credential|Authentication|RefreshError", kind) for kind in _kinds(error))
    ):
        return RefusedError(
            f"No access to {url} ({said}). Check the credentials in the environment."
        )
    # Callers act on the errors that have an errno of their own, such as FileExistsError.
    is_untranslated = not isinstance(error, OSError) or error.errno == errno.EIO
    is_turned_down = status and (is_untranslated or isinstance(error, FileNotFoundError))
    is_dead_host = url.startswith("http") and _kinds(error) & _DEAD_HOST_CLASSES
    if is_dead_host or (is_turned_down and not is_transient(error)):
        return RefusedError(f"The request for {url} failed ({said}).")
    return None


def _in_short(error: BaseException) -> str:
    # fsspec's FileNotFoundError holds only the URL, and its cause what happened.
    told = error.__cause__ if isinstance(error, FileNotFoundError) and error.__cause__ else error
    return " ".join(str(told).split())[:300] or type(told).__name__


def retried(operation: Callable[Concatenate[str, P], T]) -> Callable[Concatenate[str, P], T]:
    """Retry a repeatable operation whose first argument is a URL."""

    @wraps(operation)
    def run(url: str, /, *args: P.args, **kwargs: P.kwargs) -> T:
        seconds = float(os.environ.get("DISTLDA_RETRY_SECONDS", DEFAULT_SECONDS))
        deadline, pause = math.inf, FIRST_PAUSE
        while True:
            try:
                return operation(url, *args, **kwargs)
            except Exception as error:
                if refusal := _refusal(url, error):
                    raise refusal from None
                if is_absent(error) and not isinstance(error, OSError):  # from azure-core
                    raise FileNotFoundError(errno.ENOENT, _in_short(error), url) from None
                if not is_transient(error):
                    raise
                # From the first failure, since reading a large file may itself take longer.
                deadline = min(deadline, time.monotonic() + seconds)
                if time.monotonic() >= deadline:
                    raise UnreachableError(
                        f"Storage did not answer for {url} within {seconds:g} s "
                        f"({_in_short(error)}). Run the same command again to resume."
                    ) from None
            time.sleep(random.uniform(0, pause))
            pause = min(2 * pause, LONGEST_PAUSE)

    return run
