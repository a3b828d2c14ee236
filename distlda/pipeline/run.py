"""What every step shares: its engine, the folders that it writes, and its summary."""

import hashlib
import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

from distlda import __version__
from distlda.engine.engine import Engine
from distlda.errors import DistldaError, TooManyFailuresError
from distlda.pipeline.requests import Request
from distlda.sources.decoder import close_idle_decoders
from distlda.storage.folder import HEAD, OwnedFolder
from distlda.storage.index import Index, Partition

Folder = TypeVar("Folder", bound=OwnedFolder)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def fingerprint(*inputs: Any) -> str:
    """Equal for two runs only if one may resume the other."""
    return hashlib.blake2b(json.dumps([__version__, *inputs]).encode(), digest_size=12).hexdigest()


class Run:
    def __init__(self, request: Request, output: OwnedFolder | None, exits: ExitStack) -> None:
        self.request = request
        self.output = output
        self.exits = exits
        self.engine = Engine(request.workers, request.scheduler)
        self.too_many_failures: str | None = None
        self.summary: dict[str, Any] = {
            "command": type(request).__name__.lower(),
            "distlda": __version__,
            "started": now(),
            "source": request.source,
            "seconds": {},
        }

    @contextmanager
    def stage(self, name: str) -> Iterator[None]:
        started = time.monotonic()
        try:
            yield
        finally:
            self.summary["seconds"][name] = round(time.monotonic() - started, 3)

    def claim(self, folder: Folder) -> Folder:
        return self.exits.enter_context(folder.claim(self.request.lease_timeout))

    def check_visible(self, folder: OwnedFolder) -> None:
        self.engine.check_visible(f"{folder.url}/{HEAD}", folder.url)

    def partitions(
        self, index: Index, most_rows: int, tagged_only: bool = False
    ) -> list[Partition]:
        return index.partitions(self.request.partition_rows or most_rows, tagged_only)


@contextmanager
def start_run(request: Request, output: OwnedFolder | None) -> Iterator[Run]:
    """Claims `output`, and leaves the summary there however the run ends."""
    with ExitStack() as exits:
        run = Run(request, output, exits)
        exits.callback(close_idle_decoders)
        if output is not None:
            run.claim(output)
        try:
            with run.stage("total"), run.engine:
                if output is not None:
                    run.check_visible(output)
                yield run
            if run.too_many_failures:
                raise TooManyFailuresError(run.too_many_failures, run.summary)
        except Exception as error:
            run.summary["error"] = str(error)
            # The summary must not hide the error, which may be that storage is down.
            with suppress(DistldaError, OSError):
                _leave_summary(run)
            raise
        _leave_summary(run)


def _leave_summary(run: Run) -> None:
    if run.output is not None:
        run.output.write_summary(run.summary)
