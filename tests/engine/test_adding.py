import time

import numpy as np
import pytest
from distributed import Client, get_worker

from distlda.engine.adding import add_up
from distlda.engine.engine import Engine
from distlda.engine.tasks import constant, task

SIZE = 100_000
LOOPBACK = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "protocol": "tcp"}


@pytest.fixture
def client():
    options = {"n_workers": 3, "threads_per_worker": 1, "memory_limit": "64GB"}
    with Client(processes=False, **options, **LOOPBACK) as client:
        yield client


def term(number):
    return [np.full(SIZE, float(number)), number]


def moved(client):
    return sum(client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total).values())


def total_of(engine, terms, **options):
    array, number = engine.compute(*add_up(engine, list, [], terms, 2, "", **options))
    assert (array == number).all()
    return number


@pytest.mark.parametrize("count", [1, 2, 11])
def test_on_threads(count):
    with Engine() as engine:
        assert total_of(engine, [task(term, number=n) for n in range(count)]) == sum(range(count))


def test_sums_cross_the_network_once_for_each_worker(client):
    with Engine() as engine:
        numbers = engine.persist_dealt([task(term, number=n) for n in range(30)])
        assert total_of(engine, numbers) == 435
        assert moved(client) < 5 * 8 * SIZE
        too_large = {"total_bytes": 2**40}
        assert total_of(engine, [task(term, number=n) for n in range(7)], **too_large) == 21


def test_what_the_terms_share_reaches_each_worker_once(client):
    """Dask's memory manager, which drops spare copies, runs here before every wave."""

    class Tidy(Engine):
        def seats(self, least_memory=0):
            client.amm.run_once()
            time.sleep(0.05)
            return super().seats(least_memory)

    with Tidy() as engine:
        shared, partitions = engine.persist(task(np.ones, shape=SIZE)), map(constant, range(24))
        totals = add_up(engine, lambda ones, n: [n * ones[0]], shared, [*partitions], 1, "")
        assert engine.compute(*totals) == [276]
    assert moved(client) < 2.5 * 8 * SIZE


def test_a_lost_worker_costs_only_its_own_share(client, tmp_path):
    def noted(number):
        with open(tmp_path / "runs", "a") as runs:
            print(number, get_worker().address, file=runs)
        return term(number)

    with Engine() as engine:
        totals = add_up(engine, noted, [], [constant(n) for n in range(12)], 2, "")
        lost = client.cluster.workers[0]
        client.sync(lost.close)
        assert engine.compute(*totals)[1] == 66
    runs = [line.split() for line in (tmp_path / "runs").read_text().splitlines()]
    own = sorted(number for number, worker in runs if worker == lost.address)
    assert sorted(number for number, _ in runs[12:]) == own
    assert len(own) == 4
