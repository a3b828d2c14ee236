import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from distlda import DistldaError
from distlda.storage import files
from distlda.storage.lease import Lease


@pytest.fixture(params=["disk", "s3"])
def folder(request, tmp_path):
    return f"{tmp_path if request.param == 'disk' else request.getfixturevalue('bucket')}/lease"


def test_of_runs_that_start_together_exactly_one_goes_ahead(folder):
    together = threading.Barrier(5)

    def contend(_):
        lease = Lease(folder, "out", timeout=5)
        together.wait()
        try:
            lease.acquire()
        except DistldaError as error:
            return str(error)
        return lease

    outcomes = list(ThreadPoolExecutor(5).map(contend, range(5)))
    (winner,) = (outcome for outcome in outcomes if isinstance(outcome, Lease))
    assert all("is writing out" in outcome for outcome in outcomes if outcome is not winner)
    winner.check()
    winner.release()
    assert not files.entries(folder)


def test_a_silent_run_on_another_host_is_waited_out(folder):
    rival = {"host": "elsewhere", "process_table": "other", "pid": 2**22, "held": True, "beat": 3}
    files.write(f"{folder}/rival.json", json.dumps(rival).encode())
    lease, started = Lease(folder, "out", timeout=1), time.monotonic()
    lease.acquire()
    assert time.monotonic() - started >= 1
    assert "rival.json" not in files.entries(folder)
    lease.release()


def test_a_stalled_run_cannot_commit_after_a_takeover(folder):
    stalled, successor = Lease(folder, "out", timeout=1000), Lease(folder, "out", timeout=0.5)
    stalled.acquire()
    successor.acquire()
    successor.release()
    with pytest.raises(DistldaError, match="took over out"):
        stalled.check()
    stalled.release()
