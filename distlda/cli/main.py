"""The `distlda` command. Nothing heavy is imported here, so that `--help` is quick."""

import inspect
from typing import Annotated, Any, get_origin

import typer
from pydantic.fields import FieldInfo
from typer import Argument, Option

import distlda
from distlda.cli.help import GroupedCommand
from distlda.cli.running import run_step
from distlda.commands.declaring import ordered_fields
from distlda.commands.options import Request
from distlda.commands.requests import COMMANDS

app = typer.Typer(
    help=distlda.__doc__,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _parameter(key: str, kind: Any, declared: Any, default: Any = None) -> inspect.Parameter:
    annotation = Annotated[kind, declared]
    return inspect.Parameter(
        key, inspect.Parameter.KEYWORD_ONLY, default=default, annotation=annotation
    )


def _switch(key: str, flag: str, text: str | None) -> inspect.Parameter:
    return _parameter(key, bool, Option(flag, help=text), False)


def _argument(key: str, field: FieldInfo) -> inspect.Parameter:
    kind, default = _kind_of(field, ""), inspect.Parameter.empty if field.is_required() else None
    return _parameter(key, kind, Argument(metavar=key.upper(), help=_help(field)), default)


def _option(key: str, field: FieldInfo) -> inspect.Parameter:
    extra: Any = field.json_schema_extra or {}
    flags = extra.get("flags") or [f"--{key.replace('_', '-')}"]
    if field.annotation is bool:
        return _switch(key, flags[0], field.description)
    declared = Option(*flags, metavar=extra["metavar"], help=_help(field))
    return _parameter(key, _kind_of(field, extra["metavar"]) | None, declared)


def _kind_of(field: FieldInfo, metavar: str) -> Any:
    """The request checks and converts the values, so most are passed on as text."""
    if get_origin(field.annotation) in (list, dict):
        return list[str]
    return int if metavar == "N" else str


def _help(field: FieldInfo) -> str:
    text, default = field.description or "", field.default
    if field.is_required() or not default or "[default" in text:
        return text
    shown = ",".join(default) if isinstance(default, list) else default
    return (
        f"{text} [default: {shown:g}]" if isinstance(shown, float) else f"{text} [default: {shown}]"
    )


def _add_command(name: str, kind: type[Request]) -> None:
    """Typer reads parameters from a signature, which is put together from the request's fields."""

    def command(**given: Any) -> None:
        run_step(name, given)

    parameters = [
        (_argument if key in kind.ARGUMENTS else _option)(key, field)
        for key, field in ordered_fields(kind).items()
    ]
    if "workers" in kind.model_fields:
        parameters.append(_switch("quiet", "--quiet", "Show no progress."))
        parameters.append(_switch("verbose", "--verbose", "Also show the details of training."))
    parameters.append(_switch("as_json", "--json", "Print one JSON object."))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    app.command(name, cls=GroupedCommand, help=kind.__doc__)(command)


for _name, _kind in COMMANDS.items():
    _add_command(_name, _kind)


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"distlda {distlda.__version__}")
        raise typer.Exit


@app.callback()
def _main_options(
    version: Annotated[
        bool, Option("--version", callback=_print_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def main() -> None:
    app(prog_name="distlda")
