"""The tags of a folder's images: from sidecars, embedded keywords or the folders' names."""

import logging
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import pyarrow as pa

from distlda.errors import UnclearTagsError
from distlda.keywords.sidecars import (
    JOURNAL,
    Note,
    NoteReader,
    Owners,
    is_one_picture,
    stem_of,
    without_added,
)
from distlda.sources.reading import Reading, TagUse
from distlda.sources.tags import check_spaces, split_cells, tag_key
from distlda.sources.walk import File
from distlda.storage import files
from distlda.storage.files import suffix_of

log = logging.getLogger(__name__)

Tags = dict[str, list[str]]  # by the image's URL
PROBED_IMAGES = 64
# A few downloaded photos carry their photographers' keywords.
STRAY_KEYWORDS = 0.1
_NOT_A_TAG = re.compile(
    r"[\d\W_]+|(19|20)\d\d\W.*|\d{3}[a-z_]{5}|train(ing)?|test(ing)?|val(id(ation)?)?|images?|"
    r"photos?|pictures?|dcim|raw|jpe?g|png|un(tagged|sorted|labell?ed)",
    re.IGNORECASE,
)


def folder_tags(
    root: str,
    everything: Sequence[File],
    excluded: set[str],
    others: Sequence[File],
    reading: Reading,
    use: TagUse,
    read: NoteReader,
) -> Tags:
    """`others` are the folder's sidecars and journals."""
    images = [image for image in everything if image.url not in excluded]
    owners = Owners(image.url for image in everything if others)
    if excluded:
        others = [f for f in others if not set(owners.of(f.url) or [""]) <= excluded]
    if reading.tags_from == "none":
        return {}
    if reading.tags_from == "folders":
        return _from_folders(root, images)
    finder = _Finder(images, others, owners, reading, read)
    try:
        tags = finder.find(skip_if_none_probed=use != "needed" and not files.is_local(root))
        if reading.tags_from or not _has_folder_for_each_tag(root, images):
            return tags
        if not tags:
            log.log(
                logging.DEBUG if use == "unused" else logging.INFO, "Tags are the folders' names."
            )
            return _from_folders(root, images)
        if not finder.has_sidecars and len(tags) < STRAY_KEYWORDS * len(images):
            raise UnclearTagsError(
                f"Only {len(tags):,} of the {len(images):,} images in {root} have keywords, and "
                "its folders may be tags. Add --tags-from keywords or --tags-from folders."
            )
        return tags
    except UnclearTagsError as error:
        if use == "needed":
            raise
        log.log(
            logging.DEBUG if use == "unused" else logging.WARNING, "No tags are kept: %s", error
        )
        return {}


def _levels(root: str, image: File) -> list[str]:
    return image.url[len(root) :].lstrip("/").split("/")[:-1]


def _from_folders(root: str, images: Sequence[File]) -> Tags:
    cells = split_cells([_levels(root, image) for image in images])
    return {image.url: tags for image, tags in zip(images, cells, strict=True)}


def _has_folder_for_each_tag(root: str, images: Sequence[File]) -> bool:
    """Two or more folders, one level deep, that are not named as dates, numbers or splits are."""
    places = {tuple(_levels(root, image)) for image in images}
    return len(places) > 1 and all(len(p) == 1 and not _NOT_A_TAG.fullmatch(p[0]) for p in places)


