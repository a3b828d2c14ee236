"""A result file that a person has corrected, which is then as good as their own tags."""

from contextlib import suppress

from distlda.errors import DistldaError, UnclearTagsError
from distlda.storage import files
from distlda.storage.folder import kind_at
from distlda.storage.result import ResultFile, ResultFolder, open_result

_BESIDE = ".distlda"


def own_result(url: str) -> ResultFolder | None:
    """The result that wrote this file, if any. Raises if nobody has changed the file since."""
    if kind_at(url + _BESIDE) != ResultFile.kind:
        return None
    result = open_result(url)
    if result.published():
        raise UnclearTagsError(
            f"{url} is as distlda wrote it, and a model learns nothing from its own tags. Correct "
            "it first, or save verdicts from the page that `distlda review` writes."
        )
    return result


def sources_beside(url: str) -> list[str]:
    """The sources whose names this file may use, if it is a result or was saved from one."""
    folder, sources = files.parent(url), []
    others = [] if files.is_on_web(url) else sorted(files.entries(folder))
    outputs = [
        f"{folder}/{name.removesuffix(_BESIDE)}" for name in others if name.endswith(_BESIDE)
    ]
    for output in sorted(outputs, key=lambda output: output != url):
        with suppress(DistldaError):
            sources.append(open_result(output).source)
    return sources
