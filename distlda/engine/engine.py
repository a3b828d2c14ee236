"""Where tasks run: on threads of this process, or on a Dask cluster."""

import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, ThreadPoolExecutor, wait
from contextlib import ExitStack
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any, Literal, Self

import dask
import dask.local
import dask.threaded
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

from distlda.engine.progress import progress
from distlda.engine.tasks import task, tree_reduce
from distlda.errors import DistldaError

if TYPE_CHECKING:
    from distributed import Client

# Starting worker processes takes about two seconds, which a shorter job would not win back.
SMALL_JOB_CORE_SECONDS = 30.0
CACHE_SHARE = 0.15
WAVE_ROWS_PER_SLOT = 2
Workers = int | Literal["auto"] | None


class Engine:
    """`workers` is a number of local processes, or "auto" for one per core once a job proves large.

    With neither `workers` nor `scheduler`, tasks go to the current client, or else to threads.
    """

    def __init__(
        self, workers: Workers = None, scheduler: str | None = None, in_task: bool = False
    ) -> None:
        self._workers = workers
        self._scheduler = scheduler
        self._client: Client | None = None
        # Inside a task, the caller has already spread the work over the cores.
        self._in_task, self._threads = in_task, 1 if in_task else CPU_COUNT
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        if self._in_task:
            return self
        if self._scheduler is None and not isinstance(self._workers, int):
            self._client = _current_client()
            if self._client is None:
                return self
        from distlda.engine import cluster

        with ExitStack() as exits:
            if self._scheduler is not None:
                self._client = exits.enter_context(cluster.remote_client(self._scheduler))
            if self._client is not None:
                cluster.check_versions(self._client)
                cluster.stop_profiler_on_python_311(self._client)
            elif isinstance(self._workers, int):
                self._client = exits.enter_context(cluster.local_client(self._workers))
            self._exits = exits.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._exits.close()
        if type(error).__name__ == "KilledWorker":
            raise DistldaError(
                "Workers kept dying on one task, most likely for lack of memory. "
                "Give each more, or use fewer, and run the same command again to resume."
            ) from error
        if isinstance(error, CancelledError):
            raise DistldaError(
                "The Dask scheduler went away. Run the same command again to resume."
            ) from error

    def expect(self, core_seconds: float) -> None:
        """Say roughly how much work is coming, so that a large job gets its cluster."""
        if (
            self._client is None
            and self._workers == "auto"
            and core_seconds > SMALL_JOB_CORE_SECONDS
        ):
            from distlda.engine import cluster

            self._client = self._exits.enter_context(cluster.local_client(CPU_COUNT))

    def check_visible(self, url: str, shown_as: str) -> None:
        if self._client is not None:
            from distlda.engine import cluster

            cluster.check_visible(self._client, url, shown_as)

    @property
    def has_cluster(self) -> bool:
        return self._client is not None

    @property
    def slots(self) -> int:
        """How many tasks can run at once."""
        if self._client is None:
            return self._threads
        return max(1, sum(self._client.nthreads().values()))

    @property
    def _locally(self) -> dict[str, Any]:
        # Given by name, a scheduler makes Dask import `distributed`, which is slow.
        scheduler = dask.threaded.get if self._threads > 1 else dask.local.get_sync
        return {"scheduler": scheduler, "optimize_graph": False}

    def can_cache(self, size: int) -> bool:
        """Whether this many bytes may stay on the workers between passes."""
        import psutil

        memory = psutil.virtual_memory().total
        if self._client is not None:
            workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
            memory = sum(worker["memory_limit"] or memory // CPU_COUNT for worker in workers)
        return size < CACHE_SHARE * memory

    def compute(self, *tasks: Delayed) -> Sequence[Any]:
        if self._client is not None:
            return self._client.gather(self._client.compute(list(tasks), optimize_graph=False))
        with threadpool_limits(1):
            return dask.compute(*tasks, **self._locally)

    def persist(self, *tasks: Delayed) -> list[Delayed]:
        """Compute, and leave the results where they are. A lost one is computed again."""
        if self._client is None:
            with threadpool_limits(1):
                return list(dask.persist(*tasks, **self._locally))
        kept = self._client.persist(list(tasks), optimize_graph=False)
        self._wait_for(kept)
        return kept

    def seats(self, least_memory: int = 0) -> list[str | None]:
        """A worker's address for each of its threads, with the workers taking turns.

        They are all None, for anywhere, if there is no worker or one has less than `least_memory`.
        """
        workers = self._client.scheduler_info(n_workers=-1)["workers"] if self._client else {}
        if not workers or any(0 < one["memory_limit"] < least_memory for one in workers.values()):
            return [None] * self.slots
        turns = ((turn, at) for at, one in workers.items() for turn in range(one["nthreads"]))
        return [address for _, address in sorted(turns)]

    def persist_on(
        self, tasks: Mapping[str | None, Sequence[Delayed]]
    ) -> dict[str | None, list[Delayed]]:
        """`persist` each worker's tasks, and all that they need, there. If it dies, anywhere."""
        if self._client is None or None in tasks:
            return {worker: self.persist(*own) for worker, own in tasks.items()}
        kept = {
            worker: self._client.persist(
                list(own), optimize_graph=False, workers=[worker], allow_other_workers=True
            )
            for worker, own in tasks.items()
        }
        self._wait_for(list(kept.values()))
        return kept

    def persist_dealt(self, tasks: Sequence[Delayed]) -> list[Delayed]:
        """`persist`, dealing the tasks to the `seats` in turn, so that later passes find them."""
        seats, dealt = self.seats(), defaultdict(list)
        for worker, one in zip(cycle(seats), tasks):
            dealt[worker].append(one)
        kept = {worker: iter(own) for worker, own in self.persist_on(dealt).items()}
        return [next(kept[worker]) for worker, _ in zip(cycle(seats), tasks)]

    def _wait_for(self, kept: Any) -> None:
        import distributed

        assert self._client is not None
        futures = distributed.futures_of(kept)
        for future in distributed.as_completed(futures, loop=self._client.loop):
            if future.status != "finished":
                future.result()

    def begin(self, one: Delayed) -> Delayed:
        """Start a task now, so that it fills the gaps between those that are computed next."""
        if self._client is not None:
            return self._client.persist(one, optimize_graph=False)
        if self._threads == 1:
            return one
        self._exits.enter_context(threadpool_limits(1))
        pool = ThreadPoolExecutor(1)
        self._exits.callback(pool.shutdown, wait=False)
        return task(
            pool.submit(one.compute, scheduler=dask.local.get_sync, optimize_graph=False).result
        )

    def add_in_waves(
        self, add: Callable[..., Any], rows: Sequence[Sequence[Delayed]], label: str
    ) -> list[Delayed]:
        """The total of each column. Partial sums can be large, so few rows exist at once."""
        totals: list[list[Delayed]] = []
        wave = WAVE_ROWS_PER_SLOT * self.slots
        with progress(label, len(rows), "partitions") as advance:
            for start in range(0, len(rows), wave):
                some = rows[start : start + wave]
                columns = zip(*totals, *some, strict=True)
                totals = [self.persist(*(tree_reduce(add, column) for column in columns))]
                advance(len(some))
        return totals[0]

    def stream(self, tasks: Iterable[Delayed]) -> Iterator[tuple[int, Any]]:
        """Each task's position and result as it ends, with few enough in flight to bound memory."""
        waiting = enumerate(tasks)
        return self._stream_on_threads(waiting) if self._client is None else self._stream(waiting)

    def _stream(self, waiting: Iterator[tuple[int, Delayed]]) -> Iterator[tuple[int, Any]]:
        import distributed

        assert self._client is not None
        positions: dict[Any, int] = {}
        ending = distributed.as_completed(loop=self._client.loop)
        try:
            while True:
                # Asked each time, because a cluster can grow.
                for position, one in islice(waiting, max(0, 2 * self.slots - len(positions))):
                    future = self._client.compute(one, optimize_graph=False, priority=-position)
                    positions[future] = position
                    ending.add(future)
                if not positions:
                    return
                for future in ending.next_batch():
                    yield positions.pop(future), future.result()
        finally:
            self._client.cancel(list(positions))

    def _stream_on_threads(
        self, waiting: Iterator[tuple[int, Delayed]]
    ) -> Iterator[tuple[int, Any]]:
        positions: dict[Any, int] = {}
        with threadpool_limits(1), ThreadPoolExecutor(self.slots) as pool:
            while True:
                for position, one in islice(waiting, self.slots - len(positions)):
                    future = pool.submit(
                        one.compute, scheduler=dask.local.get_sync, optimize_graph=False
                    )
                    positions[future] = position
                if not positions:
                    return
                for future in wait(positions, return_when=FIRST_COMPLETED).done:
                    yield positions.pop(future), future.result()


def _current_client() -> "Client | None":
    # There can be no client unless `distributed` is loaded, and loading it is slow.
    distributed = sys.modules.get("distributed")
    if distributed is None:
        return None
    try:
        distributed.get_worker()
    except ValueError:
        pass
    else:
        return None  # A task that waits for other tasks can deadlock its cluster.
    try:
        client = distributed.Client.current()
    except ValueError:
        return None
    return client if client.status == "running" else None
