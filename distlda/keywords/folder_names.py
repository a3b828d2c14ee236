"""Folders' names as tags, for collections that have a folder for each tag."""

import calendar
import re
from collections.abc import Collection

_YEAR = r"(?<!\d)(?:19|20)\d\d(?!\d)"
_NOT_A_TAG = re.compile(
    r"[\d\W_]+|(19|20)\d\d\W.*|\d{3}[a-z_]{5}|train(ing)?|test(ing)?|val(id(ation)?)?|images?|"
    r"photos?|pictures?|dcim|raw|jpe?g|png|un(tagged|sorted|labell?ed)|camera (roll|uploads)|"
    r"(new|untitled) folder.*|whatsapp .*",
    re.IGNORECASE,
)
_MONTHS = {name.lower() for name in (*calendar.month_name, *calendar.month_abbr)}


def folders_of(image: str) -> list[str]:
    return image.split("/")[:-1]


def are_tags(folders: Collection[str]) -> bool:
    """Whether these are two or more, and not named as dates, albums, numbers or splits are."""
    without_years = {re.sub(_YEAR, "", name) for name in folders}
    are_months = all(re.sub(r"[\d\W_]", "", name).lower() in _MONTHS for name in folders)
    is_odd = (_NOT_A_TAG.fullmatch(name) or _is_album(name) for name in folders)
    return len(without_years) > 1 and not are_months and not any(is_odd)


def _is_album(name: str) -> bool:
    """Such as "Photos from 2019" or "Rome 2020". "Audi A5 Coupe 2012" is a class."""
    words = re.findall(r"[^\W_]+", name)
    has_year = any(re.fullmatch(rf"{_YEAR}\W?[年년]?\D*", word) for word in words)
    return has_year and sum(not word.isdigit() for word in words) <= 2
