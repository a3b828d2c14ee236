"""csGM-LDA at K = 300, D = 640 on Corel-5K, against NumPy: E-step, iteration and annotation."""

import numpy as np
from threadpoolctl import threadpool_limits

import distlda
from benchmarks.generated import write_store
from benchmarks.harness import arguments, command, feature_stores, fresh, report, settings, timed
from distlda.engine.checkpoints import Checkpoints
from distlda.engine.em import Schedule, run_em
from distlda.engine.engine import Engine
from distlda.engine.tasks import constant
from distlda.methods.csgm_lda.monte_carlo import draw_thetas
from distlda.methods.csgm_lda.parameters import DIMENSIONS, project
from distlda.methods.csgm_lda.settings import Settings
from distlda.methods.csgm_lda.steps import CsGmSteps, infer
from distlda.methods.data import Rows, tag_matrix
from distlda.storage.arrays import read_group
from distlda.storage.model import ModelFolder
from tests.support import twins

ITERATIONS = 10
ANNOTATED = 100_000


def time_e_step(steps, model, dense, rows):
    lists = np.split(rows.tags.indices, rows.tags.indptr[1:-1])
    steps.expect(model, rows)
    ours, _ = timed(lambda: steps.expect(model, rows), repeats=5)
    numpy, _ = timed(lambda: twins.e_step(dense, rows.features, lists))
    posterior = infer(model, rows, steps.settings.shortlist)
    eta = np.tile(model.alpha, (len(lists), 1))
    eta[posterior.image, posterior.topic] = posterior.eta
    direct = np.array(
        [twins.infer_one(dense, rows.features[i], lists[i], 10)[0] for i in range(500)]
    )
    report(
        "E-step",
        ms_per_image=1e3 * ours / len(lists),
        numpy_ms_per_image=1e3 * numpy / len(lists),
        ratio=numpy / ours,
        theta_gap=float((np.abs(eta[:500] - direct).sum(axis=1) / direct.sum(axis=1)).mean() / 2),
    )
    return numpy


def time_iteration(steps, parts, rows, folder, numpy):
    """Each pass loads the model, runs the E-step and the M-step, and commits a checkpoint."""
    with Engine(workers=1) as engine:
        partitions = engine.persist(constant(rows))
        saved = Checkpoints(engine, str(folder), DIMENSIONS)
        seed = saved.save({name: constant(part) for name, part in parts.items()})

        def run(iterations):
            return run_em(
                engine, steps, saved, seed, partitions, partitions, Schedule(iterations, False)
            )

        run(1)
        seconds = timed(lambda: run(1 + ITERATIONS))[0] / ITERATIONS
    report("EM iteration", seconds=seconds, numpy_seconds=numpy, ratio=numpy / seconds)


def time_annotation(work, folder, dense, features, v):
    rng = np.random.default_rng(0)

    def batch(size):
        noise = rng.normal(0, 0.005, (size, features.shape[1])).astype(np.float32)
        return rng.choice(features, size) + noise, [[]] * size

    batches = (batch(ANNOTATED // 8) for _ in range(8))
    store = write_store(fresh(work / "em.store"), folder.descriptor.to_json(), batches)
    thetas = draw_thetas(dense.alpha, 64, 0)
    direct = timed(lambda: [twins.monte_carlo_scores(dense, x, thetas) for x in v[:20]])[0] / 20
    for cores in (1, 2):
        words = ("annotate", folder.url, store, fresh(work / "em.csv"), "--top-k", 5)
        ours = command(*words, cores=cores)["wall"] / ANNOTATED
        report(
            f"annotate, {cores} cores",
            ms_per_image=1e3 * ours,
            direct_ms_per_image=1e3 * direct,
            ratio=direct / ours,
        )


if __name__ == "__main__":
    found = arguments(__doc__)
    store, _ = feature_stores(found, "corel5k")
    chosen = settings(topics=300, components=640, iterations=1, keep="last")
    command("train", store, fresh(found.work / "em-model"), "--method", "csgm-lda", *chosen)
    folder = ModelFolder(str(found.work / "em-model")).open()
    parts = {name: read_group(url) for name, url in folder.part_urls.items()}
    dataset = distlda.open_store(store).load()
    dataset = dataset.isel(image=dataset["tags"].values != "")
    v = project(dataset["features"].values, parts.pop("projection"))
    tags = tag_matrix([cell.split(";") for cell in dataset["tags"].values], folder.model["tags"])
    rows = Rows(v, tags, np.arange(len(v), dtype=np.uint64))
    steps = CsGmSteps(Settings(**folder.model["settings"]), tags.shape[1], len(parts) - 1)
    model = steps.assemble(*parts.values())
    dense = twins.densify(model, np.float32)
    with threadpool_limits(1):
        numpy = time_e_step(steps, model, dense, rows)
        time_iteration(steps, parts, rows, fresh(found.work / "em-checkpoints"), numpy)
        time_annotation(found.work, folder, dense, dataset["features"].values, v)
