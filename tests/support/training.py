"""Training on rows that are in memory, with the options that estimators do not offer."""

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.methods.registry import find_method
from distlda.methods.tagger import Tagger
from distlda.training.calibration import dimensions_of
from distlda.training.data import TrainingSet, in_partitions
from distlda.training.fitting import train_method


def training_set(rows, names=None, untagged=None):
    untagged = rows.take(slice(0)) if untagged is None else untagged
    images, width = rows.features.shape
    return TrainingSet(
        *(in_partitions(rows), images, width, rows.tags.sum(axis=0), 4 * width),
        *(names, len(untagged.identity), in_partitions(untagged)),
    )


def train(name, data, folder=None, **settings):
    """The `Tagger`, and what training returned."""
    method = find_method(name)
    with Engine() as engine:
        saved = Checkpoints(engine, folder, dimensions_of(method))
        trained = train_method(engine, method, data, method.Settings(**settings), saved)
        model = dict(zip(trained.groups, engine.compute(*trained.groups.values()), strict=True))
    return Tagger(name, trained.settings, trained.calibration, data.size.tags, model), trained
