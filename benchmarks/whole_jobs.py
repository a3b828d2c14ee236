"""Whole commands against what users would otherwise run. `--tiny` leaves the peer out."""

import csv
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.encoder import build, encode, manifest, options, peer_model, run_peer, weights
from benchmarks.generated import mixed_photos
from benchmarks.harness import arguments, command, fresh, report, timed
from distlda.descriptors.catalogue import DEFAULT
from distlda.descriptors.pretrained.descriptor import from_graph
from distlda.descriptors.text import embed_texts
from distlda.storage.specs import DescriptorSpec


def photos(found, count):
    return manifest(found) if found.tiny else mixed_photos(found.data, found.work / "mixed", count)


def quietly(*line, **environment):
    subprocess.run(line, check=True, capture_output=True, env=os.environ | environment)


def side_by_side(name, ours, theirs, repeats):
    if theirs is None:
        report(name, seconds=timed(ours, repeats)[0])
        return
    pairs = [(timed(ours)[0], timed(theirs)[0]) for _ in range(repeats)]
    own, peer = (sorted(column)[repeats // 2] for column in zip(*pairs, strict=True))
    report(name, seconds=own, peer_seconds=peer, ratio=peer / own, multiple=own / peer)


def start_up(found):
    program = Path(sys.executable).with_name("distlda")
    side_by_side(
        "--help, against importing NumPy",
        lambda: quietly(program, "--help"),
        lambda: quietly(sys.executable, "-c", "import numpy"),
        1 if found.tiny else 21,
    )


def flickr(found):
    train, test = manifest(found), manifest(found, "test")
    model, out = fresh(found.work / "whole-model"), fresh(found.work / "whole.csv")
    chosen, network, probe = (
        options(found, DEFAULT),
        peer_model(found, DEFAULT),
        found.work / "probe.npz",
    )
    # The text tower is downloaded and built here, as the peer's network was, outside the timing.
    spec = DescriptorSpec((build(found, DEFAULT)[0],))
    embed_texts(spec, [f"warm-up {time.time()}"], weights(found, DEFAULT))

    def ours():
        command("train", train, model, *chosen)
        command("annotate", model, test, out)

    def theirs():
        run_peer(found, "openvino_tagger", "train", network, train, probe)
        run_peer(
            found, "openvino_tagger", "annotate", network, probe, test, found.work / "peer.csv"
        )

    side_by_side("Flickr8k from photos to tags", ours, network and theirs, 1)


def twenty(found):
    """With the models that `flickr` left."""
    out, network = found.work / "whole.csv", peer_model(found, DEFAULT)
    theirs = (
        "annotate",
        network,
        found.work / "probe.npz",
        (some := photos(found, 20)),
        found.work / "peer.csv",
    )
    side_by_side(
        "annotate 20 photos",
        lambda: command("annotate", found.work / "whole-model", some, fresh(out)),
        network and (lambda: run_peer(found, "openvino_tagger", *theirs)),
        1 if found.tiny else 5,
    )


def overhead(found):
    """Of a bulk `annotate` from photos, with the model that `flickr` left."""
    many, out = photos(found, 3000), fresh(found.work / "whole.csv")
    summary = command("annotate", found.work / "whole-model", many, out)
    with open(many) as stream:
        sample = [many.parent / row["image"] for row in csv.DictReader(stream)][:200]
    spec, graph = build(found, DEFAULT)
    encoder = from_graph(graph, "cpu", batch_size=1)
    seconds, _ = timed(lambda: encode(encoder, spec.encoding.size, sample))
    floor = seconds / len(sample) * summary["images"]
    report("bulk annotate", seconds=summary["wall"], above_the_floor=1 - floor / summary["wall"])


def compilation(found):
    """Counts what numba writes to an empty cache on a first run, and on a second."""
    some, trainings = (
        photos(found, 200),
        [("auto", "lgutv"), ("corr-lda", "lbp"), ("tagprop", "lbp")],
    )
    with tempfile.TemporaryDirectory() as cache:
        seen = {}
        for run in ("first", "second"):
            for method, descriptor in trainings[-1:] if found.tiny else trainings:
                chosen = ("--method", method, "--descriptor", descriptor)
                command(
                    "train",
                    some,
                    fresh(found.work / "jit-model"),
                    *chosen,
                    env={"NUMBA_CACHE_DIR": cache},
                )
            now = {path: path.stat().st_mtime_ns for path in Path(cache).rglob("*.nbc")}
            report(f"numba, {run} run", compiled=len(now.items() - seen.items()))
            seen = now


if __name__ == "__main__":
    parts = {part.__name__: part for part in (start_up, flickr, twenty, overhead, compilation)}
    given = arguments(__doc__, list(parts), has_tiny=True, peer_python=sys.executable)
    for name in given.only:
        parts[name](given)
