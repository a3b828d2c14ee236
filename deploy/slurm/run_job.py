"""Run a job file on workers that Slurm starts, under mutual TLS with keys made for this run.

python run_job.py JOB.toml --workers 50 --queue cpu
"""

import argparse
import json
import logging
import sys
import threading
import time
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Client

import distlda

RESUBMIT_SECONDS = 5


def keep_scaled(cluster: SLURMCluster, workers: int) -> None:
    """Dask replaces a job that has reached its wall time only when it is asked to scale again."""
    while cluster.status.name == "running":
        cluster.scale(workers)
        time.sleep(RESUBMIT_SECONDS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job")
    parser.add_argument("--workers", type=int, default=10, help="one core and one Slurm job each")
    parser.add_argument("--memory", default="4GB", help="for each worker")
    parser.add_argument("--walltime", default="04:00:00", help="a job that ends is replaced")
    parser.add_argument("--queue")
    parser.add_argument("--account")
    parser.add_argument("--interface", help="the network between the nodes, such as ib0")
    given = parser.parse_args()
    logging.basicConfig(format="%(message)s")
    logging.getLogger("distlda").setLevel(logging.INFO)
    settings = {
        "distributed.scheduler.allowed-failures": 10,
        "distributed.scheduler.http.routes": ["distributed.http.health"],
    }
    with (
        dask.config.set(settings),
        SLURMCluster(
            cores=1,
            memory=given.memory,
            walltime=given.walltime,
            queue=given.queue,
            account=given.account,
            interface=given.interface,
            security=True,
            # The keys go into files that only their owner can read, and that end with the run.
            shared_temp_directory=str(Path.home()),
            scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
        ) as cluster,
        Client(cluster),
    ):
        threading.Thread(target=keep_scaled, args=(cluster, given.workers), daemon=True).start()
        try:
            print(json.dumps(distlda.run(given.job)))
        except distlda.DistldaError as error:
            sys.exit(f"distlda: {error}")


if __name__ == "__main__":
    main()
