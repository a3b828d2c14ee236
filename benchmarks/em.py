"""csGM-LDA against NumPy, and very many or rare tags."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from threadpoolctl import threadpool_limits

import distlda
from benchmarks.generated import generated_rows
from benchmarks.harness import arguments, command, feature_stores, fresh, report, timed
from distlda.engine.checkpoints import Checkpoints
from distlda.engine.em import Schedule, run_em
from distlda.engine.engine import Engine
from distlda.engine.tasks import constant
from distlda.methods.csgm_lda.method import METHOD
from distlda.methods.csgm_lda.monte_carlo import draw_thetas
from distlda.methods.csgm_lda.settings import Settings
from distlda.methods.csgm_lda.steps import CsGmSteps, infer
from distlda.methods.data import Rows, tag_matrix
from tests.support import twins
from tests.support.generated import planted


def learnt_groups(estimator):
    """The groups that EM changes, in the order that the steps take them."""
    groups = estimator.arrays_
    return {name: groups[name] for name in groups if name == "shared" or name.startswith("block-")}


def time_e_step(steps, model, dense, rows):
    lists = np.split(rows.tags.indices, rows.tags.indptr[1:-1])
    steps.expect(model, rows)
    ours, _ = timed(lambda: steps.expect(model, rows), repeats=5)
    numpy, _ = timed(lambda: twins.e_step(dense, rows.features, lists))
    posterior = infer(model, rows, steps.settings.shortlist)
    eta = np.tile(model.alpha, (len(lists), 1))
    eta[posterior.image, posterior.topic] = posterior.eta
    pairs = zip(rows.features[:500], lists, strict=False)
    direct = np.array([twins.infer_one(dense, v, tags, 10)[0] for v, tags in pairs])
    report(
        "E-step",
        ms_per_image=1e3 * ours / len(lists),
        numpy_ms_per_image=1e3 * numpy / len(lists),
        ratio=numpy / ours,
        theta_gap=float((np.abs(eta[:500] - direct).sum(axis=1) / direct.sum(axis=1)).mean() / 2),
    )
    return numpy


def time_iteration(steps, groups, rows, folder, numpy, iterations):
    """Each pass loads the model, runs the E-step and the M-step, and commits a checkpoint."""
    with Engine(workers=1) as engine:
        partitions = engine.persist(constant(rows))
        saved = Checkpoints(engine, str(folder), METHOD.DIMENSIONS)
        seed = saved.save({name: constant(group) for name, group in groups.items()})

        def run(count):
            return run_em(engine, steps, saved, seed, partitions, Schedule(count, False))

        run(1)
        seconds = timed(lambda: run(1 + iterations))[0] / iterations
    report("EM iteration", seconds=seconds, numpy_seconds=numpy, ratio=numpy / seconds)


def write_features(path, features, **columns):
    vectors = pa.FixedSizeListArray.from_arrays(features.ravel(), features.shape[1])
    pq.write_table(pa.table({"features": vectors, **columns}), path, row_group_size=8192)
    return path


def time_annotation(found, chosen, features, lists, dense, v):
    work, rng = found.work, np.random.default_rng(0)
    model, store = fresh(work / "em-model"), fresh(work / "em.store")
    tagged = write_features(work / "em-train.parquet", features, tags=lists)
    distlda.train(tagged, model, method="csgm-lda", settings=chosen)
    many = rng.choice(features, 500 if found.tiny else 100_000)
    many += 0.005 * rng.standard_normal(many.shape, np.float32)
    distlda.ingest(write_features(work / "em-many.parquet", many), store)
    thetas = draw_thetas(dense.alpha, 64, 0)
    direct = timed(lambda: [twins.monte_carlo_scores(dense, x, thetas) for x in v[:20]])[0] / 20
    for cores in (1,) if found.tiny else (1, 2):
        words = ("annotate", model, store, fresh(work / "em.csv"), "--top-k", 5)
        ours = command(*words, cores=cores)["wall"] / len(many)
        report(
            f"annotate, {cores} cores",
            ms_per_image=1e3 * ours,
            direct_ms_per_image=1e3 * direct,
            ratio=direct / ours,
        )


def against_numpy(found):
    """At K = 300 and D = 640 on Corel-5K: the E-step, an iteration and annotation."""
    if found.tiny:
        features, has_tag, _ = planted(200)
        lists = [[f"tag{tag}" for tag in np.flatnonzero(row)] for row in has_tag]
    else:
        dataset = distlda.open_store(feature_stores(found, "corel5k")[0]).load()
        dataset = dataset.isel(image=dataset["tags"].values != "")
        features, lists = dataset["features"].values, [c.split(";") for c in dataset["tags"].values]
    chosen = {"topics": 6 if found.tiny else 300, "components": 640, "iterations": 1}
    chosen |= {"keep": "last", "most_pairs": 10**6}
    estimator = distlda.CsGMLDA(**chosen).fit(features, lists)
    tags, groups = tag_matrix(lists, estimator.classes_), learnt_groups(estimator)
    rows = Rows(features, tags, np.arange(len(lists), dtype=np.uint64))
    rows = METHOD.transform(rows, estimator.arrays_)
    steps = CsGmSteps(Settings(**estimator.settings_), tags.shape[1], len(groups) - 1)
    model = steps.assemble(*groups.values())
    dense = twins.densify(model, np.float32)
    with threadpool_limits(1):
        numpy = time_e_step(steps, model, dense, rows)
        folder = fresh(found.work / "em-checkpoints")
        time_iteration(steps, groups, rows, folder, numpy, 1 if found.tiny else 10)
    time_annotation(found, chosen, features, lists, dense, rows.features)


def many_tags(found):
    """The default method on generated rows."""
    tags, images = (600, 600) if found.tiny else (15_000, 30_000)
    rows = generated_rows(images, 0, tags, 16 if found.tiny else 128)
    seconds, model = timed(lambda: distlda.Auto().fit(rows.features, rows.tags))
    report(f"{tags:,} tags", images=images, seconds=seconds, map=model.report_["held_out"]["map"])


def rare_tags(found):
    """The default method on well-separated generated rows, where 30 tags have three each."""
    rng = np.random.default_rng(0)
    centres, rare = 2 * rng.normal(size=(50, 64)), np.arange(20, 50)

    def rows(tag):
        return centres[tag] + rng.normal(size=(len(tag), 64)), np.eye(50, dtype=bool)[tag]

    tag = np.concatenate([rng.integers(20, size=400 if found.tiny else 61_200), rare.repeat(3)])
    features, truth = rows(rare.repeat(20))
    given = distlda.Auto().fit(*rows(tag)).predict(features)
    recall, precision = given[truth].mean(), given[truth].sum() / max(1, given.sum())
    report("tags with three examples", images=len(tag), recall=recall, precision=precision)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (against_numpy, many_tags, rare_tags)}
    given = arguments(__doc__, list(parts), has_tiny=True)
    for name in given.only:
        parts[name](given)
