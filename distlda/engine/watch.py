"""Watching a cluster during a run, for workers that differ and for having none."""

import logging
import os
import threading
import time
from collections.abc import Iterable, Iterator
from concurrent.futures import CancelledError
from contextlib import contextmanager, suppress
from typing import Self
from weakref import WeakSet

from distributed import Client, Future

from distlda.engine.versions import check_scheduler, check_workers
from distlda.errors import DistldaError

log = logging.getLogger(__name__)

WAIT_VARIABLE, DEFAULT_WAIT_SECONDS = "DISTLDA_WORKER_WAIT_SECONDS", 3600.0
POLL_SECONDS = 2.0


class Watch:
    """Stops a run by cancelling its futures, which ends any wait for them. `fault` then says why.

    The client may be the user's own, so it is left open and its other futures are left alone.
    """

    def __init__(self, client: Client, checks_versions: bool = True) -> None:
        self.fault: DistldaError | None = None
        self._client, self._checks_versions = client, checks_versions
        self._patience = float(os.environ.get(WAIT_VARIABLE, DEFAULT_WAIT_SECONDS))
        self._futures: WeakSet[Future] = WeakSet()
        self._futures_lock = threading.Lock()
        self._checked: set[str] = set()
        self._ended = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self._poll, daemon=True, name="distlda-watch").start()
        return self

    def __exit__(self, *error: object) -> None:
        self._ended.set()

    @contextmanager
    def over(self, futures: Iterable[Future]) -> Iterator[None]:
        """For a wait. A worker that has just joined is checked before its results are used."""
        with self._futures_lock:
            self._futures.update(futures)
        try:
            yield
        except CancelledError:
            raise
        except Exception:
            # A worker with other versions may fail a task in any way, so name that cause.
            with suppress(OSError):
                self._check_versions()
            raise
        self._check_versions()

    def check_at_start(self) -> None:
        check_scheduler(self._client)
        # An adaptive cluster starts workers only when it has a task.
        first = [] if self._client.nthreads() else [self._client.submit(os.getpid, pure=False)]
        with self.over(first):
            self._client.gather(first)

    def _check_versions(self) -> None:
        if not self._checks_versions or self._client.status != "running":
            return
        if joined := self._client.nthreads().keys() - self._checked:
            self._checked |= check_workers(self._client, sorted(joined))

    def _poll(self) -> None:
        idle_since: float | None = None
        while not self._ended.wait(POLL_SECONDS):
            # If the scheduler has gone, the client itself cancels the futures.
            with suppress(Exception):
                if self.fault is None:
                    try:
                        self._check_versions()
                        idle_since = self._check_progress(idle_since)
                    except DistldaError as fault:
                        self.fault = fault
                if self.fault:
                    self._client.cancel(self._followed())

    def _followed(self) -> list[Future]:
        with self._futures_lock:
            return list(self._futures)

    def _check_progress(self, idle_since: float | None) -> float | None:
        """Since when tasks have waited with no worker to run them."""
        if all(future.done() for future in self._followed()):
            return None
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        states = {worker["status"] for worker in workers}
        if "running" in states:
            return None
        if idle_since is None:
            log.info("Waiting for a worker, for up to %g s.", self._patience)
            return time.monotonic()
        if time.monotonic() - idle_since < self._patience:
            return idle_since
        if "paused" in states:
            raise DistldaError(
                f"Every worker has been paused for lack of memory for {self._patience:g} s. "
                "Give each more, and run the same command again to resume."
            )
        raise DistldaError(
            f"The cluster has had no worker for {self._patience:g} s. Start some, and run the same "
            f"command again to resume. To wait longer for a busy queue, set {WAIT_VARIABLE}."
        )
