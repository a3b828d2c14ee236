"""Where tasks run: on threads of this process, or on a Dask cluster."""

import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, CancelledError, ThreadPoolExecutor, wait
from contextlib import AbstractContextManager, ExitStack
from itertools import cycle, islice
from typing import TYPE_CHECKING, Any, Literal, Self

import dask
import dask.local
import dask.threaded
from dask.delayed import Delayed
from dask.system import CPU_COUNT
from threadpoolctl import threadpool_limits

from distlda.engine import memory
from distlda.engine.tasks import task
from distlda.errors import DistldaError

if TYPE_CHECKING:
    from distributed import Client

    from distlda.engine.watch import Watch

# Starting worker processes takes about two seconds, which a shorter job would not win back.
SMALL_JOB_CORE_SECONDS = 30.0
CACHE_SHARE = 0.15
Workers = int | Literal["auto"] | None


class Engine:
    """`workers` is a number of local processes, or "auto" to start some once a job proves large.

    "auto" and threads use every core, or as many as the memory allows for the tasks expected.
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
        self._watch: Watch | None = None
        self._is_local_cluster = False
        self._peak_bytes: int | None = None
        self._lasting_bytes = 0
        self._exits = ExitStack()

    def __enter__(self) -> Self:
        if self._in_task:
            return self
        try:
            if self._scheduler is not None:
                from distlda.engine import cluster

                self._join(self._exits.enter_context(cluster.remote_client(self._scheduler)))
            elif isinstance(self._workers, int):
                self._start_workers(self._workers)
            elif (client := _current_client()) is not None:
                self._join(client)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        self._exits.close()
        if isinstance(error, Exception) and self._watch and self._watch.fault:
            raise self._watch.fault from None
        if type(error).__name__ == "KilledWorker":
            need = f" (about {memory.needed(self._peak_bytes)})" if self._peak_bytes else ""
            raise DistldaError(
                "Workers kept dying on one task, most likely for lack of memory. "
                f"Give each more{need}, or use fewer, and run the same command again to resume."
            ) from error
        if isinstance(error, CancelledError):
            raise DistldaError(
                "The Dask scheduler went away. Run the same command again to resume."
            ) from error

    def _join(self, client: "Client") -> None:
        from distlda.engine import cluster
        from distlda.engine.watch import Watch

        self._client, self._watch = client, self._exits.enter_context(Watch(client))
        self._watch.check_at_start()
        cluster.stop_profiler_on_python_311(client)

    def _start_workers(self, workers: int) -> None:
        from distlda.engine import cluster
        from distlda.engine.watch import Watch

        self._client = self._exits.enter_context(cluster.local_client(workers))
        self._watch = self._exits.enter_context(Watch(self._client, checks_versions=False))
        self._is_local_cluster = True

    def expect(
        self, core_seconds: float, peak_bytes: int | None = None, lasting_bytes: int = 0
    ) -> None:
        """Say roughly how much work is coming, so that a large job gets its cluster.

        `peak_bytes` is the most that a worker holds for one task of it. From now on only as many
        run at once as fit into this machine, and a job that cannot fit stops here. A worker also
        holds `lasting_bytes`, such as an encoder, and keeps them for the rest of the run.
        """
        if self._in_task:
            return
        self._lasting_bytes = max(self._lasting_bytes, lasting_bytes)
        if peak_bytes is not None:
            self._peak_bytes = peak_bytes + self._lasting_bytes
            self._check_memory(self._peak_bytes)
            self._threads = min(CPU_COUNT, memory.threads_that_fit(peak_bytes, self._lasting_bytes))
        if self._workers != "auto":
            return
        is_starting = self._client is None and core_seconds > SMALL_JOB_CORE_SECONDS
        if is_starting or (self._is_local_cluster and peak_bytes is not None):
            from distlda.engine import cluster

            fitting = memory.workers_that_fit(self._peak_bytes or memory.USUAL_PEAK_BYTES)
            if self._client is not None:
                cluster.resize(self._client, min(CPU_COUNT, fitting))
            elif fitting > 1:  # A lone worker would only add its own memory to this process's.
                self._start_workers(min(CPU_COUNT, fitting))

    def refuse_beyond_memory(self, peak_bytes: int) -> None:
        """Raises if a task with this peak cannot fit anywhere."""
        if self._client is None or self._is_local_cluster:
            memory.check_machine(peak_bytes)
        else:
            memory.check_workers(peak_bytes, self._memory_limits())

    def _check_memory(self, peak_bytes: int) -> None:
        self.refuse_beyond_memory(peak_bytes)
        if isinstance(self._workers, int):
            memory.warn_of_many_workers(peak_bytes, self._workers)
        elif self._client is not None and not self._is_local_cluster:
            memory.warn_of_small_workers(peak_bytes, self._memory_limits())

    def _memory_limits(self) -> list[int]:
        return [one["memory_limit"] for one in self._members().values()]

    def _members(self) -> dict[str, dict[str, Any]]:
        """Each worker's `nthreads`, and its `memory_limit`, which is 0 if it has none."""
        workers = self._client.scheduler_info(n_workers=-1)["workers"] if self._client else {}
        if not self._is_local_cluster:
            return {
                at: {**one, "memory_limit": one["memory_limit"] or 0} for at, one in workers.items()
            }
        share = memory.machine_bytes() // max(1, len(workers))
        return {at: {**one, "memory_limit": share} for at, one in workers.items()}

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
        return {"scheduler": scheduler, "optimize_graph": False, "num_workers": self._threads}

    def can_cache(self, size: int) -> bool:
        """Whether this many bytes may stay on the workers between passes."""
        total = memory.machine_bytes()
        if self._client is not None:
            total = sum(
                one["memory_limit"] or total // CPU_COUNT for one in self._members().values()
            )
        return size < CACHE_SHARE * total

    def compute(self, *tasks: Delayed) -> Sequence[Any]:
        if self._client is not None and tasks:
            futures = self._client.compute(list(tasks), optimize_graph=False)
            with self._watching(futures):
                return self._client.gather(futures)
        with threadpool_limits(1):
            return dask.compute(*tasks, **self._locally)

    def persist(self, *tasks: Delayed) -> list[Delayed]:
        """Compute, and leave the results where they are. A lost one is computed again."""
        if self._client is None or not tasks:
            with threadpool_limits(1):
                return list(dask.persist(*tasks, **self._locally))
        kept = self._client.persist(list(tasks), optimize_graph=False)
        self._wait_for(kept)
        return kept

    def seats(self, least_memory: int = 0) -> list[str | None]:
        """A worker's address for each of its threads, with the workers taking turns.

        They are all None, for anywhere, if there is no worker or one has less than `least_memory`.
        """
        workers = self._members()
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
        with self._watching(futures):
            for future in distributed.as_completed(futures, loop=self._client.loop):
                if future.status != "finished":
                    future.result()

    def _watching(self, futures: Iterable[Any]) -> AbstractContextManager[None]:
        assert self._watch is not None
        return self._watch.over(futures)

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

    def stream(self, tasks: Iterable[Delayed], spare_threads: int = 0) -> Iterator[tuple[int, Any]]:
        """Each task's position and result as it ends, with few enough in flight to bound memory.

        Without a cluster, `spare_threads` use the cores while other tasks wait for storage.
        """
        if self._client is not None:
            return self._stream(enumerate(tasks))
        return self._stream_on_threads(enumerate(tasks), self.slots + spare_threads)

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
                with self._watching(positions):
                    ended = ending.next_batch()
                for future in ended:
                    yield positions.pop(future), future.result()
        finally:
            self._client.cancel(list(positions))

    def _stream_on_threads(
        self, waiting: Iterator[tuple[int, Delayed]], threads: int
    ) -> Iterator[tuple[int, Any]]:
        positions: dict[Any, int] = {}
        with threadpool_limits(1), ThreadPoolExecutor(threads) as pool:
            while True:
                for position, one in islice(waiting, threads - len(positions)):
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
