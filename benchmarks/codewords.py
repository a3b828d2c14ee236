"""Corr-LDA and LDA: accuracy on codewords, and speed against their peers."""

import time
from importlib.util import find_spec

import numpy as np
from scipy.sparse import csr_array
from sklearn.model_selection import KFold
from threadpoolctl import threadpool_limits

import distlda
from benchmarks.em import write_features
from benchmarks.harness import arguments, command, feature_stores, fresh, report, timed
from distlda.evaluation.metrics import measure
from distlda.methods.corr_lda import inference
from distlda.methods.data import tag_matrix
from distlda.sources.reading import Reading
from distlda.sources.tables.arff import read_arff
from tests.support import twins
from tests.support.generated import planted, planted_bags

TOPICS = 100
TIMED_ITEMS = 1500


def judged(name, train, test, model, *options):
    trained = command("train", train, fresh(model), "--method", "corr-lda", *options)
    found = command("evaluate", model, test)
    scores = {key: found[key] for key in ("f1", "map", "calibration_error")}
    report(name, **scores, topics=trained["settings"]["topics"], train_seconds=trained["wall"])


def blobs(found):
    if found.tiny:
        features, has_tag, _ = planted(100)
        lists = [[f"tag{tag}" for tag in np.flatnonzero(row)] for row in has_tag]
        train, test = (
            write_features(
                found.work / f"{start}.parquet", features[start::2], tags=lists[start::2]
            )
            for start in (0, 1)
        )
        judged("generated vectors", train, test, found.work / "blobs-model")
        return
    train, test = (found.data / f"corel5k-blobs/Corel5k-{s}-sparse.arff" for s in ("train", "test"))
    judged("Corel-5K blobs", train, test, found.work / "blobs-model")


def photos(found):
    if found.tiny:  # It would only repeat `blobs`, with the encoder's download.
        return
    stores = feature_stores(found, "corel5k", "dinov2-patches")
    judged("Corel-5K patch codewords", *stores, found.work / "patches-model")


def patch_counts(found):
    """The codewords and the tags of Corel-5K's first training photos."""
    folder, manifest = found.data / "corel5k", found.work / "timed-photos.csv"
    header, *lines = (folder / "train.csv").read_text().splitlines()
    manifest.write_text("\n".join([header, *(f"{folder}/{line}" for line in lines[:TIMED_ITEMS])]))
    command(
        "ingest",
        manifest,
        store := manifest.with_suffix(".store"),
        "--descriptor",
        "dinov2-patches",
    )
    dataset = distlda.open_store(store)
    frames = np.split(dataset["frames"].values, dataset["length"].values.cumsum()[:-1])
    lists = [cell.split(";") for cell in dataset["tags"].values]
    vocabulary = sorted(set().union(*lists) - {""})
    return distlda.Codebook().fit_transform(frames), tag_matrix(lists, vocabulary)


def e_step(found):
    """At K = 256, in batches that NumPy's arrays can hold."""
    counts, tags = planted_bags(100)[:2] if found.tiny else patch_counts(found)
    arrays = distlda.CorrLDA(8 if found.tiny else 256).fit(counts, tags).arrays_["shared"]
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


def ap_counts(found):
    distlda.ingest(found.data / "ap/ap.dat", store := fresh(found.work / "ap.store"))
    dataset = distlda.open_store(store).load()
    starts = np.concatenate([[0], dataset["length"].values.cumsum()])
    return csr_array((dataset["counts"].values.astype(float), dataset["codewords"].values, starts))


def lda(found):
    counts = planted_bags(120)[0] if found.tiny else ap_counts(found)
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
    for iterations in (0, 1) if found.tiny else (0, 1, 2, 4, 8, 16, None):
        seconds, model = timed(
            lambda n=iterations: distlda.LDA(TOPICS, iterations=n, word_smoothing=0.05).fit(train),
            3,
        )
        curves["distlda"].append((seconds, completion_perplexity(model.components_, seen, unseen)))
    peers = {
        "scikit-learn, batch": ("sklearn", scikit_learn_passes(train, online=False), 25),
        "scikit-learn, online": ("sklearn", scikit_learn_passes(train, online=True), 10),
        "gensim": ("gensim", gensim_passes(train), 25),
        "tomotopy": ("tomotopy", tomotopy_sweeps(train), 30),
    }
    for name, (package, steps, count) in peers.items():
        if package not in found.peers.split(","):
            continue
        if find_spec(package):
            curves[name] = curve(steps, 2 if found.tiny else count)
        else:
            report(f"LDA: {name}", skipped="not installed")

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


def read_cal500(found):
    (batch,) = read_arff(str(found.data / "cal500/cal500.arff"), Reading())
    lists = batch.tags.to_pylist()
    return batch.blocks[0].toarray(), tag_matrix(lists, sorted(set().union(*lists)))


def cal500(found):
    features, truth = planted(60)[:2] if found.tiny else read_cal500(found)
    truth, results = csr_array(truth), []
    for fit, held in KFold(5, shuffle=True, random_state=0).split(features):
        standard = (features - features[fit].mean(axis=0)) / features[fit].std(axis=0)
        frequency = np.tile(truth[fit].mean(axis=0), (len(held), 1))
        scores = distlda.CsGMLDA().fit(standard[fit], truth[fit]).predict_proba(standard[held])
        results.append([measure(s, truth[held], 0.5)["map"] for s in (scores, frequency)])
    report(
        "generated, five folds" if found.tiny else "CAL500, five folds",
        **dict(zip(("map", "by_frequency"), np.mean(results, axis=0), strict=True)),
    )


if __name__ == "__main__":
    parts = {part.__name__: part for part in (blobs, photos, e_step, lda, cal500)}
    given = arguments(__doc__, list(parts), has_tiny=True, peers="sklearn,gensim,tomotopy")
    for name in given.only:
        parts[name](given)
