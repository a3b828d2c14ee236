"""`ingest` of Corel-5K against a stock float32 transformers loop: time, cosine and mAP."""

import csv
import subprocess
import sys
from pathlib import Path

import numpy as np

import distlda
from benchmarks.harness import arguments, command, feature_stores, fresh, report, timed


def peer(found, names, *side):
    listed, out = found.work / "peer.txt", found.work / "peer.npy"
    listed.write_text("\n".join(str(found.data / "corel5k" / name) for name in names))
    script = Path(__file__).parent / "peers/transformers_loop.py"
    subprocess.run([found.peer_python, "-P", script, listed, out, *side], check=True)
    return np.load(out)


def cosine(found):
    """Against float32, on the same pixels and with the same pooling."""
    dataset = distlda.open_store(feature_stores(found, "corel5k")[0]).isel(image=slice(0, None, 22))
    cosines = (peer(found, dataset["image"].values, "196") * dataset["features"].values).sum(axis=1)
    report("cosine", photos=len(cosines), mean=float(cosines.mean()), least=float(cosines.min()))


def speed(found):
    images = found.data / "corel5k/images"
    ours = command("ingest", images, store := fresh(found.work / "encoder.store"))["wall"]
    dataset = distlda.open_store(store).load()
    names = [f"images/{name}" for name in dataset["image"].values]
    seconds, stock = timed(lambda: peer(found, names))
    report("ingest", images=len(names), seconds=ours, peer_seconds=seconds, ratio=seconds / ours)

    def split(name):
        with open(found.data / f"corel5k/{name}.csv") as stream:
            rows = list(csv.DictReader(stream))
        at = {name: i for i, name in enumerate(names)}
        return [at[row["image"]] for row in rows], [row["tags"] for row in rows]

    (train, train_tags), (test, test_tags) = split("train"), split("test")
    scores = {
        name: distlda.CsGMLDA().fit(values[train], train_tags).score(values[test], test_tags)
        for name, values in (("distlda", dataset["features"].values), ("transformers", stock))
    }
    report("mAP", **scores)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (cosine, speed)}
    given = arguments(__doc__, list(parts), peer_python=sys.executable)
    for name in given.only:
        parts[name](given)
