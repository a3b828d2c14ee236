"""Tagged images to a model."""

from collections import Counter
from typing import Any

from dask.delayed import Delayed

from distlda import __version__
from distlda.engine.checkpoints import Checkpoints, save_parts
from distlda.engine.tasks import constant, task, tree_reduce
from distlda.methods.data import Rows, TrainingSet, check_trainable, identities, tag_matrix
from distlda.methods.registry import find_method
from distlda.pipeline.features import Features, Named, gather
from distlda.pipeline.requests import Train
from distlda.pipeline.run import Run, fingerprint, now, start_run
from distlda.sources.source import check_source
from distlda.sources.tags import add_counts, choose_vocabulary, tag_key
from distlda.storage import files
from distlda.storage.index import PART_ROWS, Partition
from distlda.storage.model import ModelFolder

CORE_SECONDS_PER_IMAGE = 5e-4


def train(source: files.PathLike, model: files.PathLike, **options: Any) -> dict[str, Any]:
    """Learn the tags of `source`, save the model at `model`, and return the run's summary.

    `options` are the command's own, spelt with underscores. `--set` is the dict `settings`.
    """
    request = Train.parse({"source": source, "model": model, **options}, "train")
    name, method = find_method(request.method)
    settings = method.Settings.parse(request.settings, f"the settings of {name}")
    check_source(request.source)
    folder = ModelFolder(request.model)
    with start_run(request, folder) as run:
        tagged_only = not request.untagged_as_negative
        wanted = Named(request.descriptor, request.weights)
        features = gather(run, wanted, f"{request.model}.store", tagged_only)
        with run.stage("train"):
            run.engine.expect(features.index.count(tagged_only) * CORE_SECONDS_PER_IMAGE)
            data, vocabulary = _training_set(run, features, tagged_only, settings.seed)
            same_job = fingerprint(
                features.index.parts,
                features.descriptor.identity,
                name,
                dict(settings),
                tagged_only,
            )
            saved = Checkpoints(run.engine, folder.checkpoint_folder(same_job), method.DIMENSIONS)
            fitted = method.fit(run.engine, data, settings, saved)
            model_id = files.new_name()
            urls = {part: folder.part_url(model_id, part) for part in fitted.parts}
            run.engine.compute(*save_parts(fitted.parts, urls, method.DIMENSIONS))
        record = {
            "id": model_id,
            "created": now(),
            "distlda": __version__,
            "method": name,
            "descriptor": features.descriptor.copy_to(folder.url).to_json(),
            "images": data.images,
            "settings": fitted.settings,
            "calibration": fitted.calibration._asdict(),
            "training": fitted.report,
            "parts": list(fitted.parts),
            "tags": vocabulary,
        }
        folder.publish(record)
        run.summary.update(output=folder.url, model=model_id, method=name, tags=len(vocabulary))
        run.summary.update(settings=fitted.settings, **fitted.report)
    return run.summary


def _training_set(
    run: Run, features: Features, tagged_only: bool, seed: int
) -> tuple[TrainingSet, list[str]]:
    index = features.index
    counting = [task(_count_tags, partition=p) for p in index.partitions(PART_ROWS, tagged_only)]
    (counts,) = run.engine.compute(tree_reduce(add_counts, counting))
    check_trainable(index.count(tagged_only), counts.total())
    vocabulary = choose_vocabulary(counts)
    # One task for all to share, or the graph would hold a copy of the vocabulary for each.
    shared = constant(vocabulary)

    def partitions(most_rows: int) -> list[Delayed]:
        chosen = run.partitions(index, most_rows, tagged_only)
        return [task(_read_rows, shared, partition=p, seed=seed) for p in chosen]

    width = features.descriptor.identity["width"]
    data = TrainingSet(partitions, index.count(tagged_only), width, len(vocabulary), counts.total())
    return data, vocabulary


def _count_tags(partition: Partition) -> Counter[str]:
    """On how many images each spelling stands. An image counts once for a tag."""
    tag_lists = partition.read_index()["tags"].to_pylist()
    return Counter(tag for tags in tag_lists for tag in {tag_key(t): t for t in tags}.values())


def _read_rows(vocabulary: list[str], partition: Partition, seed: int) -> Rows:
    table, features = partition.read()
    names = (name.encode() for name in table["image"].to_pylist())
    return Rows(
        features, tag_matrix(table["tags"].to_pylist(), vocabulary), identities(names, seed)
    )
