"""Memory and time as the set grows, and two workers against one, on generated features."""

from contextlib import contextmanager

import psutil
from distributed import Client

from benchmarks.generated import crops, esp_store
from benchmarks.harness import (
    arguments,
    command,
    flags,
    fresh,
    peak_memory,
    report,
    settings,
    with_stand_ins,
)
from tests.support.servers import dask_cluster


@contextmanager
def limited_workers(count=2, memory="3GB"):
    """Gives the option that joins the workers, and their figures once it ends."""
    with dask_cluster(count, memory_limit=memory) as address, Client(address) as client:
        client.wait_for_workers(count)
        pids = client.run(lambda: psutil.Process().pid)
        figures = {}
        with peak_memory(lambda: map(psutil.Process, pids.values())) as peaks:
            yield ("--scheduler", address), figures
        moved = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
        figures.update(
            worker_gb=max(peaks.values()),
            tasks=client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks),
            moved_gb=sum(moved.values()) / 1e9,
            workers_restarted=client.run(lambda: psutil.Process().pid) != pids,
        )


def train_and_annotate(found, name, store, memory="3GB", **values):
    model, out = fresh(found.work / "scale-model"), fresh(found.work / "scale-out")
    with limited_workers(memory=memory) as (joined, figures):
        trained = command(
            "train", store, model, "--method", found.method, *settings(**values), *joined
        )
        tagged = command("annotate", model, store, out, "--top-k", 5, *joined)
    figures.update(
        seconds=trained["wall"] + tagged["wall"],
        train_seconds=trained["wall"],
        client_gb=max(trained["client_gb"], tagged["client_gb"]),
        topics=trained["settings"].get("topics"),
        iterations=len(trained["objective"]),
    )
    report(name, **figures)
    return figures


def wide(found):
    images, width = (300, 16) if found.tiny else (200_000, 1536)
    store = esp_store(found.data, found.work / "wide.store", images, width, 1000)
    train_and_annotate(found, f"{images:,} x {width:,}", store, f"{found.wide_gib}GiB")


def growth(found):
    stores = {
        n: esp_store(found.data, found.work / f"esp-{n}.store", n, 256, 1000)
        for n in ((200, 400) if found.tiny else (200_000, 2_000_000))
    }
    values = {"topics": found.topics} if found.topics else {}
    small, large = (
        train_and_annotate(found, f"{n:,} x 256", store, **values) for n, store in stores.items()
    )
    report(
        "ten times the images", **{key: large[key] / small[key] for key in ("seconds", "client_gb")}
    )


def ingest_workers(found):
    photos = crops(found.data, found.work / "crops-2000", 20 if found.tiny else 2000)
    one, two = (
        command(
            "ingest",
            photos,
            fresh(found.work / "workers.store"),
            "--workers",
            n,
            *flags(found.encoder),
        )
        for n in (1, 2)
    )
    report(
        "ingest, two workers against one",
        whole_command=one["wall"] / two["wall"],
        encoding=one["seconds"]["encode"] / two["seconds"]["encode"],
    )


def em_workers(found):
    store = esp_store(
        found.data, found.work / "esp-200000.store", 200 if found.tiny else 200_000, 256, 1000
    )
    chosen = ["--method", "csgm-lda", *settings(topics=16, iterations=4, keep="last")]
    one, two = (
        sum(
            command("train", store, fresh(found.work / "scale-model"), *chosen, "--workers", n)[
                "iteration_seconds"
            ]
        )
        / 4
        for n in (1, 2)
    )
    report("EM iteration, two workers against one", one=one, two=two, ratio=one / two)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (wide, growth, ingest_workers, em_workers)}
    found = with_stand_ins(
        arguments(__doc__, list(parts), True, topics=0, method="auto", wide_gib=1.0)
    )
    for name in found.only:
        parts[name](found)
