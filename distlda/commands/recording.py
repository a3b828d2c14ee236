"""What the commands that read a SOURCE share: their engine, their store and their summary."""

import logging
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from itertools import chain, islice

import pyarrow as pa

from distlda import __version__
from distlda.commands.declaring import Summary
from distlda.commands.requests import FromSource
from distlda.engine.engine import Engine
from distlda.engine.stopwatch import Stopwatch
from distlda.errors import DistldaError, StoppedError, TooManyFailuresError
from distlda.features.gathering import Features, Gathering
from distlda.sources.decoder import close_idle_decoders
from distlda.sources.kinds import check_source
from distlda.sources.reading import TagUse
from distlda.storage import files
from distlda.storage.folder import HEAD, OwnedFolder
from distlda.storage.snapshots import Role
from distlda.storage.specs import DescriptorSpec
from distlda.storage.store import FeatureStore, is_store

log = logging.getLogger(__name__)

FAILURES_SHOWN = 5


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="seconds")


@contextmanager
def recorded_run(
    request: FromSource, output: OwnedFolder | None
) -> Iterator[tuple[Engine, Summary, Stopwatch]]:
    """Claims `output`, and leaves the summary there however the run ends."""
    check_source(request.source)
    clock, name = Stopwatch(), type(request).__name__.lower()
    summary: Summary = {"command": name, "distlda": __version__, "started": now()}
    summary |= {"source": request.source, "seconds": clock.seconds}
    with ExitStack() as exits:
        exits.callback(close_idle_decoders)
        if output is not None:
            exits.enter_context(output.claim(request.lease_timeout))
        try:
            with clock.stage("total"), Engine(request.workers, request.scheduler) as engine:
                if output is not None:
                    engine.check_visible(f"{output.url}/{HEAD}", output.url)
                yield engine, summary, clock
        except Exception as error:
            summary["error"] = str(error)
            if output is not None:
                # The summary must not hide the error, which may be that storage is down.
                with suppress(DistldaError, OSError):
                    output.write_summary(summary)
            raise
        if output is not None:
            output.write_summary(summary)


@contextmanager
def store_for(
    engine: Engine, source: str, url: str | None, lease_timeout: float
) -> Iterator[FeatureStore]:
    """The SOURCE if that is a store. Or else the one at `url`, or a temporary one, claimed."""
    if is_store(source):
        yield FeatureStore(source).open()
        return
    with ExitStack() as exits:
        url = url or f"{exits.enter_context(temporary_folder(engine))}/store"
        yield exits.enter_context(FeatureStore(url).claim(lease_timeout))


@contextmanager
def store_for_tests(
    engine: Engine, source: str, url: str | None, own: FeatureStore | None, lease_timeout: float
) -> Iterator[FeatureStore]:
    """By default one inside the model's `own`, or a temporary one if that is read-only or busy."""
    with ExitStack() as exits:
        store = None
        if own and url is None and not is_store(source):
            with suppress(DistldaError, OSError):
                engine.check_visible(f"{own.url}/{HEAD}", own.url)
                store = exits.enter_context(own.test_sets.claim(lease_timeout))
        yield store or exits.enter_context(store_for(engine, source, url, lease_timeout))


@contextmanager
def temporary_folder(engine: Engine) -> Iterator[str]:
    with tempfile.TemporaryDirectory("-distlda") as path:
        url = files.to_url(path)
        engine.check_visible(url, "this machine's temporary folder; name a --store")
        yield url


def gathering(
    request: FromSource,
    use: TagUse,
    untagged: Callable[[DescriptorSpec, int], int] | None = None,
    needs_tagged: bool = False,
) -> Gathering:
    role: Role = "annotated" if use == "unused" else "tags"
    given = {"provider", "decode_timeout", "max_failures", "retry_failed", "force"}
    options = request.model_dump(include=given)
    return Gathering(request.reading, use, role, untagged, needs_tagged, **options)


def no_untagged(spec: DescriptorSpec, tagged: int) -> int:
    return 0


def describe_features(
    gathered: Sequence[Features], output: OwnedFolder | None, tagged_only: bool = False
) -> Summary:
    """The summary's counts, over all of `gathered`. Its failures are listed in `output`."""
    images, computed, failed = (
        sum(getattr(features, name) for features in gathered)
        for name in ("images", "computed", "failed")
    )
    # `compare` meets two sources, and each of them again for every descriptor.
    latest = {features.source: features for features in gathered}.values()
    failures = chain.from_iterable(features.failures() for features in latest)
    table = output.write_failures(failures) if output else None
    # With nowhere to keep a table, the log is the list.
    first = next((features for features in latest if features.failed), None)
    for row in _rows(first.failures(), FAILURES_SHOWN if table else None) if first else ():
        log.warning("Skipped %s: %s", row["image"], row["cause"])
    counts = {"images": images, "computed": computed, "reused": images - computed - failed}
    summary: Summary = {**counts, "failed": failed, "failures": table}
    if gathered[-1].listing is not None:
        summary["passed_over"] = dict(gathered[-1].listing.passed_over)
    return summary | ({"untagged": gathered[-1].untagged} if tagged_only else {})


def _rows(tables: Iterator[pa.Table], most: int | None) -> Iterator[dict[str, str]]:
    return islice((row for table in tables for row in table[:most].to_pylist()), most)


def stop_if_uncommitted(features: Features, summary: Summary) -> None:
    if not features.is_committed:
        raise StoppedError(str(features.objection), summary)


def fail_if_objected(features: Features, summary: Summary) -> None:
    """For a command that has done what it could with the other images."""
    if features.objection:
        raise TooManyFailuresError(_with_list(features, "The others were used.", summary), summary)


def stop_if_objected(features: Features, summary: Summary) -> None:
    """For a command whose output would be poorer without the failed images."""
    stop_if_uncommitted(features, summary)
    if features.objection:
        raise StoppedError(_with_list(features, "Nothing was trained.", summary), summary)


def _with_list(features: Features, outcome: str, summary: Summary) -> str:
    listed = f" See {summary['failures']}." if summary["failures"] else ""
    return f"{features.objection} {outcome}{listed}"
