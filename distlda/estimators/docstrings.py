"""An estimator's numpydoc, made from its method's settings so that the two cannot disagree."""

import inspect
import textwrap
from typing import Any, Literal, get_args, get_origin

from distlda.methods.interface import Method

# The parameters that estimators add to the settings: each one's type and meaning.
_ADDED = {
    "bag_weights": ("sequence of float", "The weight of each bag, if `X` is a list of bags."),
    "exclusive": (
        "bool",
        "Whether each row has exactly one class. If None, it has where `y` is one label a row.",
    ),
    "untagged_as_negative": (
        "bool",
        "Count a row with no tag as an example against every tag. Otherwise it is skipped.",
    ),
}
_TAG_ATTRIBUTES = """\
classes_ : ndarray of shape (tags,)
    The tag of each column of scores.
calibration_ : Calibration
    The curve from scores to probabilities, and the threshold that `predict` applies.
"""
_ATTRIBUTES = """\
settings_ : dict
    Every setting, with those that were left open filled in.
report_ : dict
    What training measured, as in the summary of `distlda.train`.
n_features_in_ : int
    The number of columns of `X`.
"""
_TAG_EXAMPLE = """\
>>> import numpy as np, distlda
>>> X = np.random.default_rng(0).poisson(3, (60, 8))
>>> y = np.where(X[:, 0] > 2, "day", "night")
>>> distlda.{name}().fit(X, y).predict_proba(X).shape
(60, 2)
"""
_TOPIC_EXAMPLE = """\
>>> import numpy as np, distlda
>>> X = np.random.default_rng(0).poisson(3, (60, 8))
>>> distlda.{name}(topics=3).fit_transform(X).shape
(60, 3)
"""


def describe(estimator: type, method: Method, signature: inspect.Signature) -> str:
    """The class's own summary, followed by its parameters, attributes and an example."""
    parameters = list(signature.parameters.values())[1:]
    example = _TAG_EXAMPLE if method.USES_TAGS else _TOPIC_EXAMPLE
    sections = {
        "Parameters": "".join(_parameter(parameter, method) for parameter in parameters),
        "Attributes": (_TAG_ATTRIBUTES if method.USES_TAGS else "") + _ATTRIBUTES,
        "Examples": example.format(name=estimator.__name__),
    }
    texts = [f"{title}\n{'-' * len(title)}\n{text}" for title, text in sections.items()]
    return "\n".join([f"{estimator.__doc__}\n", *texts])


def _parameter(parameter: inspect.Parameter, method: Method) -> str:
    name, settings = parameter.name, method.Settings
    if name in _ADDED:
        kind, meaning = _ADDED[name]
    else:
        field = settings.model_fields[name]
        kind, meaning = _kind(field.annotation), field.description or ""
    if name in settings.SEARCHED:
        meaning += f" If None, it is searched on held-out rows, from {settings.SEARCHED[name][0]}."
    body = textwrap.indent(textwrap.fill(meaning.strip(), 76), "    ")
    return f"{name} : {kind}, default={parameter.default!r}\n{body}\n"


def _kind(annotation: Any) -> str:
    if get_origin(annotation) is Literal:
        return "{" + ", ".join(map(repr, get_args(annotation))) + "}"
    return (get_args(annotation) or [annotation])[0].__name__
