"""Tagged images to a model."""

from collections import Counter
from typing import Any

from dask.delayed import Delayed

from distlda import __version__
from distlda.descriptors import registry
from distlda.engine.checkpoints import Checkpoints, Parts, save_parts
from distlda.engine.identity import identities
from distlda.engine.tasks import constant, task, tree_reduce
from distlda.methods.data import Rows, TrainingSet, check_trainable, join_rows, tag_matrix
from distlda.methods.registry import MethodSettings, find_method
from distlda.pipeline.derived import derive
from distlda.pipeline.features import Features, Named, gather
from distlda.pipeline.requests import Train
from distlda.pipeline.run import Run, fingerprint, now, start_run
from distlda.sources.source import check_source
from distlda.sources.tags import add_counts, choose_vocabulary, tag_key
from distlda.storage import files
from distlda.storage.arrays import Dimensions
from distlda.storage.index import PART_ROWS, Index, Partition
from distlda.storage.model import ModelFolder
from distlda.validation import unknown

CORE_SECONDS_PER_IMAGE = 5e-4


def train(source: files.PathLike, model: files.PathLike, **options: Any) -> dict[str, Any]:
    """Learn the tags of `source`, save the model at `model`, and return the run's summary.

    `options` are the command's own, spelt with underscores. `--set` is the dict `settings`.
    """
    request = Train.parse({"source": source, "model": model, **options}, "train")
    settings, wanted = split_settings(request, "--set")
    check_source(request.source)
    folder = ModelFolder(request.model)
    with start_run(request, folder) as run:
        features = gather(run, wanted, f"{request.model}.store", not request.untagged_as_negative)
        record = _fit(run, request, folder, features, settings, wanted)
        folder.publish(record)
        run.summary.update(output=folder.url, model=record["id"], method=record["method"])
        run.summary.update(
            tags=len(record["tags"]), settings=record["settings"], **record["training"]
        )
    return run.summary


def split_settings(request: Train, where: str) -> tuple[MethodSettings, Named]:
    """The method's settings, and the descriptor with its own."""
    kind = find_method(request.method)[1].Settings
    known = [*kind.keys_taken(), *registry.SETTING_KEYS]
    for key in request.settings.keys() - set(known):
        raise unknown("key", key, known, where)
    own = {k: v for k, v in request.settings.items() if k not in registry.SETTING_KEYS}
    others = {k: v for k, v in request.settings.items() if k in registry.SETTING_KEYS}
    if request.descriptor:
        registry.parse_settings(request.descriptor, others)
    return kind.parse(own, where), Named(request.descriptor, request.weights, others)


def _fit(
    run: Run,
    request: Train,
    folder: ModelFolder,
    features: Features,
    settings: MethodSettings,
    wanted: Named,
) -> dict[str, Any]:
    """Writes the model's arrays, and returns the record that would publish them."""
    name, method = find_method(request.method)
    index, identity = features.index, features.descriptor.identity
    tagged_only = not request.untagged_as_negative
    descriptor_settings = wanted.settings_for(identity)
    same_job = (index.parts, identity, dict(descriptor_settings), name, dict(settings), tagged_only)
    training, model_id = folder.checkpoint_folder(fingerprint(*same_job)), files.new_name()
    run.engine.expect(index.count(tagged_only) * CORE_SECONDS_PER_IMAGE)
    vocabulary, tag_uses = _vocabulary(run, index, tagged_only)

    def save(parts: Parts, dimensions: Dimensions) -> list[str]:
        urls = {part: folder.part_url(model_id, part) for part in parts}
        run.engine.compute(*save_parts(parts, urls, dimensions))
        return list(parts)

    width, part_names, report = identity["shape"][0], [], {}
    if second_stage := registry.find_fitted(identity["name"]):
        derived = derive(
            run, second_stage, descriptor_settings, features, training, tagged_only, settings.seed
        )
        index, width = derived.index, derived.width
        part_names = save({"descriptor": derived.arrays}, second_stage.DIMENSIONS)
        report = {"descriptor": descriptor_settings.model_dump(by_alias=True) | derived.report}

    # One task for all to share, or the graph would hold a copy of the vocabulary for each.
    shared = constant(vocabulary)

    def partitions(most_rows: int) -> list[Delayed]:
        groups = _group_partitions(run, index, most_rows, tagged_only)
        return [task(_read_group, shared, group=group, seed=settings.seed) for group in groups]

    with run.stage("train"):
        data = TrainingSet(partitions, index.count(tagged_only), width, len(vocabulary), tag_uses)
        saved = Checkpoints(run.engine, f"{training}/method", method.DIMENSIONS)
        fitted = method.fit(run.engine, data, settings, saved)
        part_names += save(fitted.parts, method.DIMENSIONS)
    return {
        "id": model_id,
        "created": now(),
        "distlda": __version__,
        "method": name,
        "descriptor": features.descriptor.copy_to(folder.url).to_json(),
        "images": data.images,
        "settings": fitted.settings,
        "calibration": fitted.calibration._asdict(),
        "training": fitted.report | report,
        "parts": part_names,
        "tags": vocabulary,
    }


def _vocabulary(run: Run, index: Index, tagged_only: bool) -> tuple[list[str], int]:
    """The tags, and how often they are used in all."""
    counting = [task(_count_tags, partition=p) for p in index.partitions(PART_ROWS, tagged_only)]
    (counts,) = run.engine.compute(tree_reduce(add_counts, counting))
    check_trainable(index.count(tagged_only), counts.total())
    return choose_vocabulary(counts), counts.total()


def _count_tags(partition: Partition) -> Counter[str]:
    """On how many images each spelling stands. An image counts once for a tag."""
    tag_lists = partition.read_index()["tags"].to_pylist()
    return Counter(tag for tags in tag_lists for tag in {tag_key(t): t for t in tags}.values())


def _group_partitions(
    run: Run, index: Index, most_rows: int, tagged_only: bool
) -> list[list[Partition]]:
    """A task's rows may span parts of the index. Smaller pieces then make the tasks even."""
    if most_rows <= PART_ROWS or run.request.partition_rows:
        return [[partition] for partition in run.partitions(index, most_rows, tagged_only)]
    groups: dict[int, list[Partition]] = {}
    before = 0
    for partition in index.partitions(PART_ROWS // 4, tagged_only):
        groups.setdefault((before + partition.rows // 2) // most_rows, []).append(partition)
        before += partition.rows
    return list(groups.values())


def _read_group(vocabulary: list[str], group: list[Partition], seed: int) -> Rows:
    return join_rows(*(_read_rows(vocabulary, partition, seed) for partition in group))


def _read_rows(vocabulary: list[str], partition: Partition, seed: int) -> Rows:
    table, features = partition.read()
    names = (name.encode() for name in table["image"].to_pylist())
    return Rows(
        features, tag_matrix(table["tags"].to_pylist(), vocabulary), identities(names, seed)
    )
