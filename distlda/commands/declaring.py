"""Turning a command's request into the signature and the documentation of a Python function."""

import functools
import inspect
import os
import re
import textwrap
from collections.abc import Callable
from typing import Any, TypeVar, get_args, get_origin

from pydantic.fields import FieldInfo

from distlda.commands.options import Request

Summary = dict[str, Any]
Kind = TypeVar("Kind", bound=Request)
_Parameter = inspect.Parameter


def declaring_classes(kind: type[Request]) -> dict[str, type]:
    """The class that declares each field, starting with the command's own fields."""
    found: dict[str, type] = {}
    for base in kind.__mro__:
        for name in inspect.get_annotations(base):
            if name in kind.model_fields:
                found.setdefault(name, base)
    return found


def ordered_fields(kind: type[Request]) -> dict[str, FieldInfo]:
    """By key: the arguments, then the command's own options, then those that it shares."""
    declared = ((name, kind.model_fields[name]) for name in declaring_classes(kind))
    fields = {field.alias or name: field for name, field in declared}
    return {key: fields[key] for key in kind.ARGUMENTS} | fields


def command(kind: type[Kind]) -> Callable[[Callable[[Kind], Summary]], Callable[..., Summary]]:
    """Gives a function of one request a parameter for each of the request's fields."""

    def declare(function: Callable[[Kind], Summary]) -> Callable[..., Summary]:
        signature = inspect.Signature(_parameters(kind), return_annotation=Summary)

        @functools.wraps(function)
        def call(*arguments: Any, **options: Any) -> Summary:
            # An unknown keyword is left to `parse`, which suggests the nearest one.
            given = signature.bind_partial(*arguments).arguments
            if twice := given.keys() & options.keys():
                raise TypeError(f"{function.__name__}() got two values for {twice.pop()!r}")
            return function(kind.parse({**given, **options}, function.__name__))

        call.__signature__ = signature  # type: ignore[attr-defined]
        call.__doc__ = _with_parameters(inspect.getdoc(function) or "", kind)
        return call

    return declare


def _parameters(kind: type[Request]) -> list[_Parameter]:
    parameters = []
    for key, field in ordered_fields(kind).items():
        default = _Parameter.empty if field.is_required() else field.default
        annotation: Any = field.annotation
        if key in kind.path_keys():
            annotation = str | os.PathLike | None if default is None else str | os.PathLike
        place: Any = _Parameter.KEYWORD_ONLY
        if key in kind.ARGUMENTS and get_origin(annotation) is list:
            place, annotation, default = _Parameter.VAR_POSITIONAL, str, _Parameter.empty
        elif key in kind.ARGUMENTS:
            place = _Parameter.POSITIONAL_OR_KEYWORD
        parameters.append(_Parameter(key, place, default=default, annotation=_plain(annotation)))
    return parameters


def _plain(annotation: Any) -> Any:
    """Without the validators, which mean nothing to a reader."""
    if hasattr(annotation, "__metadata__"):
        return _plain(annotation.__origin__)
    if type(None) in get_args(annotation):
        return functools.reduce(lambda a, b: a | b, map(_plain, get_args(annotation)))
    return annotation


def _with_parameters(docstring: str, kind: type[Request]) -> str:
    """Puts numpydoc's Parameters section before the function's own Returns section."""
    lines = ["Parameters", "----------"]
    for parameter, field in zip(_parameters(kind), ordered_fields(kind).values(), strict=True):
        annotation = inspect.formatannotation(parameter.annotation)
        default = "" if field.is_required() else f", default {field.default!r}"
        text = re.sub(r"\[default: (.*)\]", r"By default, \1.", field.description or "")
        lines += [f"{parameter.name} : {annotation}{default}", textwrap.indent(text, "    ")]
    before, heading, after = docstring.partition("Returns\n---")
    return "\n\n".join([before.rstrip(), "\n".join(lines), heading + after])
