"""LGUTV: accuracy, the channels, the factorisation, the neighbour graph, and growth.

`--tiny` leaves out faiss and pynndescent.
"""

import numpy as np
from scipy.sparse import csr_array
from sklearn.neighbors import NearestNeighbors
from threadpoolctl import threadpool_limits

import distlda
from benchmarks.generated import crops, stand_in_data
from benchmarks.harness import arguments, command, fresh, report, settings, timed
from benchmarks.scale import limited_workers
from distlda.descriptors.lgutv import fitting, tucker
from distlda.descriptors.lgutv.channels import nine_channels
from distlda.descriptors.lgutv.parts import bases_of, scaling_of
from distlda.descriptors.lgutv.projection import describe
from distlda.engine.engine import Engine
from distlda.engine.neighbours.graph import nearest_neighbours
from distlda.engine.tasks import constant
from distlda.storage.arrays import read_group
from distlda.storage.model import ModelFolder
from tests.support.lgutv_twins import ndimage_channels

VARIANTS = {
    "defaults": {},
    "lambda = 0": {"lambda": 0},
    "one group": {"groups": 1},
    "the paper's K = 300": {"topics": 300, "components": 640},
}
RANKS = (8, 4, 4)


def pixel_store(found, split="train"):
    store = found.work / f"lgutv-{split}.store"
    small = {"height": 32, "width": 48} if found.tiny else {}
    distlda.ingest(found.data / f"corel5k/{split}.csv", store, descriptor="lgutv", settings=small)
    return store


def corel(found):
    """The training photos' pixels, and the default model's scaling and bases."""
    store, model = pixel_store(found), found.work / "lgutv-model-0"
    if not model.exists():
        command("train", store, model)
    arrays = read_group(ModelFolder(str(model)).open().group_urls["descriptor"])
    return distlda.open_store(store)["features"].values, scaling_of(arrays), bases_of(arrays)


def accuracy(found):
    train, test = pixel_store(found), pixel_store(found, "test")
    for number, (variant, values) in enumerate(list(VARIANTS.items())[: 1 if found.tiny else None]):
        model = fresh(found.work / f"lgutv-model-{number}")
        trained = command("train", train, model, "--method", "csgm-lda", *settings(**values))
        judged = command("evaluate", model, test)
        report(
            f"corel5k: {variant}",
            **{key: judged[key] for key in ("f1", "map", "n_plus")},
            topics=trained["settings"]["topics"],
            group_sizes=trained["descriptor"]["group_sizes"],
            fit_seconds=trained["seconds"]["descriptor"],
        )


def channels(found):
    pixels = corel(found)[0][:500]
    nine_channels(pixels[0])
    with threadpool_limits(1):
        ours, peer = (
            timed(lambda make=make: sum(len(make(image)) for image in pixels), 3)[0] / len(pixels)
            for make in (nine_channels, ndimage_channels)
        )
    report("nine channels", ms=1e3 * ours, ndimage_ms=1e3 * peer, ratio=peer / ours)


def factorisation(found):
    """900 photos at lambda = 0. distlda's time includes filtering them; TensorLy's does not."""
    from tensorly.decomposition import partial_tucker

    pixels, scaling, _ = corel(found)
    pixels = pixels if found.tiny else pixels[::5]
    tensors = np.array([scaling.tensor(image) for image in pixels])
    total = sum(np.square(tensor, dtype=np.float64).sum() for tensor in tensors)

    def factorise():
        places = np.array_split(np.arange(len(pixels)), 4)
        blocks = [constant(tucker.Block(pixels[some], some)) for some in places]
        first = [constant(tucker.Block(pixels[i::28], places[0])) for i in range(2)]
        shared = (constant(scaling), constant(csr_array((len(pixels), len(pixels)))))
        (basis,), explained = Engine().compute(tucker.start_basis(first, shared[0], [], RANKS)), []
        while not fitting.converged(explained):
            basis, value = tucker.run_pass(Engine(), blocks, *shared, [], basis, len(explained), 0)
            explained.append(value)
        return np.sqrt(1 - explained[-1] / total)

    factorise()
    ours, error = timed(factorise, 3)
    report("factorisation", seconds=ours, error=float(error))
    # The peer gets its quickest way to within 0.1% of that error.
    for init, sweeps in (("random", 1), ("random", 2), ("random", 3), ("random", 5), ("svd", 1)):
        options = {"modes": [1, 2, 3], "init": init, "n_iter_max": sweeps, "random_state": 0}
        peer, ((core, _), _) = timed(lambda o=options: partial_tucker(tensors, list(RANKS), **o))
        peer_error = float(np.sqrt(1 - np.square(core, dtype=np.float64).sum() / total))
        report(
            f"TensorLy, {init} start, {sweeps} sweeps",
            seconds=peer,
            error=peer_error,
            ratio=peer / ours,
        )
        if peer_error <= error * 1.001:
            break


