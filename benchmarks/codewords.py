"""Corr-LDA and LDA: accuracy on codewords, and speed against their peers."""

import time

import numpy as np
from scipy.sparse import csr_array
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import distlda
from benchmarks.harness import arguments, command, feature_stores, fresh, report, timed
from distlda.evaluation.metrics import measure
from distlda.methods.corr_lda import inference
from distlda.methods.data import tag_matrix
from distlda.pipeline.scoring import LoadedModel
from distlda.sources.reading import Reading
from distlda.sources.tables.arff import read_arff
from distlda.storage.arrays import read_group
from distlda.storage.model import ModelFolder
from distlda.storage.store import FeatureStore
from tests.support import twins

TOPICS = 100


def judged(name, train, test, model, *options):
    trained = command("train", train, fresh(model), "--method", "corr-lda", *options)
    found = command("evaluate", model, test)
    scores = {key: found[key] for key in ("f1", "map", "calibration_error")}
    report(name, **scores, topics=trained["settings"]["topics"], train_seconds=trained["wall"])


def blobs(found):
    train, test = (found.data / f"corel5k-blobs/Corel5k-{s}-sparse.arff" for s in ("train", "test"))
    judged("Corel-5K blobs", train, test, found.work / "blobs-model")


def photos(found):
    stores = feature_stores(found, "corel5k", "dinov2-patches")
    judged("Corel-5K patch codewords", *stores, found.work / "patches-model")


def e_step(found):
    """On the training photos' codewords, at K = 256, in batches that NumPy's arrays can hold."""
    store, _ = feature_stores(found, "corel5k", "dinov2-patches")
    path = fresh(found.work / "e-step-model")
    command("train", store, path, "--method", "corr-lda", "--set", "topics=256")
    folder = ModelFolder(str(path)).open()
    model = LoadedModel(folder.model, folder.part_urls, folder.descriptor.spec)
    table, counts = model.read(FeatureStore(str(store)).open().index().partitions(1500, True)[0])
    tags, arrays = (
        tag_matrix(table["tags"].to_pylist(), model.tags),
        read_group(folder.part_urls["shared"]),
    )
    pi, beta = (inference.smoothed(arrays[name], 0.02) for name in ("word_counts", "tag_counts"))
    alpha, limits = arrays["alpha"], (inference.ROUNDS, inference.TOLERANCE)

    def numpy(step):
        spans = (slice(i, i + step) for i in range(0, counts.shape[0], step))
        return np.vstack(
            [twins.corr_lda_e_step(counts[s], tags[s], pi, beta, alpha, *limits)[0] for s in spans]
        )

    with threadpool_limits(1):
        ours, found = timed(
            lambda: inference.infer(counts, pi, alpha, tags, np.log(beta), sums=True), 3
        )
        theirs, gamma = min(
            (timed(lambda step=step: numpy(step)) for step in (8, 64)), key=lambda t: t[0]
        )
    moved = float(np.abs(found.gamma - gamma).sum() / counts.sum() / 2)
    report("Corr-LDA E-step", seconds=ours, numpy_seconds=theirs, ratio=theirs / ours, moved=moved)


def completion_perplexity(topics, seen, unseen):
    """Fits each document's shares on half its words, and scores the rest. It needs only topics."""
    topics = topics / topics.sum(axis=1, keepdims=True)
    theta = np.full((seen.shape[0], len(topics)), 1 / len(topics))

    def likelihood(counts):
        rows, words = counts.nonzero()
        return np.einsum("nk,kn->n", theta[rows], topics[:, words])

    for _ in range(40):
        ratio = csr_array((seen.data / likelihood(seen), seen.indices, seen.indptr), seen.shape)
        theta = theta * (ratio @ topics.T) + 0.1
        theta /= theta.sum(axis=1, keepdims=True)
    return float(np.exp(-(unseen.data @ np.log(likelihood(unseen))) / unseen.sum()))


def scikit_learn_passes(counts, online):
    from sklearn.decomposition import LatentDirichletAllocation

    options = {"topic_word_prior": 0.05, "doc_topic_prior": 0.1, "random_state": 0}
    if online:
        model = LatentDirichletAllocation(TOPICS, total_samples=counts.shape[0], **options)
        while True:
            yield lambda: model.partial_fit(counts), lambda: model.components_
    # With no decay, one whole batch is a pass of batch EM.
    options |= {"learning_decay": 0.0, "batch_size": counts.shape[0], "n_jobs": 2}
    model = LatentDirichletAllocation(TOPICS, total_samples=counts.shape[0], **options)
    while True:
        yield lambda: model.partial_fit(counts), lambda: model.components_


