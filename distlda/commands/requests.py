"""What each command takes. The command line, Python and job files are all checked here."""

from typing import Any, Literal, Self

from pydantic import model_validator

from distlda.commands.options import (
    Gathers,
    Names,
    PathOrName,
    Request,
    Running,
    Share,
    Url,
    argument,
    flag,
    option,
)
from distlda.descriptors import catalogue as descriptors
from distlda.errors import UsageError
from distlda.methods import registry as methods
from distlda.sources.reading import Texts

_SOURCE = "A folder of images, a manifest, COCO JSON, tar shards, a feature table or a store."
_MODEL = "The model's folder."
_OUT = "A .csv, .jsonl or .parquet file, or else a folder of Parquet parts."
_STORE = "Where to keep the images' features."
_METHODS = f"One of {', '.join(methods.NAMES)}."
_DESCRIPTORS = (
    f"One of {', '.join(descriptors.NAMES)}; or several joined by +. "
    f"[default: the store's, or {descriptors.DEFAULT}]"
)
_WEIGHTS = "Read the encoder from this folder instead of the hub."
_SETTING = "A setting of the method or the descriptor."
_CHOICES = "A setting's values to try."
_DECISIONS = "A person's verdicts, as `review` saves them."
_AS_NEGATIVE = "Use untagged images too, as having no tag."


class FromSource(Gathers):
    source: Url = argument(_SOURCE)
    store: Url | None = option(None, "STORE", _STORE)


class Learns(FromSource):
    tags: Texts = option(
        [], "TAG,...", "Learn these too, even with no example. If a tag has a comma, use ; between."
    )
    tags_file: Url | None = option(None, "FILE", "The same, one tag on each line.")
    skip_tags: Texts = option([], "TAG,...", "Never learn these, or the tags below them.")
    untagged_as_negative: bool = flag(_AS_NEGATIVE)
    exclusive: bool | None = option(
        None, "yes|no", "Whether an image has exactly one tag. [default: as the tagged ones do]"
    )
    weights: Url | None = option(None, "DIR", _WEIGHTS)


class Demo(Gathers):
    """Train, annotate and evaluate on generated pictures."""

    ARGUMENTS = ("folder",)
    EXAMPLE = "my-demo"
    folder: Url = argument("Where to put it all.", default="distlda-demo", validate_default=True)
    weights: Url | None = option(None, "DIR", _WEIGHTS)


class Ingest(FromSource):
    """Encode images into a feature store."""

    ARGUMENTS = ("source", "store")
    EXAMPLE = "photos photos.store"
    store: Url = argument("The feature store.")
    descriptor: str | None = option(None, "NAME", _DESCRIPTORS)
    settings: dict[str, Any] = option({}, "KEY=VALUE", "A setting of the descriptor.", "--set")
    weights: Url | None = option(None, "DIR", _WEIGHTS)


class Train(Learns):
    """Learn the tags of SOURCE. Features are kept in MODEL.store."""

    ARGUMENTS = ("source", "model")
    EXAMPLE = 'photos model --tags "sunset,blue sky"'
    model: Url = argument(_MODEL)
    decisions: Url | None = option(None, "FILE", _DECISIONS)
    labels: Literal["complete", "incomplete"] | None = option(
        None,
        "KIND",
        "complete, or incomplete: an image may lack tags that are true of it. "
        "[default: complete, unless photos' keywords look incomplete]",
    )
    holdout: Share | None = option(None, "SHARE", "Keep this share out, and evaluate on it.")
    method: str = option(methods.DEFAULT, "NAME", _METHODS)
    descriptor: str | None = option(None, "NAME", _DESCRIPTORS)
    settings: dict[str, Any] = option({}, "KEY=VALUE", _SETTING, "--set")
    against: Url | None = option(
        None, "SOURCE", "Tagged images on which to compare the new model with the live one."
    )


class Annotate(FromSource):
    """Tag the images of SOURCE. Features are kept in OUT.store."""

    ARGUMENTS = ("model", "source", "out")
    EXAMPLE = "model photos tags.csv --precision 90%"
    model: Url = argument(_MODEL)
    out: Url = argument(_OUT)
    top_k: int | None = option(None, "N", "Give each image its N best tags, at most.", ge=1)
    threshold: float | None = option(
        None, "P", "Give the tags that score P or more. [default: the model's]", ge=0, le=1
    )
    precision: Share | None = option(
        None, "SHARE", "Give each tag as often as leaves it right this share of the time."
    )
    thresholds: Url | None = option(None, "FILE", "A table of tag and threshold, for some tags.")
    only_tags: Texts = option([], "TAG,...", "Give no other tags.")
    skip_tags: Texts = option([], "TAG,...", "Never give these tags.")
    keep_columns: Names = option([], "NAME,...", "Copy these columns of SOURCE into the result.")
    decisions: Url | None = option(None, "FILE", f"{_DECISIONS} They override the model.")

    @model_validator(mode="after")
    def _one_rule(self) -> Self:
        if self.threshold is not None and self.precision is not None:
            raise UsageError("give either threshold or precision, not both")
        return self


class Evaluate(FromSource):
    """Measure a model on tagged images."""

    ARGUMENTS = ("model", "source")
    EXAMPLE = "model held-out.csv --report report.html"
    model: Url = argument(_MODEL)
    report: Url | None = option(None, "FILE.html", "Also write a page that explains the result.")
    untagged_as_negative: bool = flag(_AS_NEGATIVE)


