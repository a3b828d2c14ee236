"""Gathering the claims about a folder's images, from every file that may hold their tags."""

import math
import re
from functools import partial
from typing import NamedTuple

from distlda.engine.engine import Engine
from distlda.keywords import claim_readers, claims, voc
from distlda.keywords.notes import Notebook
from distlda.sources import folders
from distlda.sources.listing import batches
from distlda.sources.parts import FolderFiles
from distlda.sources.pieces import Piece
from distlda.sources.reading import Reading
from distlda.sources.scans import Scan, join_scans, scan
from distlda.sources.slices import Slice, read_slice, touching
from distlda.sources.walk import File

PROBED_IMAGES = 64
JOURNALS_PER_TASK = 64
METADATA_BYTES_PER_CORE_SECOND = 3e6


class FolderReader(NamedTuple):
    """Each method runs tasks, and gives the claims that they found."""

    engine: Engine
    root: str
    reading: Reading
    found: FolderFiles
    work: str  # a folder for notes and claims

    def descriptions(self, pattern: str) -> list[File]:
        every = (
            file for one in self.found.descriptions for file in folders.to_files(read_slice(one))
        )
        return sorted(file for file in every if re.search(pattern, file.url))

    def metadata(self) -> Scan:
        pieces = [
            Piece(
                file.url,
                partial(claim_readers.read_metadata, self.root, file.url, self.reading),
                file.size / METADATA_BYTES_PER_CORE_SECOND,
            )
            for file in self.descriptions(folders.METADATA)
        ]
        return self._scan(pieces, "metadata")

    def sidecars(self) -> Scan:
        if not self.found.sidecars:
            return join_scans([])
        journals = self._journals()
        added = journals.slices.pop(claims.ADDED, [])
        notebook = self._notebook("sidecars", self.found.sidecars)

        def piece(one: Slice) -> Piece:
            names, notes = claim_readers.names_with_stems(one), notebook.note_file(one)
            near = touching(self.found.images, names), touching(added, names)
            task = claim_readers.SidecarTask(self.root, self.reading, one, notes, *near)
            return Piece(self.root, task.read, notebook.core_seconds(one))

        beside = self._scan(list(map(piece, self.found.sidecars)), "sidecars")
        notebook.save()
        apart = beside.slices[claims.VOC_APART]
        match = partial(voc.match_voc, self.root, apart, self.found.images)
        return join_scans(
            [beside, journals, self._scan([Piece(self.root, match, 0)] if apart else [], "voc")]
        )

    def embedded(self) -> Scan:
        return self._read_images("images", self.found.images, 1)

    def probe(self) -> Scan:
        """As `embedded`, of a few images that are spread over the folder."""
        some = self.found.images[:: math.ceil(len(self.found.images) / 8)]
        step = max(1, sum(one.rows for one in some) // PROBED_IMAGES)
        return self._read_images("probe", some, step)

    def _read_images(self, name: str, images: list[Slice], step: int) -> Scan:
        notebook = self._notebook(name, images)
        pieces = [
            Piece(
                self.root,
                partial(
                    claim_readers.read_embedded, one, notebook.note_file(one), self.reading, step
                ),
                notebook.core_seconds(one) / step,
            )
            for one in images
        ]
        found = self._scan(pieces, name)
        notebook.save()
        return found

    def _journals(self) -> Scan:
        """What `export` added to text sidecars."""
        is_needed = self.found.has_texts and self.reading.tags_from in (None, "txt")
        journals = self.descriptions(folders.JOURNALS) if is_needed else []
        pieces = [
            Piece(self.root, partial(claim_readers.read_journals, self.root, some), 0, some)
            for some in batches(journals, JOURNALS_PER_TASK)
        ]
        return self._scan(pieces, "journals")

    def _notebook(self, name: str, slices: list[Slice]) -> Notebook:
        return Notebook(f"{self.work}/notes/{name}", slices, self.reading.encoding)

    def _scan(self, pieces: list[Piece], name: str) -> Scan:
        if not pieces:
            return join_scans([])
        return scan(self.engine, pieces, f"{self.work}/claims/{name}", label="Reading tags")