def neighbours(found):
    """On the first group's cores of 200,000 generated pictures: shifted blends of two photos."""
    cached, count = found.work / "lgutv-points.npy", 500 if found.tiny else 200_000
    if not cached.exists():
        pixels, scaling, bases = corel(found)
        rng = np.random.default_rng(0)
        views = [np.roll(pixels, shift, axis=(1, 2)) for shift in ((0, 0), (6, 20))]
        cores = np.concatenate([describe(view, scaling, bases[:1]) for view in views])
        share = rng.uniform(0.5, 1, (count, 1)).astype(np.float32)
        np.save(cached, share * rng.choice(cores, count) + (1 - share) * rng.choice(cores, count))
    points = np.load(cached)
    true = NearestNeighbors(n_neighbors=11).fit(points).kneighbors(points[::100])[1][:, 1:]

    def recall(index):
        return float((index[:, :, None] == true[:, None]).any(axis=1).mean())

    def ours(size):
        return (
            Engine()
            .compute(nearest_neighbours(Engine(), constant(points[:size]), size, 10))[0]
            .rows
        )

    ours(count // 8)
    seconds, index = timed(lambda: ours(len(points)), 3)
    wanted = recall(index[::100])
    report("neighbours", seconds=seconds, recall=wanted)
    if found.tiny:
        return
    import faiss
    import pynndescent

    def rival(name, peer, found_recall):
        report(name, seconds=peer, recall=found_recall, ratio=peer / seconds)

    for factory, knob, values in (
        ("IVF1024,Flat", "nprobe", range(2, 200)),
        ("HNSW16", "efSearch", range(11, 400)),
    ):
        built = faiss.index_factory(128, factory)
        building, _ = timed(lambda b=built: (b.train(points), b.add(points)))
        for value in values:
            faiss.ParameterSpace().set_index_parameter(built, knob, value)
            if recall(built.search(points[::100], 11)[1]) >= wanted - 0.005:
                break
        searching, (_, index) = timed(lambda b=built: b.search(points, 11))
        rival(f"faiss {factory}, {knob} {value}", building + searching, recall(index[::100]))
    pynndescent.NNDescent(points[:5000], n_neighbors=11, n_jobs=2)
    for degree in (11, 15, 20, 30):
        peer, graph = timed(
            lambda k=degree: pynndescent.NNDescent(points, n_neighbors=k, n_jobs=2).neighbor_graph
        )
        rival(f"pynndescent, {degree} neighbours", peer, reached := recall(graph[0][::100, :11]))
        if reached >= wanted - 0.005:
            break


def growth(found):
    seconds = []
    for count in (20,) if found.tiny else (5000, 50_000):
        store = found.work / f"lgutv-{count}.store"
        command(
            "ingest",
            crops(found.data, found.work / f"crops-{count}", count),
            store,
            "--descriptor",
            "lgutv",
        )
        with limited_workers() as (joined, figures):
            model = fresh(found.work / "lgutv-growth-model")
            trained = command(
                "train", store, model, "--method", "csgm-lda", *settings(topics=1), *joined
            )
        seconds.append(trained["seconds"]["descriptor"])
        report(f"fit on {count:,}", fit_seconds=seconds[-1], wall=trained["wall"], **figures)
    report("ten times the images", ratio=seconds[-1] / seconds[0])


if __name__ == "__main__":
    parts = {
        part.__name__: part for part in (accuracy, channels, factorisation, neighbours, growth)
    }
    found = arguments(__doc__, list(parts), has_tiny=True)
    if found.tiny:
        found.data = stand_in_data(found.work / "data")
    for name in found.only:
        parts[name](found)
