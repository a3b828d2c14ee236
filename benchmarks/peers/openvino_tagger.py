"""The peer of whole jobs: OpenVINO's int8 features, and a cross-validated logistic regression.

python -m benchmarks.peers.openvino_tagger train MODEL.xml MANIFEST PROBE.npz
python -m benchmarks.peers.openvino_tagger annotate MODEL.xml PROBE.npz MANIFEST OUT.csv
"""

import csv
import sys
import time
from pathlib import Path

import numpy as np

from benchmarks.peers.openvino_int8 import encode


def read(model, manifest):
    with open(manifest) as stream:
        rows = list(csv.DictReader(stream))
    return rows, encode(model, [Path(manifest).parent / row["image"] for row in rows])


def train(model, manifest, probe):
    from sklearn.preprocessing import MultiLabelBinarizer

    from benchmarks.probe import all_tags_at_once, fit_probe

    rows, features = read(model, manifest)
    tags = MultiLabelBinarizer()
    truth = tags.fit_transform([filter(None, row["tags"].split(";")) for row in rows])
    # By scikit-learn, and again by a quicker solver. The caller takes either's time off the whole.
    started = time.perf_counter()
    weights = fit_probe(features, truth)[0]
    between = time.perf_counter()
    fit_probe(features, truth, all_tags_at_once)
    seconds = between - started, time.perf_counter() - between
    np.savez(probe, weights=weights, tags=tags.classes_.astype(str), seconds=seconds)


def annotate(model, probe, manifest, out):
    fitted, (rows, features) = np.load(probe), read(model, manifest)
    best = np.argsort(-(features @ fitted["weights"][:-1] + fitted["weights"][-1]))[:, :5]
    with open(out, "w") as stream:
        csv.writer(stream).writerows(
            (row["image"], *tags) for row, tags in zip(rows, fitted["tags"][best], strict=True)
        )


if __name__ == "__main__":
    {"train": train, "annotate": annotate}[sys.argv[1]](*sys.argv[2:])
