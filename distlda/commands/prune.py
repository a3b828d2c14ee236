"""`prune`: freeing the features that nothing refers to."""

from distlda.commands.declaring import Summary, command
from distlda.commands.requests import Prune
from distlda.engine.engine import Engine
from distlda.errors import DistldaError
from distlda.features import pruning
from distlda.features.upgrade import upgrade
from distlda.sources.kinds import source_exists
from distlda.storage.folder import HEAD
from distlda.storage.store import FeatureStore

CORE_SECONDS_PER_BYTE = 5e-9


@command(Prune)
def prune(request: Prune) -> Summary:
    """Drop the features of images that no source of `store` has any more.

    A source that is no longer at its path is forgotten, so do not prune while a drive is unmounted.

    Returns
    -------
    dict
        How many images' features were `kept` and `dropped`, and the `forgotten` sources.

    Examples
    --------
    >>> distlda.prune("tags.csv.store", dry_run=True)["dropped"]
    """
    store = FeatureStore(request.store).open()
    store.contents()
    with store.claim(request.lease_timeout), Engine(request.workers, request.scheduler) as engine:
        engine.check_visible(f"{store.url}/{HEAD}", store.url)
        sources = dict.fromkeys(snapshot.source for snapshot in store.snapshots)
        gone = [source for source in sources if not source_exists(source)]
        if len(gone) == len(sources) and not (request.force or request.dry_run):
            raise DistldaError(
                f"Every source of {store.url} is gone, such as {gone[0]}. Nothing was changed. If "
                "a drive is unmounted, mount it. To empty the store, add --force."
            )
        if not request.dry_run:
            upgrade(engine, store)
        kept = [snapshot for snapshot in store.snapshots if snapshot.source not in gone]
        plan = pruning.plan_pruning(engine, store, kept)
        if not request.dry_run:
            moved = plan.new_segments * plan.segment_rows * store.descriptor.spec.layout.row_bytes
            engine.expect(moved * CORE_SECONDS_PER_BYTE)
            pruning.prune(engine, store, kept, plan)
    counts = {"kept": plan.kept_rows, "dropped": plan.dropped_rows, "forgotten": gone}
    return {"command": "prune", "output": store.url, "dry_run": request.dry_run, **counts}
