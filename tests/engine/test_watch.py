"""Workers that come and go during a run, on a cluster inside this process."""

import threading
from importlib import metadata
from types import SimpleNamespace

import pytest
from distributed import Client, LocalCluster

from distlda import DistldaError
from distlda.engine import versions, watch
from distlda.engine.engine import Engine
from distlda.engine.tasks import task
from tests.support.commands import wait_until

WAITS = {
    "compute": lambda engine, one: engine.compute(one),
    "persist": lambda engine, one: engine.persist(one),
    "stream": lambda engine, one: list(engine.stream([one])),
}


@pytest.fixture
def client(monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0.05)
    monkeypatch.setenv(watch.WAIT_VARIABLE, "0.3")
    loopback = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}
    with (
        LocalCluster(n_workers=1, threads_per_worker=1, processes=False, **loopback) as cluster,
        Client(cluster) as client,
    ):
        yield client


def resize(client, workers):
    client.cluster.scale(workers)
    wait_until(lambda: len(client.nthreads()) == workers)


def run_after(change, wait):
    with Engine() as engine:
        change()
        return wait(engine, task(dict, value=1))


def test_a_cluster_takes_an_empty_list_of_tasks_as_threads_do(client):
    with Engine() as engine:
        assert [*engine.compute(), *engine.persist(), *engine.persist_dealt([])] == []


@pytest.mark.parametrize("wait", WAITS)
def test_a_run_whose_workers_have_gone_stops_and_says_why(client, wait):
    with pytest.raises(DistldaError, match=r"has had no worker for 0\.3 s"):
        run_after(lambda: resize(client, 0), WAITS[wait])
    assert client.status == "running"


def test_a_run_waits_for_its_first_worker_but_not_for_ever(client, monkeypatch):
    resize(client, 0)
    with pytest.raises(DistldaError, match="has had no worker"):
        run_after(lambda: None, WAITS["compute"])
    monkeypatch.setenv(watch.WAIT_VARIABLE, "60")
    threading.Timer(0.5, client.cluster.scale, [1]).start()
    assert run_after(lambda: None, WAITS["compute"]) == [{"value": 1}]


def test_a_worker_that_joins_late_is_checked_for_versions(client, monkeypatch):
    real = metadata.distributions

    def distributions(name):
        """Workers answer on the cluster's own thread, and the client asks on others."""
        is_other = name == "zarr" and threading.current_thread().name == "IO loop"
        return [SimpleNamespace(version="0.1")] if is_other else real(name=name)

    def join_with_another_zarr():
        monkeypatch.setattr(versions.metadata, "distributions", distributions)
        resize(client, 2)

    with pytest.raises(DistldaError, match=r"Worker tcp://127\S+ has zarr 0\.1"):
        run_after(join_with_another_zarr, WAITS["compute"])
