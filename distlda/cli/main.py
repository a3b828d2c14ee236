"""The `distlda` command. Nothing heavy is imported here, so that `--help` is quick."""

import inspect
from typing import Annotated, Any

import typer
from typer import Argument, Option

import distlda
from distlda.cli.running import run_step

app = typer.Typer(
    help=distlda.__doc__,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(kind: type, metavar: str, text: str, *names: str) -> Any:
    return Annotated[kind | None, Option(*names, metavar=metavar, help=text)]


def _flag(text: str, name: str) -> Any:
    return Annotated[bool, Option(name, help=text)]


_ARGUMENTS = {
    "source": "A folder of images, a manifest, tar shards or a store.",
    "store": "The feature store.",
    "model": "The model's folder.",
    "out": "A .csv, .jsonl or .parquet file, or else a folder of Parquet parts.",
    "folder": "Where to put it all. [default: distlda-demo]",
    "job": "A TOML job file.",
    "path": "A store, a model or a result.",
}
_OPTIONS = {
    "method": _option(str, "NAME", "auto (the default) or csgm-lda."),
    "settings": _option(
        list[str], "KEY=VALUE", "A setting of the method or the descriptor.", "--set"
    ),
    "descriptor": _option(str, "NAME", "dinov2 (the default) or lgutv."),
    "weights": _option(str, "DIR", "Read the encoder from this folder instead of the hub."),
    "top_k": _option(int, "N", "Give each image its N best tags."),
    "threshold": _option(float, "P", "Give the tags that score P or more. [default: the model's]"),
    "store": _option(str, "STORE", "Where to keep the images' features."),
    "untagged_as_negative": _flag(
        "Use untagged images too, as having no tag.", "--untagged-as-negative"
    ),
    "tags_column": _option(str, "NAME", "The column or JSON field of tags. [default: tags]"),
    "max_failures": _option(str, "SHARE", "Exit with 1 if more of the images fail. [default: 5%]"),
    "retry_failed": _flag("Try again the files known to be corrupt.", "--retry-failed"),
    "workers": _option(int, "N", "Start N worker processes. [default: one per core]"),
    "scheduler": _option(str, "ADDRESS", "Join this Dask cluster instead."),
    "partition_rows": _option(int, "N", "Rows of features in a task. [default: by their size]"),
    "lease_timeout": _option(float, "SECONDS", "When a silent run counts as dead. [default: 20]"),
    "decode_timeout": _option(float, "SECONDS", "When to give up on one image. [default: 60]"),
    "quiet": _flag("Show no progress.", "--quiet"),
    "as_json": _flag("Print one JSON object.", "--json"),
}
_COMMON = tuple(_OPTIONS)[tuple(_OPTIONS).index("tags_column") :]


def _add_command(name: str, text: str, arguments: tuple[str, ...], *options: str) -> None:
    """Typer reads parameters from a signature. The commands share most, so it is put together."""

    def command(**given: Any) -> None:
        run_step(name, given)

    keyword, required = inspect.Parameter.KEYWORD_ONLY, inspect.Parameter.empty
    parameters = []
    for key in arguments:
        annotation = Annotated[str, Argument(metavar=key.upper(), help=_ARGUMENTS[key])]
        default = None if key == "folder" else required
        parameters.append(inspect.Parameter(key, keyword, default=default, annotation=annotation))
    for key in options:
        unset = False if _OPTIONS[key].__origin__ is bool else None
        parameters.append(inspect.Parameter(key, keyword, default=unset, annotation=_OPTIONS[key]))
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    app.command(name, help=text)(command)


_add_command(
    "demo",
    "Train, annotate and evaluate on generated pictures.",
    ("folder",),
    *("weights", "workers", "quiet", "as_json"),
)
_add_command(
    "ingest",
    "Encode images into a feature store.",
    ("source", "store"),
    *("descriptor", "settings", "weights", *_COMMON),
)
_add_command(
    "train",
    "Learn the tags of SOURCE. Features are kept in MODEL.store.",
    ("source", "model"),
    *("method", "settings", "descriptor", "weights", "store", "untagged_as_negative", *_COMMON),
)
_add_command(
    "annotate",
    "Tag the images of SOURCE. Features are kept in OUT.store.",
    ("model", "source", "out"),
    *("top_k", "threshold", "store", *_COMMON),
)
_add_command(
    "evaluate",
    "Measure a model on tagged images.",
    ("model", "source"),
    *("store", "untagged_as_negative", *_COMMON),
)
_add_command("run", "Run the steps of a job file.", ("job",), *_COMMON)
_add_command("info", "Show what a store, model or result holds.", ("path",), "as_json")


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
