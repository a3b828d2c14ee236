"""What every step shares: its engine, the folders that it writes, and its summary."""

import copy
import hashlib
import json
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from typing import Any, TypeVar

import pyarrow as pa

from distlda import __version__
from distlda.engine.engine import Engine
from distlda.errors import DistldaError, TooManyFailuresError, UsageError
from distlda.pipeline.requests import Request
from distlda.sources.decoder import close_idle_decoders
from distlda.sources.kinds import check_source
from distlda.storage import files
from distlda.storage.folder import HEAD, OwnedFolder
from distlda.storage.index import Index, Partition

Folder = TypeVar("Folder", bound=OwnedFolder)


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


def fingerprint(*inputs: Any) -> str:
    """Equal for two runs only if one may resume the other."""
    return hashlib.blake2b(
        json.dumps([__version__, *inputs], default=str).encode(), digest_size=12
    ).hexdigest()


class Run:
    def __init__(self, request: Request, output: OwnedFolder | None, exits: ExitStack) -> None:
        self.request = request
        self.output = output
        self.exits = exits
        self.engine = Engine(request.workers, request.scheduler)
        self.too_many_failures: str | None = None
        self.failures: list[pa.Table] = []
        self._claimed: dict[str, Any] = {}
        self._outer = self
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
        """Until the run ends. A folder that it holds already is given again."""
        if folder.url not in self._claimed:
            claim = folder.claim(self.request.lease_timeout)
            self._claimed[folder.url] = self.exits.enter_context(claim)
        elif type(self._claimed[folder.url]) is not type(folder):
            raise UsageError(
                f"{folder.url} is named as two different things. Give each its own path."
            )
        return self._claimed[folder.url]

    def temporary_folder(self) -> str:
        folder = files.to_url(self.exits.enter_context(tempfile.TemporaryDirectory("-distlda")))
        self.engine.check_visible(folder, "this machine's temporary folder; name a --store")
        return folder

    def scratch_beside(self, store: str) -> str:
        """A folder that the workers can see, until the run ends."""
        if self.request.scheduler is None and files.is_local(store):
            return self.temporary_folder()
        folder = f"{store}/scratch-{files.new_name()}"
        self.exits.callback(files.remove_tree, folder)
        return folder

    def inner(self, exits: ExitStack) -> "Run":
        """One of several rounds on the same engine, with its own summary and its own claims."""
        inner = copy.copy(self)
        inner.exits, inner._claimed, inner._outer = exits, {}, self
        inner.summary = {"command": self.summary["command"], "seconds": {}}
        return inner

    def report_to_outer(self, counts: dict[str, int]) -> None:
        outer = self._outer
        outer.summary.update({name: outer.summary.get(name, 0) + n for name, n in counts.items()})
        outer.summary["failures"] = self.summary["failures"]
        outer.too_many_failures = outer.too_many_failures or self.too_many_failures

    def check_visible(self, folder: OwnedFolder) -> None:
        self.engine.check_visible(f"{folder.url}/{HEAD}", folder.url)

    def partitions(
        self, index: Index, most_rows: int, tagged_only: bool = False
    ) -> list[Partition]:
        return index.partitions(self.request.partition_rows or most_rows, tagged_only)


@contextmanager
def start_run(request: Request, output: OwnedFolder | None) -> Iterator[Run]:
    """Claims `output`, and leaves the summary there however the run ends."""
    check_source(request.source)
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
