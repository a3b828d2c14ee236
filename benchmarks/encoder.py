"""The pretrained encoders on Flickr8k's training photos: speed against OpenVINO, and mAP.

Only `default` and `dinov2` need a quiet machine. Neither the peer's conversion nor distlda's first
download and build is timed. `--tiny` runs distlda alone, on generated pictures and weights.
"""

import csv
import subprocess
import sys
import time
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
VARIANTS = [*((DEFAULT, side) for side in (144, QUICK, 224, 256)), ("dinov2", 196)]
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
        values["resolution"] //= 4  # The generated models' patches have 4 pixels a side.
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


def photo_paths(found):
    return [manifest(found).parent / row["image"] for row in read_rows(found)]


def few_photos(found):
    path = found.work / "few.csv"
    path.write_text("\n".join(["image", *map(str, photo_paths(found)[:4])]))
    return path


def warm_up(found, name):
    """So that no timed run compiles anything, or waits for the disk."""
    for path in photo_paths(found):
        path.read_bytes()
    if not found.tiny:
        command("ingest", few_photos(found), fresh(found.work / "few.store"), *options(found, name))
        words = peer_model(found, name), few_photos(found), found.work / "peer.npy"
        run_peer(found, "openvino_int8", "ingest", *words)


def read_rows(found):
    with open(manifest(found)) as stream:
        return list(csv.DictReader(stream))


def judge(found, name, features):
    """mAP from the tags' names alone, and of a kernel ridge that leaves out one photo at a time."""
    tags = MultiLabelBinarizer()
    rows = read_rows(found)[: len(features)]
    truth = tags.fit_transform([filter(None, row["tags"].split(";")) for row in rows])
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
    warm_up(found, name)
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


def networks(found):
    """Milliseconds of CPU time for one photo, without decoding. The runtimes take turns."""
    for name, side in VARIANTS[:1] if found.tiny else VARIANTS:
        spec, graph = build(found, name, resolution=side)
        size, paths = spec.encoding.size, photo_paths(found)[:8]
        pictures = [np.asarray(decode(path.read_bytes(), size)) for path in paths]
        encoders = {
            "ms": descriptor.make_encoder(spec, graph, "cpu"),
            "onnx_runtime_ms": descriptor.from_graph(graph, "cpu", batch_size=1),
        }
        times = {key: [] for key in encoders}
        for key, encoder in [*encoders.items()] * 5:
            started = time.process_time()
            encoder(pictures)
            times[key].append(1e3 * (time.process_time() - started) / len(pictures))
        report(f"{name} at {side} pixels", **{key: min(own) for key, own in times.items()})


def accuracy(found):
    """What a default `train` reports for its held-out photos. The test split is run for two."""
    for name, side in VARIANTS[1:2] if found.tiny else VARIANTS:
        model, chosen = fresh(found.work / "encoder-model"), options(found, name, resolution=side)
        figures = {
            "held_out_map": command("train", manifest(found), model, *chosen)["held_out"]["map"]
        }
        if side in (QUICK, 224):
            figures["test_map"] = command("evaluate", model, manifest(found, "test"))["map"]
        report(f"{name} at {side} pixels", **figures)


def encode(encoder, size, paths):
    """Decoding and the network alone, on every core."""

    def some(start):
        own = paths[start : start + encoder.batch_size]
        return encoder([np.asarray(decode(path.read_bytes(), size)) for path in own])

    with ThreadPoolExecutor(CPU_COUNT) as pool:
        return np.vstack(list(pool.map(some, range(0, len(paths), encoder.batch_size))))


def float32(found):
    """The published network with nothing rounded, and how near the other graphs come to it."""
    (spec, graph), paths = build(found, DEFAULT), photo_paths(found)[: found.float32_photos]
    with open_weights(CHECKPOINTS[DEFAULT], weights(found, DEFAULT)) as opened:
        tower = checkpoints.read_tower(DEFAULT, opened, siglip.sizes(opened.config)[1])
        unrounded = vision_graph(tower, quantise=False)

    def on_onnx_runtime(graph, paths):
        return encode(descriptor.from_graph(graph, "cpu", 1), spec.encoding.size, paths)

    int8 = encode(descriptor.make_encoder(spec, graph, "cpu"), spec.encoding.size, paths)
    others = {
        "float32": on_onnx_runtime(unrounded, paths),
        "half precision": on_onnx_runtime(in_half_precision(graph), paths[:COMPARED]),
        "ONNX Runtime's int8": on_onnx_runtime(graph, paths[:COMPARED]),
    }
    for label, features in (("int8", int8), ("float32", others["float32"])):
        report(label, photos=len(paths), **judge(found, DEFAULT, features))
    for label, other in others.items():
        cosines = (int8[: len(other)] * other).sum(axis=1).astype(float)
        report(f"cosine of int8 to {label}", mean=cosines.mean(), least=cosines.min())


if __name__ == "__main__":
    parts = {part.__name__: part for part in (default, dinov2, networks, accuracy, float32)}
    given = arguments(
        __doc__, list(parts), has_tiny=True, peer_python=sys.executable, float32_photos=2000
    )
    for name in given.only:
        parts[name](given)
