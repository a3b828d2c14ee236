"""Learn tags from your own images and tag the rest, on a laptop or a Dask cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

if TYPE_CHECKING:
    from distlda.errors import DistldaError as DistldaError
    from distlda.methods.estimators import CsGMLDA as CsGMLDA
    from distlda.pipeline.annotate import annotate as annotate
    from distlda.pipeline.demo import demo as demo
    from distlda.pipeline.evaluate import evaluate as evaluate
    from distlda.pipeline.info import info as info
    from distlda.pipeline.ingest import ingest as ingest
    from distlda.pipeline.job import run as run
    from distlda.pipeline.train import train as train
    from distlda.storage.dataset import open_store as open_store

# Importing the stack takes seconds, so each name loads its module on first use.
_MODULES = {
    "CsGMLDA": "methods.estimators",
    "DistldaError": "errors",
    "annotate": "pipeline.annotate",
    "demo": "pipeline.demo",
    "evaluate": "pipeline.evaluate",
    "info": "pipeline.info",
    "ingest": "pipeline.ingest",
    "open_store": "storage.dataset",
    "run": "pipeline.job",
    "train": "pipeline.train",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'distlda' has no attribute {name!r}")
    return getattr(import_module(f"distlda.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
