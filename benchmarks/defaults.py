"""How long the default method takes to train and to score, each beside its peer."""

import json
import secrets
import subprocess
import sys
from pathlib import Path

import numpy as np

from benchmarks.accuracy import SETS, load
from benchmarks.generated import esp_file
from benchmarks.harness import (
    EARLIER,
    arguments,
    command,
    default_stores,
    earlier_release,
    flags,
    fresh,
    report,
    timed,
    with_stand_ins,
)
from distlda.methods.data import tag_matrix

PROBE = """
import sys, time, numpy
from benchmarks import probe
data, started = numpy.load(sys.argv[1]), time.perf_counter()
probe.fit_probe(data["features"], data["truth"], getattr(probe, sys.argv[2]))
print(time.perf_counter() - started)
"""


def time_probe(data, solver):
    """The seconds of the whole program, and of its fit alone."""
    line = [sys.executable, "-c", PROBE, data, solver]
    seconds, printed = timed(lambda: subprocess.check_output(line, cwd=Path(__file__).parents[1]))
    return seconds, json.loads(printed)


def training(found):
    """`train` from a store. `first_run` is with names whose vectors are not yet in the cache."""
    for name in SETS[:1] if found.tiny else SETS:
        store, model = default_stores(found, name)[0], found.work / "model"
        features, _, tags = load(store)
        vocabulary = sorted(set().union(*tags))
        truth = tag_matrix(tags, vocabulary).toarray()
        data, new_names = found.work / "probe.npz", found.work / "new-names.txt"
        np.savez(data, features=features[truth.any(axis=1)], truth=truth[truth.any(axis=1)])
        new_names.write_text("".join(f"{t}\t{t} {secrets.randbelow(999)}\n" for t in vocabulary))

        def train(*options, store=store, model=model):
            return command("train", store, fresh(model), *flags(found.encoder), *options)["wall"]

        seconds = float(np.median([train() for _ in range(1 if found.tiny else found.repeats)]))
        first = train("--tags-file", new_names)
        probe, its_fit = time_probe(data, "tag_by_tag")
        report(
            f"train, {name}",
            seconds=seconds,
            first_run=first,
            probe=probe,
            probe_fit_alone=its_fit,
            probe_of_all_tags_at_once=time_probe(data, "all_tags_at_once")[0],
            ratio=probe / seconds,
            first_run_ratio=probe / first,
        )


def scoring(found):
    """`annotate` of generated stored rows, by each release with a model that it trained itself.

    The stores and models are kept in the scratch folder, so a second run only times.
    """
    width, tags = (16, 20) if found.tiny else (found.width, 1000)
    taught, judged, tagged = (300, 100, 500) if found.tiny else (20_000, 10_000, 200_000)
    edges = np.cumsum([0, taught, judged, tagged]).tolist()
    tables = {}
    for name, first, last in zip(("taught", "judged", "tagged"), edges, edges[1:], strict=False):
        path = found.work / f"{name}-{width}.parquet"
        tables[name] = esp_file(found.data, path, range(first, last), width, tags)

    figures = {}
    for release, code in (
        ("now", Path(__file__).parents[1]),
        (EARLIER, earlier_release(found.work)),
    ):
        if code is None or (found.tiny and release == EARLIER):
            continue
        where = {"cwd": code, "env": {"PYTHONPATH": str(code)}}
        model, store, out = (
            found.work / f"{release}-{width}.{n}" for n in ("model", "rows", "parquet")
        )
        if not store.exists():
            command("train", tables["taught"], model, **where)
            command("ingest", tables["tagged"], store, **where)
        seconds = [
            command("annotate", model, store, fresh(out), **where)["wall"]
            for _ in range(1 if found.tiny else found.repeats)
        ]
        accuracy = command("evaluate", model, tables["judged"], **where)["map"]
        figures[release] = float(np.median(seconds))
        ratio = {"ratio": figures[release] / figures["now"]} if release == EARLIER else {}
        name = f"annotate {tagged:,} generated rows, {release}"
        report(name, seconds=figures[release], map=accuracy, **ratio)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (training, scoring)}
    given = arguments(__doc__, list(parts), True, stores="", width=768, repeats=3)
    with_stand_ins(given, reads_names=True)
    for part in given.only:
        parts[part](given)
