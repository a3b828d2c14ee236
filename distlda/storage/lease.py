"""One writer at a time, on any storage, with no trust in clocks.

Each run writes a file of its own into one folder and rewrites it as a heartbeat. It goes ahead only
when it sees no other file. A rival's file that changes is a live run; one that stands still for the
whole time-out is a dead run, and is deleted. This needs only that a listing shows finished writes.
"""

import json
import logging
import os
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import psutil

from distlda.errors import DistldaError
from distlda.storage import files

log = logging.getLogger(__name__)

BEATS_PER_TIMEOUT = 10


class Lease:
    def __init__(self, folder: str, protects: str, timeout: float) -> None:
        self._folder = folder
        self._protects = protects
        self._timeout = timeout
        self._name = f"{files.new_name()}.json"
        self._url = f"{folder}/{self._name}"
        self._state: dict[str, Any] = {
            "host": socket.gethostname(),
            "process_table": _process_table(),
            "pid": os.getpid(),
            "held": False,
            "beat": 0,
        }
        self._stop = threading.Event()
        self._heart = threading.Thread(target=self._keep_beating, daemon=True)

    def acquire(self) -> None:
        files.write_json(self._url, self._state)
        self._heart.start()
        try:
            self._outlast_rivals()
        except BaseException:
            self.release()
            raise
        self._state["held"] = True

    def release(self) -> None:
        self._stop.set()
        self._heart.join()
        # A file left behind only delays the next run, so it must not hide this run's own error.
        with suppress(DistldaError, OSError):
            files.remove_file(self._url)

    def check(self) -> None:
        """Call before a commit: a run that stood still may have been given up for dead."""
        names = files.entries(self._folder)
        if self._name not in names or any(r["held"] for r in self._rivals(names).values()):
            raise DistldaError(
                f"Another run took over {self._protects} while this one was stalled. "
                "Nothing was replaced. Let that run finish."
            )

    def _keep_beating(self) -> None:
        while not self._stop.wait(self._timeout / BEATS_PER_TIMEOUT):
            with suppress(DistldaError, OSError):
                if files.stat(self._url) is None:
                    return
                self._state["beat"] += 1
                files.write_json(self._url, self._state)

    def _rivals(self, names: Iterable[str]) -> dict[str, dict[str, Any]]:
        rivals = {}
        for name in names:
            if name != self._name and name.endswith(".json"):
                with suppress(FileNotFoundError):
                    if state := self._read_state(name):
                        rivals[name] = state
        return rivals

    def _read_state(self, name: str) -> dict[str, Any] | None:
        """A live run replaces its file whole, so a broken one is left from a crash."""
        with suppress(ValueError, KeyError, TypeError):
            state = json.loads(files.read(f"{self._folder}/{name}"))
            return {key: type(own)(state[key]) for key, own in self._state.items()}
        files.remove_file(f"{self._folder}/{name}")
        return None

    def _outlast_rivals(self) -> None:
        last_change: dict[str, tuple[int, float]] = {}
        while rivals := self._rivals(files.entries(self._folder)):
            for name, rival in rivals.items():
                if name not in last_change and rival["held"]:
                    log.info("Checking whether an earlier run on %s is live.", self._protects)
                beat, since = last_change.setdefault(name, (rival["beat"], time.monotonic()))
                if rival["beat"] != beat:
                    # Of two runs that start together, the lower name goes first.
                    if rival["held"] or name < self._name:
                        raise DistldaError(
                            f"Another run (process {rival['pid']} on {rival['host']}) is writing "
                            f"{self._protects}. Wait for it to end, or stop it."
                        )
                    last_change[name] = (rival["beat"], time.monotonic())
                elif _has_exited(rival) or time.monotonic() - since > self._timeout:
                    files.remove_file(f"{self._folder}/{name}")
            time.sleep(min(0.25, self._timeout / BEATS_PER_TIMEOUT))


def _process_table() -> str:
    """Names where process ids mean the same thing. Containers may share a host name."""
    namespace = "/proc/self/ns/pid"
    inode = os.stat(namespace).st_ino if os.path.exists(namespace) else 0
    return f"{socket.gethostname()}/{psutil.boot_time():.0f}/{inode}"


def _has_exited(rival: dict[str, Any]) -> bool:
    if rival["process_table"] != _process_table():
        return False
    try:
        return psutil.Process(rival["pid"]).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)
