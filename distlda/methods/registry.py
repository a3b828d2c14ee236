"""The one list of methods. It imports nothing heavy, so that `--help` can read it."""

from importlib import import_module
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from distlda.methods.interface import Method


class Declared(NamedTuple):
    module: str  # below distlda.methods; it holds the method as `METHOD`
    estimator: str  # the class in distlda.estimators.methods


METHODS = {
    "auto": Declared("auto", "Auto"),
    "csgm-lda": Declared("csgm_lda.method", "CsGMLDA"),
    "ridge": Declared("ridge", "Ridge"),
    "corr-lda": Declared("corr_lda.method", "CorrLDA"),
    "lda": Declared("corr_lda.lda", "LDA"),
    "tagprop": Declared("baselines.tagprop", "TagProp"),
    "2pknn": Declared("baselines.two_pass_knn", "TwoPassKNN"),
    "plsa": Declared("baselines.plsa", "PLSA"),
    "gm-plsa": Declared("baselines.gm_plsa", "GMPLSA"),
    "gm-lda": Declared("baselines.gm_lda", "GMLDA"),
    "tr-mmlda": Declared("baselines.tr_mmlda", "TrMMLDA"),
    "css-lda": Declared("baselines.css_lda", "CssLDA"),
}
NAMES = tuple(METHODS)
DEFAULT = "auto"


def find_method(name: str) -> "Method":
    if name not in METHODS:
        from distlda.validation import unknown

        raise unknown("method", name, METHODS)
    return import_module(f"distlda.methods.{METHODS[name].module}").METHOD
