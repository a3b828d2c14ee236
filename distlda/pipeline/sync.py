"""Bringing a store up to date with a source: only what is new or changed is encoded."""

import logging

import numpy as np
import pyarrow as pa

from distlda.engine.progress import progress
from distlda.engine.tasks import task
from distlda.errors import TooManyFailuresError
from distlda.pipeline.encoding import core_seconds, encode_batch, plan_batches, refuse_unread
from distlda.pipeline.run import Run
from distlda.storage.catalogue import Catalogue, is_found
from distlda.storage.compaction import Merge
from distlda.storage.segments import Receipt
from distlda.storage.store import FeatureStore

log = logging.getLogger(__name__)

FAILURES_SHOWN = 5


def sync(run: Run, store: FeatureStore, listing: pa.Table, wanted: pa.Table) -> None:
    """Encode the `wanted` rows of `listing`, and commit every row of it that has features."""
    with run.stage("encode"):
        catalogue = Catalogue(store)
        stored = is_found(catalogue.places(wanted["key"]))
        known_bad = is_found(catalogue.failures(wanted["key"])) & (not run.request.retry_failed)
        tried = wanted.filter(~stored & ~known_bad)
        todo, refused = refuse_unread(tried)
        catalogue.add(Receipt("", [], refused))
        computed = _encode(run, store, catalogue, todo)

    failed = wanted.filter(~is_found(catalogue.places(wanted["key"])))
    failures = pa.table(
        {"image": failed["image"], "cause": catalogue.failures(failed["key"])["cause"]}
    )
    run.summary.update(computed=computed, reused=int(np.sum(stored)))
    report_failures(run, failures, len(tried) - computed, len(tried))
    if len(failed) == len(wanted):
        first = failures.slice(0, 1).to_pylist()[0]
        raise TooManyFailuresError(
            f"No image of {run.request.source} can be used, so nothing was changed. "
            f"The first, {first['image']}: {first['cause']}.",
            run.summary,
        )

    with run.stage("commit"):
        catalogue.set_source(run.request.source, listing)
        merges = catalogue.plan_merges()
        tasks = (
            task(Merge.run, self=merge, store=store.url, forms=store.layout.forms)
            for merge in merges
        )
        with progress("Compacting", len(merges), "segments") as advance:
            for position, segment in run.engine.stream(tasks):
                catalogue.merged(merges[position], segment)
                advance(1)
        catalogue.commit()


def _encode(run: Run, store: FeatureStore, catalogue: Catalogue, todo: pa.Table) -> int:
    if len(todo) == 0:
        return 0
    assert store.descriptor is not None
    run.engine.expect(core_seconds(store.descriptor, todo))
    for url in {todo["url"][0].as_py(), todo["url"][-1].as_py()}:
        run.engine.check_visible(url, url)
    constants = run.request.model_dump(include={"decode_timeout", "provider"})
    constants["descriptor"] = store.descriptor
    batches = plan_batches(todo, run.engine.slots)
    tasks = (
        task(encode_batch, entries=entries, keys=keys, **constants) for entries, keys in batches
    )
    computed = 0
    with progress("Encoding", len(todo), "images") as advance:
        for _, receipt in run.engine.stream(tasks):
            catalogue.add(receipt)
            computed += len(receipt.keys)
            advance(len(receipt.keys) + len(receipt.failures))
    return computed


def report_failures(run: Run, failures: pa.Table, newly_failed: int, tried: int) -> None:
    run.failures.append(failures)
    # `compare` meets two sources, and each of them again for every descriptor.
    listed = pa.concat_tables(run.failures).group_by(failures.column_names, use_threads=False)
    table = run.output.write_failures([listed.aggregate([])]) if run.output else None
    run.summary.update(failed=len(failures), failures=table)
    # With nowhere to keep a table, the log is the list.
    for row in failures.slice(0, FAILURES_SHOWN if table else None).to_pylist():
        log.warning("Skipped %s: %s", row["image"], row["cause"])
    if newly_failed > run.request.max_failures * tried + 1e-9:
        run.too_many_failures = (
            f"{newly_failed:,} of the {tried:,} images tried failed, which is over --max-failures "
            f"({100 * run.request.max_failures:g}%). The others were used."
            + (f" See {table}." if table else "")
        )
