"""Learn tags from your own images and tag the rest, on a laptop or a Dask cluster."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.4.0"

if TYPE_CHECKING:
    from distlda.commands.annotate import annotate as annotate
    from distlda.commands.compare import compare as compare
    from distlda.commands.demo import demo as demo
    from distlda.commands.evaluate import evaluate as evaluate
    from distlda.commands.export import export as export
    from distlda.commands.info import info as info
    from distlda.commands.ingest import ingest as ingest
    from distlda.commands.prune import prune as prune
    from distlda.commands.run import run as run
    from distlda.commands.search import search as search
    from distlda.commands.train import train as train
    from distlda.commands.tune import tune as tune
    from distlda.errors import DistldaError as DistldaError
    from distlda.estimators.codebook import Codebook as Codebook
    from distlda.estimators.methods import GMLDA as GMLDA
    from distlda.estimators.methods import GMPLSA as GMPLSA
    from distlda.estimators.methods import LDA as LDA
    from distlda.estimators.methods import PLSA as PLSA
    from distlda.estimators.methods import Auto as Auto
    from distlda.estimators.methods import CorrLDA as CorrLDA
    from distlda.estimators.methods import CsGMLDA as CsGMLDA
    from distlda.estimators.methods import CssLDA as CssLDA
    from distlda.estimators.methods import Ridge as Ridge
    from distlda.estimators.methods import TagProp as TagProp
    from distlda.estimators.methods import TrMMLDA as TrMMLDA
    from distlda.estimators.methods import TwoPassKNN as TwoPassKNN
    from distlda.storage.dataset import open_store as open_store

# Importing the stack takes seconds, so each name loads its module on first use.
_MODULES = {
    "Auto": "estimators.methods",
    "Codebook": "estimators.codebook",
    "CorrLDA": "estimators.methods",
    "CsGMLDA": "estimators.methods",
    "CssLDA": "estimators.methods",
    "DistldaError": "errors",
    "GMLDA": "estimators.methods",
    "GMPLSA": "estimators.methods",
    "LDA": "estimators.methods",
    "PLSA": "estimators.methods",
    "Ridge": "estimators.methods",
    "TagProp": "estimators.methods",
    "TrMMLDA": "estimators.methods",
    "TwoPassKNN": "estimators.methods",
    "annotate": "commands.annotate",
    "compare": "commands.compare",
    "demo": "commands.demo",
    "evaluate": "commands.evaluate",
    "export": "commands.export",
    "info": "commands.info",
    "ingest": "commands.ingest",
    "open_store": "storage.dataset",
    "prune": "commands.prune",
    "run": "commands.run",
    "search": "commands.search",
    "train": "commands.train",
    "tune": "commands.tune",
}
__all__ = list(_MODULES)


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'distlda' has no attribute {name!r}")
    return getattr(import_module(f"distlda.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
