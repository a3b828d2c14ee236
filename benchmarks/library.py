"""A picture library's troubles: incomplete keywords, rounds of review, and non-visual tags.

    python -m benchmarks.library DATA WORK [--stores DIR] [--on folds]

`--stores` holds NAME/train and NAME/test, which are copied instead of encoding the images again.
`--on folds` judges on a third of the training images, and leaves the test images unseen.
"""

import csv
import json
import re
import shutil
from functools import partial
from pathlib import Path

import numpy as np

import distlda
from benchmarks.harness import arguments, fresh, report, with_stand_ins

ROUNDS, VERDICTS, TAGGED = 3, 500, 100


class Collection:
    """A data set's labels, and commands on manifests of its images."""

    def __init__(self, found, name):
        self.work, self.encoder = found.work, found.encoder
        self.train, self.test = (read_labels(found.data / name, s) for s in ("train", "test"))
        self.stores = {split: found.work / f"{name}-{split}" for split in ("train", "test")}
        if found.on == "folds":
            held = set(list(self.train)[::3])
            self.test = {image: tags for image, tags in self.train.items() if image in held}
            self.train = {image: tags for image, tags in self.train.items() if image not in held}
            self.stores["test"] = self.stores["train"]
        for split, store in self.stores.items():
            if found.stores and not store.exists():
                shutil.copytree(Path(found.stores, name, split), store)

    def _source(self, name, labels, split):
        rows = [(image, ";".join(tags)) for image, tags in labels.items()]
        path = write_csv(self.work / f"{name}.csv", ("image", "tags"), rows)
        return {"source": path, "store": self.stores[split], "force": True}

    def fit(self, tagged, **options):
        source = self._source("train", tagged, "train")
        return distlda.train(model=fresh(self.work / "model"), **source, **self.encoder, **options)

    def evaluate(self):
        return distlda.evaluate(self.work / "model", **self._source("test", self.test, "test"))

    def annotate(self, images, split, **options):
        """The pairs of an image and a tag that are given."""
        out, source = fresh(self.work / "tags.csv"), self._source("new", images, split)
        distlda.annotate(self.work / "model", out=out, **source, **options)
        with open(out) as stream:
            return {(row["image"], row["tag"]) for row in csv.DictReader(stream)}

    def precision_and_recall(self, given):
        true = {(image, tag) for image, tags in self.test.items() for tag in tags}
        return len(given & true) / max(1, len(given)), len(given & true) / len(true)


def read_labels(folder, split):
    with open(folder / f"{split}.csv") as stream:
        rows = [row for row in csv.DictReader(stream) if row["tags"]]
    return {str(folder / row["image"]): row["tags"].split(";") for row in rows}


def write_csv(path, header, rows):
    with open(path, "w", newline="") as stream:
        csv.writer(stream).writerows([header, *rows])
    return path


def incomplete(found):
    """One tag is kept for each training image, and the model is judged on all tags."""
    data, random = Collection(found, "mirflickr"), np.random.default_rng(0)
    typed = {image: [random.choice(tags)] for image, tags in data.train.items()}
    for labels in ("complete", "incomplete"):
        data.fit(typed, labels=labels, exclusive=False)
        judged = data.evaluate()
        figures = {key: judged[key] for key in ("map", "micro_f1")}
        sure = data.precision_and_recall(data.annotate(data.test, "test", precision=0.9))
        report(
            "incomplete", labels=labels, **figures, precision_at_90=sure[0], recall_at_90=sure[1]
        )


def rounds(found, every_name=False):
    """The labels stand in for a person who rules on all that `review --limit 500` shows.

    Without `every_name`, the model knows only the tags that its first images have.
    """
    data, page = Collection(found, "flickr8k"), found.work / "review.html"
    gains, name = [], "rounds with every name" if every_name else "rounds"
    names = sorted(set().union(*data.train.values())) if every_name else []
    for seed in range(1 if found.tiny else found.draws):
        images = np.random.default_rng(seed).permutation(list(data.train)).tolist()
        pool = {image: [] for image in images[20 if found.tiny else TAGGED :]}
        rows, scores, options = [], [], {}
        for done in range(ROUNDS + 1):
            data.fit(data.train | pool, tags=names, **options)
            scores.append(data.evaluate()["map"])
            if done < ROUNDS:
                data.annotate(pool, "train", **options)
                distlda.review(found.work / "tags.csv", page, limit=VERDICTS, **options)
                rows += [(i, t, "yes" if t in data.train[i] else "no") for i, t in shown_on(page)]
                header = ("image", "tag", "verdict")
                options = {"decisions": write_csv(found.work / "decisions.csv", header, rows)}
        gains.append(scores[-1] - scores[0])
        figures = {"gain": gains[-1], "worst_step": float(np.diff(scores).min())}
        report(name, seed=seed, verdicts=len(rows), map=np.round(scores, 4).tolist(), **figures)
    report(name, mean_gain=float(np.mean(gains)))


def shown_on(page):
    data = json.loads(re.search(r'id="data">(.*?)</script>', page.read_text())[1])
    return [(data["images"][at][0], tag["name"]) for tag in data["tags"] for at, *_ in tag["items"]]


def not_visual(found):
    """Each folder gets one of eight years and one of twelve photographers, at random."""
    data = Collection(found, "corel5k")
    years = [str(year) for year in range(2016, 2024)]
    people = [
        f"{first} {last}"
        for first in ("Anna", "Tom", "Priya", "Lars")
        for last in ("Meyer", "Okafor", "Rossi")
    ]
    folders = sorted({Path(image).parent for image in data.train})
    data.fit(data.train)
    plain = data.precision_and_recall(data.annotate(data.test, "test"))[1]
    for seed in range(1 if found.tiny else found.draws):
        random = np.random.default_rng(seed)
        planted = {folder: [random.choice(years), random.choice(people)] for folder in folders}
        trained = data.fit({i: tags + planted[Path(i).parent] for i, tags in data.train.items()})
        given, fake = data.annotate(data.test, "test"), {*years, *people}
        report(
            "not visual",
            seed=seed,
            planted_share=sum(tag in fake for _, tag in given) / max(1, len(given)),
            recall_without_planting=plain,
            recall_lost=plain - data.precision_and_recall(given)[1],
            planted_kept=sorted(set().union(*planted.values()) - set(trained["held_back"])),
            real_held_back=sorted(set(trained["held_back"]) - fake),
        )


PARTS = {
    "incomplete": incomplete,
    "rounds": rounds,
    "named-rounds": partial(rounds, every_name=True),
    "not-visual": not_visual,
}

if __name__ == "__main__":
    extra = {"stores": "", "on": "test", "draws": 3}
    found = arguments(__doc__, list(PARTS), has_tiny=True, **extra)
    for part in with_stand_ins(found).only:
        PARTS[part](found)