def gensim_passes(counts):
    from gensim.matutils import Sparse2Corpus
    from gensim.models import LdaModel

    corpus = list(Sparse2Corpus(counts, documents_columns=False))
    words = {word: str(word) for word in range(counts.shape[1])}
    options = {"alpha": 0.1, "eta": 0.05, "update_every": 0, "chunksize": len(corpus), "decay": 0}
    model = LdaModel(None, TOPICS, words, eval_every=None, random_state=0, **options)
    while True:
        yield lambda: model.update(corpus), model.get_topics


def tomotopy_sweeps(counts):
    import tomotopy

    model = tomotopy.LDAModel(k=TOPICS, alpha=0.1, eta=0.05, seed=0)
    for row in np.split(np.arange(counts.nnz), counts.indptr[1:-1]):
        if len(row):
            model.add_doc(list(map(str, counts.indices[row].repeat(counts.data[row].astype(int)))))

    def topics():
        table = np.zeros((TOPICS, counts.shape[1]))
        table[:, list(map(int, model.used_vocabs))] = [
            model.get_topic_word_dist(k) for k in range(TOPICS)
        ]
        return table

    while True:
        yield lambda: model.train(10, workers=2), topics


def lda(found):
    distlda.ingest(found.data / "ap/ap.dat", store := fresh(found.work / "ap.store"))
    dataset = distlda.open_store(store).load()
    starts = np.concatenate([[0], dataset["length"].values.cumsum()])
    counts = csr_array(
        (dataset["counts"].values.astype(float), dataset["codewords"].values, starts)
    )
    is_test = np.arange(counts.shape[0]) % 10 == 0
    used = counts[~is_test].sum(axis=0) > 0
    train, test = counts[~is_test][:, used], counts[is_test][:, used]
    seen = test.copy()
    seen.data = np.random.default_rng(0).binomial(test.data.astype(int), 0.5).astype(float)
    unseen = test - seen
    for half in (seen, unseen):
        half.eliminate_zeros()

    def curve(steps, count):
        points, seconds = [], 0.0
        for _, (step, topics) in zip(range(count), steps, strict=False):
            started = time.perf_counter()
            step()
            seconds += time.perf_counter() - started
            points.append((seconds, completion_perplexity(topics(), seen, unseen)))
        return points

    distlda.LDA(2, iterations=1).fit(train)  # Loads the compiled kernel.
    curves = {"distlda": []}
    for iterations in (0, 1, 2, 4, 8, 16, None):
        seconds, model = timed(
            lambda n=iterations: distlda.LDA(TOPICS, iterations=n, word_smoothing=0.05).fit(train),
            3,
        )
        curves["distlda"].append((seconds, completion_perplexity(model.components_, seen, unseen)))
    curves["scikit-learn, batch"] = curve(scikit_learn_passes(train, online=False), 25)
    curves["scikit-learn, online"] = curve(scikit_learn_passes(train, online=True), 10)
    curves["gensim"] = curve(gensim_passes(train), 25)
    curves["tomotopy"] = curve(tomotopy_sweeps(train), 30)

    def time_to(name, target):
        return next((seconds for seconds, value in curves[name] if value <= target), np.inf)

    best = {name: min(value for _, value in points) for name, points in curves.items()}
    report("LDA: best perplexity", **best)
    for name in list(curves)[1:]:
        # Within 1% of where the worse of the two ends, which both reach.
        target = 1.01 * max(best[name], best["distlda"])
        ours, theirs = time_to("distlda", target), time_to(name, target)
        report(
            f"LDA: {name}", target=target, seconds=ours, peer_seconds=theirs, ratio=theirs / ours
        )


def cal500(found):
    (batch,) = read_arff(str(found.data / "cal500/cal500.arff"), Reading())
    tags, features = batch.tags.to_pylist(), batch.blocks[0].toarray()
    vocabulary = sorted(set().union(*tags))
    truth, results = tag_matrix(tags, vocabulary), []
    for fit, held in KFold(5, shuffle=True, random_state=0).split(features):
        standard = (features - features[fit].mean(axis=0)) / features[fit].std(axis=0)
        frequency = np.tile(truth[fit].mean(axis=0), (len(held), 1))
        scores = distlda.CsGMLDA().fit(standard[fit], truth[fit]).predict_proba(standard[held])
        results.append([measure(s, truth[held], 0.5)["map"] for s in (scores, frequency)])
    report(
        "CAL500, five folds",
        **dict(zip(("map", "by_frequency"), np.mean(results, axis=0), strict=True)),
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (blobs, photos, e_step, lda, cal500)}
    given = arguments(__doc__, list(parts))
    for name in given.only:
        parts[name](given)