class Search(Running):
    """Rank a result's images for some tags, a sentence or a picture."""

    ARGUMENTS = ("out", "tags")
    EXAMPLE = 'tags.csv --text "a dog on a beach"'
    out: Url = argument(_OUT)
    tags: Texts = argument("The tags to look for.", default=[])
    text: str | None = option(None, "WORDS", "Look for what these words describe.")
    like: PathOrName | None = option(None, "IMAGE", "Look for images like this file or this name.")
    top_k: int = option(20, "N", "Show N images.", "--top-k", "--limit", ge=1)
    store: Url | None = option(None, "STORE", "The result's features, if they have moved.")
    weights: Url | None = option(None, "DIR", _WEIGHTS)

    @model_validator(mode="after")
    def _one_question(self) -> Self:
        if sum(map(bool, (self.tags, (self.text or "").strip(), self.like))) != 1:
            raise UsageError("give either tags or text or like, and only one")
        return self


class Duplicates(FromSource):
    """Group the images that are exact or near copies."""

    ARGUMENTS = ("source",)
    EXAMPLE = "photos --store tags.csv.store"
    descriptor: str | None = option(None, "NAME", _DESCRIPTORS)
    weights: Url | None = option(None, "DIR", _WEIGHTS)


class Review(Running):
    """Write a page on which to accept and reject a result's suggestions."""

    ARGUMENTS = ("out", "page")
    EXAMPLE = "tags.csv review.html"
    out: Url = argument(_OUT)
    page: Url = argument("The HTML file to write.")
    decisions: Url | None = option(None, "FILE", "Earlier verdicts, which are not asked again.")
    only_tags: Texts = option([], "TAG,...", "Show only these, and the tags below them.")
    limit: int = option(2000, "N", "Show at most N suggestions.", ge=1, le=10_000)


class Export(Running):
    """Write a result's tags to sidecars, or take them back."""

    ARGUMENTS = ("out",)
    EXAMPLE = "tags.csv --dry-run"
    out: Url = argument(_OUT)
    format: Literal["xmp", "txt"] = option("xmp", "KIND", "xmp or txt.")
    naming: Literal["full", "stem"] | None = option(
        None, "FORM", "full (a.jpg.xmp) or stem (a.xmp). [default: as they are]"
    )
    to: Url | None = option(
        None, "DIR", "Write the sidecars in this folder, not beside the images."
    )
    root: Url | None = option(
        None, "DIR", "Allow images anywhere in this folder. [default: the SOURCE's]"
    )
    dry_run: bool = flag("Only list what would change.")
    undo: bool = flag("Take back what was exported.")


class Tune(Learns):
    """Cross-validate settings, and write the best as a job file."""

    ARGUMENTS = ("source",)
    EXAMPLE = "tagged.csv --method ridge"
    method: Names = option([methods.DEFAULT], "NAME,...", _METHODS, "--method", "--methods")
    settings: dict[str, Any] = option({}, "KEY=VALUE,...", _CHOICES, "--set")
    descriptor: str | None = option(None, "NAME", _DESCRIPTORS)
    folds: int = option(3, "N", "How many of five folds to judge on.", ge=1, le=5)
    out: Url = option("tuned.toml", "JOB.toml", "Where to write the winner.", validate_default=True)


class Compare(Learns):
    """Train and judge methods on descriptors, and write a table and plots."""

    ARGUMENTS = ("train", "test")
    EXAMPLE = "tagged.csv held-out.csv --methods ridge,csgm-lda"
    source: Url = argument("The SOURCE to train on.", alias="train")
    test: Url = argument("The SOURCE to judge on.")
    method: Names = option([], "NAME,...", f"{_METHODS} [default: all]", "--method", "--methods")
    descriptor: Names = option([], "NAME,...", _DESCRIPTORS, "--descriptor", "--descriptors")
    settings: dict[str, Any] = option({}, "KEY=VALUE,...", _CHOICES, "--set")
    out: Url = option("comparison", "DIR", "Where to keep it all.", validate_default=True)


class Prune(Running):
    """Drop the features that nothing refers to, and forget the sources that are gone."""

    ARGUMENTS = ("store",)
    EXAMPLE = "tags.csv.store --dry-run"
    store: Url = argument("The feature store.")
    dry_run: bool = flag("Only say what would be dropped.")
    force: bool = flag("Go on although every source is gone, which empties the store.")


class Rollback(Request):
    """Make the model before the live one live again."""

    ARGUMENTS = ("model",)
    EXAMPLE = "model"
    model: Url = argument(_MODEL)
    lease_timeout: float = Running.model_fields["lease_timeout"]  # type: ignore[assignment]


class Run(Gathers):
    """Run the steps of a job file. Options given here override the file's."""

    ARGUMENTS = ("job",)
    EXAMPLE = "nightly.toml"
    job: Url = argument("A TOML job file.")


class Info(Request):
    """Show what a store, model or result holds."""

    ARGUMENTS = ("path",)
    EXAMPLE = "model"
    path: Url = argument("A store, a model or a result.")


# Each has a module of its name in this package, with a function of its name.
COMMANDS: dict[str, type[Request]] = {
    kind.__name__.lower(): kind
    for kind in (
        *(Demo, Ingest, Train, Annotate, Evaluate, Search, Review, Export),
        *(Duplicates, Tune, Compare, Rollback, Prune, Run, Info),
    )
}
