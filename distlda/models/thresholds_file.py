"""The file of `--thresholds`: a table with the columns `tag` and `threshold`."""

from distlda.errors import DistldaError, UsageError
from distlda.sources import manifest
from distlda.sources.delimited import NoImageColumnError, find_column
from distlda.sources.reading import Reading
from distlda.storage import files
from distlda.storage.tables import unescape_cell


def read_thresholds(url: str, encoding: str) -> dict[str, float]:
    if not files.is_file(url):
        raise DistldaError(f"There is no file of thresholds at {url}. Check the path.")
    wanted = UsageError(
        f"{url} must be a table, such as a CSV, with the columns tag and threshold."
    )
    if files.suffix_of(url) not in manifest.SUFFIXES:
        raise wanted
    try:
        table = manifest.read_table(url, Reading(image_column="tag", encoding=encoding))
    except NoImageColumnError:
        raise wanted from None
    places = [find_column(table.column_names, name, url) for name in ("tag", "threshold")]
    if None in places:
        raise wanted
    rows = zip(*(table[at].to_pylist() for at in places), strict=True)
    return {
        unescape_cell(str(tag)): _as_probability(str(cell), tag, url)
        for tag, cell in rows
        if cell is not None and str(cell).strip()
    }


def _as_probability(text: str, tag: str, url: str) -> float:
    try:
        value = float(text.replace("%", "").replace(",", ".")) / (100 if "%" in text else 1)
    except ValueError:
        value = -1
    if not 0 <= value <= 1:
        raise UsageError(f"{url} gives {tag!r} the threshold {text!r}. Give one from 0 to 1.")
    return value
