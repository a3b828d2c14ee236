"""Whole commands against what users would otherwise run. `--tiny` leaves the peer out."""

import csv
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.encoder import (
    build,
    encode,
    few_photos,
    manifest,
    options,
    peer_model,
    photo_paths,
    read_rows,
    run_peer,
    warm_up,
)
from benchmarks.generated import mixed_photos
from benchmarks.harness import arguments, command, fresh, report, timed
from distlda.descriptors.catalogue import DEFAULT
from distlda.descriptors.pretrained import hub
from distlda.descriptors.pretrained.descriptor import make_encoder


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
    # Downloads, builds and compilation come first, as the peer's conversion did. Reading the
    # tags' names is part of the job, so their cached vectors go.
    warm_up(found, DEFAULT)
    if not found.tiny:
        lines = [
            f"{path},{row['tags']}"
            for path, row in zip(photo_paths(found), read_rows(found), strict=True)
        ]
        (some := found.work / "some.csv").write_text("\n".join(["image,tags", *lines[:40]]))
        every_tag = {tag for row in read_rows(found) for tag in row["tags"].split(";")}
        command("train", some, model, *chosen, "--tags", ",".join(filter(None, every_tag)))
        command("annotate", model, few_photos(found), out)
        shutil.rmtree(Path(hub.client().constants.HF_ASSETS_CACHE, "distlda/texts"))

    trained = command("train", train, fresh(model), *chosen)
    seconds = trained["wall"] + command("annotate", model, test, fresh(out))["wall"]
    report("Flickr8k from photos to tags", seconds=seconds, training=trained["seconds"])
    if network is None:
        return

    def theirs():
        run_peer(found, "openvino_tagger", "train", network, train, probe)
        run_peer(
            found, "openvino_tagger", "annotate", network, probe, test, found.work / "peer.csv"
        )

    with_both, fits = timed(theirs)[0], np.load(probe)["seconds"].tolist()
    for solver, fit in zip(("scikit-learn", "all tags at once"), fits, strict=True):
        peer = with_both - sum(fits) + fit
        report(f"OpenVINO and a probe, {solver}", seconds=peer, fit=fit, ratio=peer / seconds)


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
    encoder = make_encoder(spec, graph, "cpu")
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