class _Finder:
    def __init__(
        self,
        images: Sequence[File],
        others: Sequence[File],
        owners: Owners,
        reading: Reading,
        read: NoteReader,
    ) -> None:
        self._images, self._others, self._reading, self._read = images, others, reading, read
        self._owners = owners
        self._tags: Tags = defaultdict(list)
        self._added: dict[str, set[str]] = defaultdict(set)
        self.has_sidecars = False

    def find(self, skip_if_none_probed: bool) -> Tags:
        kind = self._reading.tags_from
        if kind in (None, "voc"):
            self._from_voc()
        is_data_set = self.has_sidecars
        if kind in (None, "txt"):
            self._from_texts()
        if kind in (None, "keywords"):
            self._from_xmp_sidecars()
            if not is_data_set:
                self._from_images(skip_if_none_probed and not kind and not self.has_sidecars)
        tags = {
            url: [tag for tag in dict.fromkeys(own) if tag_key(tag) not in self._added.get(url, ())]
            for url, own in self._tags.items()
        }
        return {url: own for url, own in tags.items() if own}

    def _notes(self, found: Sequence[File]) -> Iterator[tuple[File, Note]]:
        for file, note in zip(found, self._read(found), strict=True):
            if "error" in note:
                raise UnclearTagsError(note["error"])
            if note:
                yield file, note

    def _sidecars(self, suffix: str) -> Iterator[tuple[File, Note, list[str]]]:
        found = [f for f in self._others if suffix_of(f.url) == suffix and self._owners.of(f.url)]
        for file, note in self._notes(found):
            self.has_sidecars = True
            yield file, note, self._only(file, self._owners.of(file.url, note.get("extension", "")))

    def _only(self, sidecar: File, owners: list[str]) -> list[str]:
        if is_one_picture(owners):
            return owners
        names = " or ".join(map(files.base_name, owners))
        log.warning(
            "%s is not used: it may belong to %s. Name it after one in full.", sidecar.url, names
        )
        return []

    def _from_xmp_sidecars(self) -> None:
        for _, note, owners in self._sidecars(".xmp"):
            for url in owners:
                self._take_keywords(url, note)

    def _take_keywords(self, url: str, note: Note) -> None:
        if note.get("tags"):
            self._tags[url] += note["tags"]
            # A program may have copied them from the sidecar into the image.
            self._added[url].update(map(tag_key, note["added"]))

    def _from_images(self, probe: bool) -> None:
        some = self._images[:: max(1, len(self._images) // PROBED_IMAGES)]
        # On object storage, opening every image for nothing would double an ingest's requests.
        if not probe or any(note.get("tags") for note in self._read(some)):
            for image, note in zip(self._images, self._read(self._images), strict=True):
                self._take_keywords(image.url, note)

    def _from_texts(self) -> None:
        found = list(self._sidecars(".txt"))
        journals = [f for f in self._others if files.base_name(f.url) == JOURNAL] if found else []
        added = {
            f"{files.parent(journal.url)}/{name}": set(map(tag_key, tags))
            for journal, note in self._notes(journals)
            for name, tags in note["added"].items()
        }
        texts = [without_added(note["text"], added.get(file.url, set())) for file, note, _ in found]
        if self._reading.tag_separator is None and not any("\n" in t.strip() for t in texts):
            check_spaces(pa.array(texts, pa.string()), "the .txt sidecars")
        if any(re.match(r"\d+( +[\d.e-]+){4}", text) for text in texts):
            raise UnclearTagsError("The .txt sidecars hold YOLO's boxes, which name no tags.")
        for (_, _, owners), tags in zip(
            found, split_cells(texts, self._reading.tag_separator), strict=True
        ):
            for url in owners:
                self._tags[url] += tags

    def _from_voc(self) -> None:
        found = [file for file in self._others if suffix_of(file.url) == ".xml"]
        by_name: dict[str, list[str]] = defaultdict(list)
        for image in self._images if found else ():
            by_name[stem_of(files.base_name(image.url))].append(image.url)
        for file, note in self._notes(found):
            self.has_sidecars = True
            # A renamed pair keeps its old <filename>, so the file's own name goes first.
            named = files.base_name(note["image"].replace("\\", "/"))
            owners = self._owners.of(file.url) or _nearest(
                file.url, by_name.get(stem_of(files.base_name(file.url))) or by_name[stem_of(named)]
            )
            exact = [url for url in owners if files.base_name(url) == named]
            for url in self._only(file, exact or owners):
                self._tags[url] += note["tags"]


def _nearest(annotation: str, images: list[str]) -> list[str]:
    """Those that share most folders with it. VOC's masks have the photos' names."""
    photos = [url for url in images if "/Segmentation" not in url]
    shared = [len(set(url.split("/")[:-1]) & set(annotation.split("/"))) for url in photos]
    return [url for url, count in zip(photos, shared, strict=True) if count == max(shared)]
