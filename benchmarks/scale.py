"""Training at scale, on generated features: time, memory, traffic and tasks."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import psutil
from distributed import Client

from benchmarks.generated import crops, esp_file, esp_store, generated_rows
from benchmarks.harness import (
    EARLIER,
    arguments,
    command,
    earlier_release,
    flags,
    fresh,
    peak_memory,
    report,
    settings,
    with_stand_ins,
)
from distlda.engine.em import iterate, maximise
from distlda.engine.engine import Engine
from distlda.engine.tasks import constant, task
from distlda.methods.csgm_lda.method import METHOD, Settings
from distlda.training.data import TrainingSet
from distlda.training.em import e_step
from distlda.training.guarding import within_fence
from distlda.training.sample import hold_out, make_sample
from distlda.training.stages import sum_unseeing
from tests.support.servers import dask_cluster

TAGS = 1000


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


def wide(found):
    """`train` and `annotate` on two small workers."""
    images, width = (300, 16) if found.tiny else (200_000, 1536)
    store = esp_store(found.data, found.work / "wide.store", images, width, TAGS)
    model, out = fresh(found.work / "scale-model"), fresh(found.work / "scale-out")
    with limited_workers(memory=f"{found.wide_gib}GiB") as (joined, figures):
        trained = command("train", store, model, "--method", found.method, *joined)
        tagged = command("annotate", model, store, out, "--top-k", 5, *joined)
    report(
        f"{images:,} x {width:,} on workers of {found.wide_gib} GiB",
        **figures,
        train_seconds=trained["wall"],
        annotate_seconds=tagged["wall"],
        client_gb=max(trained["client_gb"], tagged["client_gb"]),
        topics=trained["settings"].get("topics"),
        blend=trained["settings"].get("blend"),
        held_out_map=trained["held_out"]["map"],
    )


def earlier(found):
    """The default `train` against an earlier release's, each judged on the same further rows."""
    images, judged, width = (300, 100, 16) if found.tiny else (found.rows, 20_000, 256)
    tables = [found.work / f"{name}-{images}.parquet" for name in ("train", "test")]
    for table, rows in zip(tables, (range(images), range(images, images + judged)), strict=True):
        esp_file(found.data, table, rows, width, TAGS)
    figures = {}
    for release in ["now"] if found.tiny else found.releases.split(","):
        code = Path(__file__).parents[1] if release == "now" else earlier_release(found.work)
        where = {"cwd": code, "env": {"PYTHONPATH": str(code)}}
        store, model = (found.work / f"{release}-{images}.{name}" for name in ("rows", "model"))
        if not store.exists():
            command("ingest", tables[0], store, **where)
        trained = command("train", store, fresh(model), **where)
        figures[release] = trained["wall"], command("evaluate", model, tables[1], **where)["map"]
        report(
            f"train on {images:,} x {width}, {release}",
            **dict(zip(("seconds", "map"), figures[release], strict=True)),
            **{name: trained["settings"][name] for name in ("topics", "blend")},
            stopped_at_images=trained.get("stopped_at_images"),
        )
    if len(figures) == 2:
        (ours, our_map), (theirs, their_map) = figures["now"], figures[EARLIER]
        report(f"train, against {EARLIER}", ratio=theirs / ours, map_gained=our_map - their_map)


def full_pass(found):
    """One EM pass at the default's largest K, over rows that tasks make instead of reading."""
    tags, width, topics, drawn = (30, 16, 4, 500) if found.tiny else (TAGS, 256, 256, 10_000)
    rows, chosen = generated_rows(drawn, 0, tags, width), Settings(topics=topics).filled()
    sample = make_sample(rows.take(np.argsort(rows.identity)))
    size, prepared = sample.examples.size, METHOD.prepare(sample.examples, chosen)
    start = METHOD.start(sample.examples, size, prepared, sample.fold != 0, chosen)
    steps, moved = METHOD.steps(size, chosen), []
    with (
        dask_cluster(2, memory_limit="1GiB") as address,
        Client(address) as client,
        Engine() as engine,
    ):
        client.wait_for_workers(2)
        fixed, held = engine.persist(constant(start), constant(hold_out(sample)))
        first = [task(METHOD.transform, constant(rows), fixed)]
        groups, _ = iterate(engine, steps, {"shared": constant(start["shared"])}, first)
        groups = dict(zip(groups, engine.persist(*groups.values()), strict=True))

        def counters():
            sent = client.run(lambda dask_worker: dask_worker.transfer_outgoing_bytes_total)
            tasks = client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.n_tasks)
            return np.array([sum(sent.values()), tasks])

        for images in (2000, 20_000) if found.tiny else (200_000, 2_000_000):

            def partitions(most_rows, selection=None, images=images):
                shape = {"count": most_rows, "tags": tags, "width": width}
                count = -(-images // most_rows)
                return [task(generated_rows, seed=1 + n, **shape) for n in range(count)]

            uses = size.tag_images * images // drawn
            data = TrainingSet(partitions, images, width, uses, 4 * width)
            data, before = within_fence(data, constant(sample.fence)), counters()
            how = e_step(engine, METHOD, data.size, chosen, fixed, groups)
            summed = sum_unseeing(engine, data, held, how, 1.0)
            engine.persist(*maximise(METHOD.steps(data.size, chosen), summed.sums, groups).values())
            del summed
            sent, tasks = counters() - before
            moved.append(sent)
            report(
                f"EM pass, {images:,} rows",
                moved_gb=sent / 1e9,
                tasks_per_million=round(1e6 * tasks / images),
            )
    report("EM pass, ten times the rows", moved_ratio=moved[1] / moved[0])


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
    parts = {part.__name__: part for part in (wide, full_pass, earlier, ingest_workers, em_workers)}
    options = {"method": "auto", "wide_gib": 1.0, "rows": 2_000_000, "releases": f"now,{EARLIER}"}
    found = with_stand_ins(arguments(__doc__, list(parts), True, **options))
    for name in found.only:
        parts[name](found)
