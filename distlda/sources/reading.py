"""How a SOURCE is to be read."""

import codecs
import re
from collections.abc import Callable, Sequence
from fnmatch import translate
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from distlda.validation import Validated

# Whether a step trains or judges on the tags, only stores them, or has no use for them.
TagUse = Literal["needed", "stored", "unused"]


def _as_list(value: Any) -> Any:
    return [value] if isinstance(value, str) else value


def _text_encoding(name: str) -> str:
    try:
        "".encode(name)
    except LookupError:
        raise ValueError(f"{name} is not an encoding. Try cp1252 or utf-16") from None
    return codecs.lookup(name).name.replace("utf-8-sig", "utf-8").replace("utf-8", "utf-8-sig")


Texts = Annotated[list[str], BeforeValidator(_as_list)]


def _option(default: Any, metavar: str, text: str) -> Any:
    return Field(default, description=text, json_schema_extra={"metavar": metavar})


class Reading(Validated):
    """Each field is also an option on the command line."""

    HEADING: ClassVar[str] = "Reading SOURCE"
    include: Texts = _option([], "PATTERN", "Use only the images whose names match.")
    exclude: Texts = _option([], "PATTERN", "Leave out the images whose names match.")
    image_column: str = _option("image", "NAME", "The column of paths or names. [default: image]")
    tags_column: str = _option("tags", "NAME", "The column or JSON field of tags. [default: tags]")
    tag_separator: Literal[";", ",", "|", "space", "none"] | None = _option(
        None, "MARK", "Between the tags of a cell: ; , | space or none. [default: as found]"
    )
    tags_from: Literal["keywords", "txt", "voc", "yolo", "metadata", "folders", "none"] | None = (
        _option(None, "KIND", "For a folder: keywords, txt, voc, yolo, metadata, folders or none.")
    )
    yes_no_columns: Texts = _option(
        [], "NAME", "A column of 1 and 0 whose name is a tag, or a pattern such as '*'."
    )
    min_confidence: float | None = _option(
        None, "X", "Keep a manifest's tag only if its confidence is at least this."
    )
    features: Texts = _option([], "NAME", "A column of features, or a pattern. [default: all]")
    encoding: Annotated[str, AfterValidator(_text_encoding)] = _option(
        "utf-8-sig", "NAME", "Of text files, such as cp1252. [default: utf-8]"
    )

    def name_filter(self) -> Callable[[str], bool]:
        """Tells whether `include` and `exclude` keep an image of this name."""
        included, excluded = _matcher(self.include or ["*"]), self.exclusion()
        return lambda name: included(name) and not excluded(name)

    def exclusion(self) -> Callable[[str], bool]:
        """Tells whether `exclude` names this image, or this folder with all that is in it."""
        return _matcher(self.exclude)


def _matcher(patterns: Sequence[str]) -> Callable[[str], bool]:
    """A pattern may match a name from any of its folders on, and a folder stands for all in it."""
    if not patterns:
        return lambda name: False
    spelt = (p.replace("\\", "/").removeprefix("./").strip("/") for p in patterns)
    cleaned = {p.replace("**/", folders) for p in spelt for folders in ("", "*/")}
    forms = (form for p in cleaned for form in (p, f"{p}/*", f"*/{p}", f"*/{p}/*"))
    match = re.compile("|".join(map(translate, forms)), re.IGNORECASE).match
    return lambda name: match(name.replace("\\", "/")) is not None
