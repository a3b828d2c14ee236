"""The default method against a linear probe on the same features, with bootstrap intervals."""

import csv
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

import distlda
from benchmarks.harness import arguments, command, feature_stores, fresh, report, timed
from benchmarks.probe import fit_probe, predict
from distlda.evaluation.metrics import measure
from distlda.methods.data import tag_matrix

RESAMPLES = 500
FEW, DRAWS = 500, 5


def load(store):
    dataset = distlda.open_store(store).load()
    dataset = dataset.isel(image=dataset["tags"].values != "")
    tags = [cell.split(";") for cell in dataset["tags"].values]
    return list(dataset["image"].values), dataset["features"].values, tags


def resampled(scores, truth):
    """F1 and mAP on the test set, and then on each resample of its images."""
    rng, count = np.random.default_rng(0), len(scores)
    draws = [np.arange(count), *(rng.integers(count, size=count) for _ in range(RESAMPLES))]
    found = (measure(scores[rows], truth[rows], 0.5, probabilities=False) for rows in draws)
    return np.array([(one["f1"], one["map"]) for one in found])


def interval(values):
    """Centred on the estimate, because a resample lacks some rare tags and so runs high."""
    low, high = np.quantile(values[1:] - values[1:].mean(), [0.025, 0.975]) + values[0]
    return f"{values[0]:.3f} ({low:.3f} to {high:.3f})"


def run(found, source, test, loaded_test, vocabulary, *options):
    """Trains, and judges the scores that `annotate` gives."""
    model, out = fresh(found.work / "defaults-model"), fresh(found.work / "defaults.parquet")
    trained = command("train", source, model, *options)
    command("annotate", model, test, out, "--top-k", 10_000)
    names, _, tags = loaded_test
    table = pq.read_table(out).to_pandas().pivot(index="image", columns="tag", values="score")
    scores = table.reindex(index=names, columns=vocabulary, fill_value=0).to_numpy()
    truth = tag_matrix(tags, vocabulary)
    return (
        resampled(scores, truth),
        trained["wall"],
        measure(scores, truth, 0.5)["calibration_error"],
    )


def report_run(name, figures, seconds, error=None, **more):
    both = {"f1": interval(figures[:, 0]), "map": interval(figures[:, 1])}
    report(name, **both, calibration_error=error, seconds=seconds, **more)


def few_images(found, collection, store, names):
    """A manifest of some of the photos, and a copy of the store that has their features."""
    folder, manifest = found.data / collection, found.work / "few.csv"
    with open(folder / "train.csv") as given, open(manifest, "w") as written:
        rows = [
            (folder / r["image"], r["tags"]) for r in csv.DictReader(given) if r["image"] in names
        ]
        csv.writer(written).writerows([("image", "tags"), *rows])
    return manifest, ("--store", shutil.copytree(store, fresh(found.work / "few.store")))


def against_probe(found, collection):
    train, test = feature_stores(found, collection)
    (names, features, tags), (_, test_features, test_tags) = load(train), load(test)
    vocabulary = sorted(set().union(*tags, *test_tags))
    truth = tag_matrix(tags, vocabulary).toarray()
    for size, draws in ((len(names), 1), (FEW, DRAWS)):
        ours, theirs = [], []
        for draw in range(draws):
            rows = np.sort(np.random.default_rng(draw).permutation(len(names))[:size])
            source, options = train, ()
            if size == FEW:
                source, options = few_images(found, collection, train, {names[r] for r in rows})
            ours.append(run(found, source, test, load(test), vocabulary, *options))
            seconds, (weights, _) = timed(lambda r=rows: fit_probe(features[r], truth[r]))
            scores = predict(weights, test_features)
            theirs.append((resampled(scores, tag_matrix(test_tags, vocabulary)), seconds))
        own, peer = (
            [np.mean(c, axis=0) for c in zip(*runs, strict=True)] for runs in (ours, theirs)
        )
        report_run(f"{collection}, {size} images", *own)
        gain = interval(own[0][:, 1] - peer[0][:, 1])
        report_run(
            f"{collection}, {size} images, the probe", *peer, map_gain=gain, ratio=peer[1] / own[1]
        )


def joined_tables(found, collection):
    """The two stores as a table's columns, which are fused as `dinov2+siglip` is."""
    tables = []
    stores = (feature_stores(found, collection, name) for name in ("dinov2", "siglip"))
    for first, second in zip(*stores, strict=True):
        (names, dinov2, tags), (others, siglip, _) = load(first), load(second)
        by_name = dict(zip(others, siglip, strict=True))
        columns = {"dinov2": list(dinov2), "siglip": [by_name[name] for name in names]}
        tables.append(fresh(first.with_suffix(".parquet")))
        pq.write_table(pa.table({"image": names, "tags": tags, **columns}), tables[-1])
    return tables


def others(found, collection):
    stores = feature_stores(found, collection)
    vocabulary = sorted(set().union(*(tags for store in stores for tags in load(store)[2])))
    for name, sources, method in (
        ("dinov2", stores, "ridge"),
        ("siglip", feature_stores(found, collection, "siglip"), "auto"),
        ("dinov2+siglip", joined_tables(found, collection), "auto"),
    ):
        figures = run(found, *sources, load(stores[1]), vocabulary, "--method", method)
        report_run(f"{collection}, {method} on {name}", *figures)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (against_probe, others)}
    given = arguments(__doc__, list(parts))
    for part in given.only:
        for collection in ("corel5k", "mirflickr"):
            parts[part](given, collection)
