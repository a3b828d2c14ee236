"""A result's record of the folders that it has been exported to, from which `undo` starts.

Each task writes a file of its own. Where two files speak of one folder, the later run counts.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field

from pydantic import TypeAdapter, ValidationError

from distlda.storage import files


@dataclass
class Place:
    """Where one kind of export goes: beside the images, or to one --to folder."""

    roots: list[str] = field(default_factory=list)  # all its folders lie in these
    # Whether each has text sidecars with the result's tags. None says nothing new.
    folders: dict[str, bool | None] = field(default_factory=dict)


Places = dict[str, Place]  # by --to, which is "" beside the images
_ADAPTER = TypeAdapter(Places)


def record_names(url: str) -> list[str]:
    return sorted(name for name in files.entries(url) if name.endswith(".json") and name[0] != ".")


def next_run(names: Iterable[str]) -> int:
    return max((int(name[:8]) for name in names if name[:8].isdecimal()), default=0) + 1


def new_record_name(run: int) -> str:
    return f"{run:08d}-{files.new_name()}.json"


def write_record(url: str, places: Places) -> None:
    files.write(url, _ADAPTER.dump_json(places))


def read_records(url: str, names: list[str]) -> tuple[Places, bool]:
    """What these files say together, and whether all of them could be read."""
    places: Places = {}
    is_whole = True
    for data in files.concurrently(files.read, (f"{url}/{name}" for name in names)):
        try:
            record = _ADAPTER.validate_json(data)
        except ValidationError:
            record, is_whole = {}, False
        for to, new in record.items():
            place = places.setdefault(to, Place())
            place.roots = list(dict.fromkeys(place.roots + new.roots))
            for folder, has_texts in new.folders.items():
                place.folders[folder] = (
                    place.folders.get(folder) if has_texts is None else has_texts
                )
    return places, is_whole


def replace_records(url: str, places: Places) -> None:
    """Leave one file that says `places`, or none if they have no folders."""
    names = record_names(url)
    if kept := {to: place for to, place in places.items() if place.folders}:
        write_record(f"{url}/{new_record_name(next_run(names))}", kept)
    files.concurrently(files.remove_file, (f"{url}/{name}" for name in names))
