"""Accuracy on the test splits, from names alone to every label, beside three simple peers.

A small set is the training manifest with all but some images' tags removed, and is given the whole
vocabulary. Its figures are means over several draws.
"""

import csv
import shutil

import numpy as np
from scipy.sparse import csr_array

import distlda
from benchmarks.harness import arguments, default_stores, fresh, report, with_stand_ins
from benchmarks.probe import fit_probe_and_blend, fit_zero_shot, log_odds
from distlda.descriptors.text import embed_texts
from distlda.evaluation.metrics import measure
from distlda.methods.data import tag_matrix
from distlda.models.names import phrases
from distlda.storage.store import FeatureStore

SETS = ("flickr8k", "mirflickr", "corel5k")
FIGURES = ("map", "f1", "micro_f1", "calibration_error")
# MIRFlickr's tags in alphabetical order, translated by a language model.
GERMAN = """Tiere Baby Vogel Auto Wolken Hund Frau Blume Essen Innenraum See Mann Nacht Menschen
Pflanzen Porträt Fluss Meer Himmel Bauwerke Sonnenuntergang Verkehrsmittel Baum Wasser"""
TOPIC_VARIANTS = {
    "defaults": {},
    "K = 1": {"topics": 1},
    "K = 64, k-means start": {"topics": 64, "iterations": 0},
    "K = 64, best iteration": {"topics": 64},
}


def load(store):
    """A store's features, and each row's name and tags."""
    dataset = distlda.open_store(store).load()
    tags = [cell.split(";") if cell else [] for cell in dataset["tags"].values]
    return dataset["features"].values, dataset["image"].values, tags


class Collection:
    def __init__(self, found, name):
        self.found, self.name = found, name
        self.store, self.test = default_stores(found, name)
        self.features, self.images, self.tags = load(self.store)
        self.vocabulary = sorted(set().union(*self.tags))
        self.tagged = np.flatnonzero(list(map(len, self.tags)))
        # Its features spare the small sets' manifests from being encoded.
        self.cache = shutil.copytree(self.store, fresh(found.work / "few.store"))
        self.few, self.more = (10, 20) if found.tiny else (100, 500)

    def draws(self, size):
        """The tagged rows of each. A `size` of None stands for every label."""
        count = self.found.draws if size and not self.found.tiny else 1
        return [np.random.default_rng(d).permutation(self.tagged)[:size] for d in range(count)]

    def write(self, name, rows):
        with open(self.found.work / name, "w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows(rows)
        return self.found.work / name

    def judge(self, size, descriptions=None, **options):
        """The figures of `train` with these options, and the spread of mAP over the draws."""
        described = zip(self.vocabulary, descriptions or [""] * len(self.vocabulary), strict=False)
        options["tags_file"] = self.write("tags.csv", [("tag", "description"), *described])
        found, folder = [], self.found.data / self.name
        for rows in self.draws(size):
            source, model, kept = self.store, fresh(self.found.work / "model"), set(rows)
            if size is not None:
                cells = (";".join(own) * (at in kept) for at, own in enumerate(self.tags))
                lines = zip((folder / image for image in self.images), cells, strict=True)
                source = self.write("few.csv", [("image", "tags"), *lines])
                options["store"] = self.cache
            distlda.train(source, model, **options, **self.found.encoder)
            judged = distlda.evaluate(model, self.test)
            found.append([judged[key] for key in FIGURES])
        means = dict(zip(FIGURES, np.mean(found, axis=0), strict=True))
        return means | {"map_deviation": np.std(found, axis=0)[0]}

    def judge_peers(self, size):
        """Each one's mAP."""
        spec = FeatureStore(str(self.store)).open().descriptor.spec
        texts = [f"this is a photo of {name}." for name in phrases(self.vocabulary, {})]
        weights = str(self.found.encoder["weights"]) if self.found.encoder else None
        zero_shot = fit_zero_shot(self.features, embed_texts(spec, texts, weights))
        features, _, tags = load(self.test)
        is_tagged = np.array(list(map(bool, tags)))
        truth = csr_array(tag_matrix(tags, self.vocabulary)[is_tagged])

        def judge(weights):
            scores = log_odds(weights, features[is_tagged])
            return measure(scores, truth, 0.0, probabilities=False)["map"]

        if size == 0:
            return {"zero_shot": judge(zero_shot)}
        known = tag_matrix(self.tags, self.vocabulary).toarray()
        fits = (
            fit_probe_and_blend(self.features[r], known[r], zero_shot) for r in self.draws(size)
        )
        probe, blend = np.mean([list(map(judge, both)) for both in fits], axis=0)
        return {"zero_shot": judge(zero_shot), "probe": probe, "blend": blend}

    def report(self, size, variant, **figures):
        labels = {None: "every label", 0: "names alone"}.get(size, f"{size} tagged images")
        report(f"{self.name}, {labels}, {variant}", **figures)


def default(collection):
    for size in (None, collection.more, collection.few, 0):
        figures, peers = collection.judge(size), collection.judge_peers(size)
        ratio = figures["map"] / max(peers.values())
        collection.report(size, "default", **figures, **peers, of_the_best_peer=ratio)


def wrong_names(collection):
    names = phrases(collection.vocabulary, {})
    order = np.random.default_rng(0).permutation(len(names))
    swapped = [names[at] for at in np.roll(order, 1)[np.argsort(order)]]
    codes = [f"XK-{1000 + 37 * at}" for at in range(len(names))]
    for size in (collection.few, None):
        collection.report(size, "no names", **collection.judge(size, settings={"names": False}))
        collection.report(size, "swapped names", **collection.judge(size, swapped))
        collection.report(size, "codes", **collection.judge(size, codes))


def german(collection):
    if collection.name == "mirflickr":
        figures = collection.judge(0, GERMAN.split())
        of_english = figures["map"] / collection.judge(0)["map"]
        collection.report(0, "German", **figures, of_english=of_english)


def csgm_lda(collection):
    for variant, settings in {
        "csgm-lda": {},
        "csgm-lda without untagged images": {"untagged_weight": 0},
        "csgm-lda without names": {"names": False},
    }.items():
        figures = collection.judge(collection.few, method="csgm-lda", settings=settings)
        collection.report(collection.few, variant, **figures)


def topics(collection):
    """What K and EM over the tagged images add to csGM-LDA."""
    for variant, settings in list(TOPIC_VARIANTS.items())[: 1 if collection.found.tiny else None]:
        figures = collection.judge(None, method="csgm-lda", settings=settings)
        collection.report(None, f"csgm-lda, {variant}", **figures)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (default, wrong_names, german, csgm_lda, topics)}
    given = arguments(__doc__, list(parts), True, stores="", sets=",".join(SETS), draws=5)
    with_stand_ins(given, reads_names=True)
    for name in ["mirflickr"] if given.tiny else given.sets.split(","):
        collection = Collection(given, name)
        for part in given.only:
            parts[part](collection)
