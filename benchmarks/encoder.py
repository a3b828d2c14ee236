"""The pretrained encoders on Flickr8k's training photos: speed against OpenVINO, and mAP.

Each part takes about three minutes. Neither the peer's conversion nor distlda's first download and
build is timed. `--tiny` runs distlda alone, on generated pictures and weights.
"""

import csv
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from dask.system import CPU_COUNT
from PIL import Image
from sklearn.metrics import average_precision_score
from sklearn.preprocessing import MultiLabelBinarizer, normalize

import distlda
from benchmarks.harness import arguments, command, fresh, report, settings, timed
from distlda.descriptors import registry
from distlda.descriptors.catalogue import CHECKPOINTS, DEFAULT
from distlda.descriptors.pretrained import checkpoints, descriptor, siglip
from distlda.descriptors.pretrained.arithmetic import in_half_precision
from distlda.descriptors.pretrained.towers import vision_graph
from distlda.descriptors.pretrained.weights import open_weights
from distlda.descriptors.text import embed_texts
from distlda.sources.decode import decode
from distlda.storage.specs import DescriptorSpec
from tests.support.generated import write_tiny_dinov2, write_tiny_siglip

QUICK = 160
RESOLUTIONS = (144, 192, 256)
RIDGE = 0.5
COMPARED = 32
COLOURS = ("red", "green", "blue")


def manifest(found, split="train"):
    if not found.tiny:
        return found.data / f"flickr8k/{split}.csv"
    path, rng = found.work / f"{split}.csv", np.random.default_rng(len(split))
    if not path.exists():
        rows = [(f"{split}{number}.png", COLOURS[number % 3]) for number in range(30)]
        for name, colour in rows:
            noise = Image.fromarray(rng.integers(256, size=(32, 32, 3), dtype=np.uint8))
            Image.blend(noise, Image.new("RGB", (32, 32), colour), 0.5).save(found.work / name)
        path.write_text("\n".join(["image,tags", *map(",".join, rows)]))
    return path


def weights(found, name):
    if not found.tiny:
        return None
    folder = found.work / name
    if not folder.exists():
        (write_tiny_dinov2 if name == "dinov2" else write_tiny_siglip)(folder)
    return str(folder)


def build(found, name, **values):
    """The spec and the graph. Building also fills this machine's cache, as any first run does."""
    if found.tiny and values:
        values["resolution"] //= 4  # The generated model's patches are a quarter of the size.
    return descriptor.build(name, weights(found, name), registry.parse_settings(name, values))


def options(found, name, **values):
    spec, _ = build(found, name, **values)
    folder = ("--weights", weights(found, name)) if found.tiny else ()
    return "--descriptor", name, *folder, *settings(**spec.encoding.settings)


def run_peer(found, program, *words):
    line = [found.peer_python, "-m", f"benchmarks.peers.{program}", *map(str, words)]
    subprocess.run(line, check=True, stdout=subprocess.DEVNULL, cwd=Path(__file__).parents[1])


def peer_model(found, name):
    """None with `--tiny`."""
    if found.tiny:
        return None
    path = found.work / f"openvino-{name}.xml"
    if not path.exists():
        side, repository = build(found, name)[0].encoding.size[0], CHECKPOINTS[name].repository
        run_peer(found, "openvino_int8", "convert", repository, side, manifest(found), path)
    return path


def read_rows(found):
    with open(manifest(found)) as stream:
        return list(csv.DictReader(stream))


def judge(found, name, features):
    """mAP from the tags' names alone, and of a kernel ridge that leaves out one photo at a time."""
    tags = MultiLabelBinarizer()
    truth = tags.fit_transform([filter(None, row["tags"].split(";")) for row in read_rows(found)])
    units = normalize(features - features.mean(axis=0))
    inverse = np.linalg.inv(np.exp(units @ units.T - 1) + RIDGE * np.eye(len(units)))
    scores = {"map_labels": truth - inverse @ (truth - truth.mean(0)) / np.diag(inverse)[:, None]}
    spec, prompts = build(found, name)[0], [f"this is a photo of {tag}." for tag in tags.classes_]
    if (texts := embed_texts(DescriptorSpec((spec,)), prompts, weights(found, name))) is not None:
        # The peer stores only the summary, which comes first.
        cosines = normalize(features) @ texts[:, : features.shape[1]].T
        cosines -= cosines.mean(axis=0)
        scores["map_names"] = cosines - cosines.mean(axis=1, keepdims=True)
    return {key: float(average_precision_score(truth, values)) for key, values in scores.items()}


def ingest(found, name, **values):
    """Wall seconds of the whole command, and the features in the manifest's order."""
    store, chosen = fresh(found.work / "encoder.store"), options(found, name, **values)
    seconds = command("ingest", manifest(found), store, *chosen)["wall"]
    stored, names = distlda.open_store(store), [row["image"] for row in read_rows(found)]
    by_name = dict(zip(stored["image"].values, stored["features"].values, strict=True))
    return seconds, np.array([by_name[name] for name in names])


def race(found, name, variants):
    peer_seconds = None
    if not found.tiny:
        words = "ingest", peer_model(found, name), manifest(found), found.work / "peer.npy"
        peer_seconds, _ = timed(lambda: run_peer(found, "openvino_int8", *words))
        report(
            f"OpenVINO int8, {name}", seconds=peer_seconds, **judge(found, name, np.load(words[-1]))
        )
    for label, values in variants.items():
        seconds, features = ingest(found, name, **values)
        ratio = peer_seconds and peer_seconds / seconds
        report(
            label,
            photos=len(features),
            seconds=seconds,
            ratio=ratio,
            **judge(found, name, features),
        )


def default(found):
    race(found, DEFAULT, {"ingest": {}, f"ingest at {QUICK} pixels": {"resolution": QUICK}})


def dinov2(found):
    race(found, "dinov2", {"ingest, dinov2": {}})


def resolutions(found):
    for side in RESOLUTIONS:
        seconds, features = ingest(found, DEFAULT, resolution=side)
        report(f"ingest at {side} pixels", seconds=seconds, **judge(found, DEFAULT, features))


def encode(encoder, size, paths):
    """Decoding and the network alone, on every core."""

    def one(path):
        return encoder([np.asarray(decode(path.read_bytes(), size))])[0]

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        return np.array(list(pool.map(one, paths)))


def float32(found):
    """The published network with nothing rounded, and how near the other graphs come to it."""
    (spec, graph), folder = build(found, DEFAULT), manifest(found).parent
    paths = [folder / row["image"] for row in read_rows(found)]

    def run(graph, paths):
        return encode(descriptor.from_graph(graph, "cpu", 1), spec.encoding.size, paths)

    with open_weights(CHECKPOINTS[DEFAULT], weights(found, DEFAULT)) as opened:
        tower = checkpoints.read_tower(DEFAULT, opened, siglip.sizes(opened.config)[1])
        exact = run(vision_graph(tower, quantise=False), paths)
    report("float32", **judge(found, DEFAULT, exact))
    int8, half = (run(other, paths[:COMPARED]) for other in (graph, in_half_precision(graph)))
    for label, other in (("float32", exact[:COMPARED]), ("half precision", half)):
        cosines = (int8 * other).sum(axis=1).astype(float)
        report(f"cosine of int8 to {label}", mean=cosines.mean(), least=cosines.min())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (default, dinov2, resolutions, float32)}
    given = arguments(__doc__, list(parts), has_tiny=True, peer_python=sys.executable)
    for name in given.only:
        parts[name](given)
