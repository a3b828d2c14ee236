"""How much memory a run has, and how many tasks fit into it at once."""

import logging
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from distlda.errors import DistldaError

log = logging.getLogger(__name__)

MIB = 2**20
# A process that has loaded the libraries, and holds no data.
PROCESS_BYTES = 250 * MIB
# For work that gives no estimate of its own.
USUAL_PEAK_BYTES = 250 * MIB
# The rest of a machine is for the system, other programs, and data kept between passes.
USABLE_SHARE = 0.75
# An estimate may be this many times the true peak, so only a larger shortfall stops a job.
MOST_OVERESTIMATE = 2.0


def machine_bytes() -> int:
    """The machine's memory, or the limit that a container, systemd or Slurm has set."""
    import psutil

    return min([psutil.virtual_memory().total, *cgroup_limits(Path("/"))])


def cgroup_limits(root: Path) -> Iterator[int]:
    """Those of this process's control group, and of each group above it.

    Dask reads only the topmost group, which is the process's own in a container and nowhere else.
    """
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers:  # version 2
            mount, names = "sys/fs/cgroup", ["memory.max", "memory.high"]
        elif "memory" in controllers.split(","):
            mount, names = "sys/fs/cgroup/memory", ["memory.limit_in_bytes"]
        else:
            continue
        own = Path(path.lstrip("/"))
        for file in (
            root / mount / group / name for group in (own, *own.parents) for name in names
        ):
            with suppress(OSError, ValueError):  # A group without a limit has no file, or "max".
                yield int(file.read_text())


def usable_bytes() -> int:
    """What tasks and their worker processes may take, beside this process."""
    return int(USABLE_SHARE * machine_bytes()) - PROCESS_BYTES


def threads_that_fit(peak_bytes: int, shared_bytes: int = 0) -> int:
    return max(1, (usable_bytes() - shared_bytes) // max(1, peak_bytes))


def workers_that_fit(peak_bytes: int) -> int:
    return threads_that_fit(PROCESS_BYTES + peak_bytes)


def check_machine(peak_bytes: int) -> None:
    """Stop if not even one task fits."""
    if _cannot_fit(peak_bytes, available := machine_bytes()):
        raise DistldaError(
            f"This job needs about {needed(peak_bytes)} of memory, and this machine allows "
            f"{_in_gb(available)}. Run it where there is more."
        )


def check_workers(peak_bytes: int, limits: list[int]) -> None:
    """Stop if one task fits on no worker of a cluster. A limit of 0 means none."""
    if limits and all(limits) and _cannot_fit(peak_bytes, max(limits)):
        raise DistldaError(
            f"This job needs about {needed(peak_bytes)} of memory on each worker, and the largest "
            f"has {_in_gb(max(limits))}. Raise their --memory-limit."
        )


def warn_of_many_workers(peak_bytes: int, workers: int) -> None:
    """For a number of local workers that the user asked for."""
    if workers > 1 and workers * (PROCESS_BYTES + peak_bytes) > (available := machine_bytes()):
        log.warning(
            "Each of the %d workers may need %s, and this machine allows %s in all. "
            "If they run out of memory, leave out --workers.",
            *(workers, needed(peak_bytes), _in_gb(available)),
        )


def warn_of_small_workers(peak_bytes: int, limits: list[int]) -> None:
    if any(limits) and (smallest := min(filter(None, limits))) < PROCESS_BYTES + peak_bytes:
        log.warning(
            "This job needs about %s of memory on each worker, and one has only %s. "
            "Trying all the same.",
            *(needed(peak_bytes), _in_gb(smallest)),
        )


def needed(peak_bytes: int) -> str:
    """For one process that runs one such task."""
    return _in_gb(PROCESS_BYTES + peak_bytes)


def _cannot_fit(peak_bytes: int, available: int) -> bool:
    return PROCESS_BYTES + peak_bytes / MOST_OVERESTIMATE > available


def _in_gb(size: int) -> str:
    return f"{size / 1e9:.1f} GB"
