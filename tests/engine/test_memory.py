import operator

import pytest

from distlda import DistldaError
from distlda.engine import cluster, engine, memory
from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from tests.support.servers import dask_cluster

GB = 10**9


@pytest.fixture
def machine(monkeypatch):
    def pretend(cores, size):
        monkeypatch.setattr(engine, "CPU_COUNT", cores)
        monkeypatch.setattr(memory, "machine_bytes", lambda: size)

    return pretend


@pytest.mark.parametrize(
    ("membership", "limits", "expected"),
    [
        ("0::/", {"memory.max": "max"}, []),
        ("0::/", {"memory.max": "5"}, [5]),
        ("0::/job/step", {"job/memory.max": "7", "job/step/memory.high": "9"}, [7, 9]),
        ("0::/job", {"other/memory.max": "7"}, []),
        ("3:cpu:/a\n4:memory:/job", {"memory/job/memory.limit_in_bytes": "6"}, [6]),
    ],
)
def test_limits_come_from_the_own_control_group_and_those_above(
    tmp_path, membership, limits, expected
):
    texts = {f"sys/fs/cgroup/{name}": text for name, text in limits.items()}
    for name, text in (texts | {"proc/self/cgroup": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    assert sorted(memory.cgroup_limits(tmp_path)) == expected


@pytest.mark.parametrize(
    ("size", "peak", "lasting", "workers"),
    [(16, 0.13, 0.34, [16]), (16, 2, 0, [5]), (16, 2, 1, [3]), (4, 0.13, 0.34, [3]), (4, 2, 0, [])],
)
def test_sixteen_cores_get_as_many_workers_as_fit(
    machine, monkeypatch, size, peak, lasting, workers
):
    machine(16, size * GB)
    started = []
    monkeypatch.setattr(Engine, "_start_workers", lambda self, count: started.append(count))
    with Engine("auto") as running:
        running.expect(1, lasting_bytes=int(lasting * GB))
        running.expect(1e6, int(peak * GB))
        assert started == workers
        assert running.slots * peak < size


def test_a_job_that_cannot_fit_says_what_it_needs(machine):
    machine(16, 2 * GB)
    with (
        pytest.raises(DistldaError, match=r"needs about 6\.3 GB .* allows 2\.0 GB"),
        Engine("auto") as running,
    ):
        running.expect(1, 6 * GB)


@pytest.mark.slow
def test_a_local_cluster_shrinks_for_large_tasks_and_loses_no_result(machine, monkeypatch):
    machine(2, 4 * GB)
    monkeypatch.setattr(cluster, "machine_bytes", memory.machine_bytes)
    with Engine("auto") as running:
        running.expect(1e6)
        assert running.slots == 2
        kept = running.persist_dealt([task(dict, value=n) for n in range(4)])
        running.expect(1e6, 2 * GB)
        assert running.slots == 1
        found = running.compute(*(task(operator.itemgetter("value"), one) for one in kept))
    assert list(found) == [0, 1, 2, 3]


@pytest.mark.slow
def test_workers_that_are_too_small_are_named_at_the_start():
    with (
        dask_cluster(workers=1, memory_limit="1GB") as address,
        pytest.raises(DistldaError, match=r"3\.3 GB of memory on each worker.* has 1\.0 GB"),
        Engine(scheduler=address) as running,
    ):
        running.expect(1, 3 * GB)
