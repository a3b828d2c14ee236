"""Results: each run's Parquet parts, published as a folder with `LATEST` or as one file."""

import hashlib
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from typing import Any

from distlda.errors import DamageError, DistldaError
from distlda.storage import files
from distlda.storage.folder import OwnedFolder, read_head
from distlda.storage.result_files import WRITERS
from distlda.storage.result_parts import ADVICE, ResultPart, part_name
from distlda.storage.retry import retried

_RUN = re.compile(r"run-\d{8}T\d{6}Z-[0-9a-f]{6}")
Run = dict[str, Any]  # the head's record of one `annotate`


@dataclass(frozen=True)
class PartRecord:
    """What the head says of one part of a run."""

    checksum: str
    images: str  # the name of its `IMAGES`
    rows: int
    first: str
    last: str
    origin: str  # stands for the snapshot's rows that it was made from
    source: str  # the one that its names belong to
    given: int = 0  # tags
    without_tags: int = 0  # images


def result_at(url: str) -> "ResultFolder":
    return ResultFile(url) if files.suffix_of(url) in WRITERS else ResultFolder(url)


def open_result(url: str) -> "ResultFolder":
    result = result_at(url)
    if read_head(result.url) is None:
        raise DistldaError(f"There is no distlda result at {url}. Check the path.")
    return result.open()


class ResultFolder(OwnedFolder):
    """The head describes the runs. `LATEST` alone says which of them is published."""

    kind = "result"
    format = 2

    @property
    def output(self) -> str:
        return self.url

    @property
    def source(self) -> str:
        return (self.previous() or self.require_published())["source"]

    def check_unedited(self) -> None:
        """Raise if publishing would overwrite a file that a person wrote or corrected."""

    def published(self) -> Run | None:
        if files.stat(f"{self.url}/LATEST") is None:
            return None
        latest = files.read(f"{self.url}/LATEST").strip()
        return next((r for r in self.head.get("runs", ()) if r["run"].encode() == latest), None)

    def previous(self) -> Run | None:
        """The run that the next one follows, even if what it published has been harmed since."""
        return self.published() or next(iter(self.head.get("runs", ())), None)

    def require_published(self) -> Run:
        if (run := self.published()) is not None:
            return run
        if files.stat(f"{self.url}/LATEST"):
            raise DamageError(f"{self.url}/LATEST", "damaged", ADVICE)
        raise DistldaError(
            f"No result has been published at {self.output}. Run `distlda annotate` again."
        )

    def parts(self) -> list[ResultPart]:
        """Those of the published run. Raises if one is missing, before any is used."""
        parts = self.parts_of(self.require_published())
        if (url := self._first_missing(parts)) is not None:
            raise DamageError(url, "missing", ADVICE)
        return parts

    def parts_of(self, run: Run) -> list[ResultPart]:
        folder = f"{self.url}/{run['run']}"
        if "parts" not in run:
            return self._parts_of_format_1(run)
        return [
            ResultPart(
                f"{folder}/{part_name(number)}",
                part["checksum"] + part["images"],
                part["rows"],
                part["source"],
                (f"{self.url}/images/{part['images']}.parquet",),
                part["checksum"],
            )
            for number, part in enumerate(run["parts"])
        ]

    def _parts_of_format_1(self, run: Run) -> list[ResultPart]:
        """Their number was not recorded, so only a gap shows that one is missing."""
        folder = f"{self.url}/{run['run']}"
        numbers = [
            int(name[5:11]) for name in files.entries(folder) if re.match(r"part-\d{6}", name)
        ]
        urls = [f"{folder}/{part_name(number)}" for number in range(max(numbers, default=0) + 1)]
        return [ResultPart(url, url, run["images"] // len(urls), run["source"]) for url in urls]

    def _first_missing(self, parts: Sequence[ResultPart]) -> str | None:
        urls = [url for part in parts for url in (part.url, *part.images)]
        folders = set(map(files.parent, urls))
        present = {f"{folder}/{name}" for folder in folders for name in files.entries(folder)}
        return next((url for url in urls if url not in present), None)

    def begin(self, fingerprint: str) -> str:
        """The name of this run, which is that of a killed run with the same `fingerprint`."""
        pending = self.head.get("pending")
        if not pending or pending["fingerprint"] != fingerprint:
            now = datetime.now(UTC)
            name = f"run-{now:%Y%m%dT%H%M%SZ}-{now.microsecond:06x}"
            self.commit(pending={"fingerprint": fingerprint, "run": name})
        return self.head["pending"]["run"]

    def changes_folder(self, run: str) -> str:
        return f"{self.url}/changes/{run}"

    def progress_folder(self, run: str) -> str:
        return f"{self.url}/progress/{run}"

    def publish(self, record: dict[str, Any], parts: Sequence[PartRecord]) -> None:
        run = {"run": self.head["pending"]["run"], **record, "parts": list(map(asdict, parts))}
        files.keep_only(f"{self.url}/{run['run']}", map(part_name, range(len(parts))))
        self._replace_output(run)
        # The run before stays until the next, for readers that have already followed LATEST.
        kept = self.head["runs"]
        for name in files.entries(self.url):
            if name == "progress" or (
                _RUN.fullmatch(name) and name not in [r["run"] for r in kept]
            ):
                files.remove_tree(f"{self.url}/{name}")
            elif name.endswith(files.PARTIAL):
                files.remove_file(f"{self.url}/{name}")
        images = (f"{part['images']}.parquet" for run in kept for part in run.get("parts", ()))
        files.keep_only(f"{self.url}/images", images)

    def _replace_output(self, run: Run) -> None:
        self._record(run)
        files.write(f"{self.url}/LATEST", run["run"].encode())

    def _record(self, run: Run) -> None:
        self.check_unedited()
        earlier = self.previous()
        # A run that was killed before it published left changes that nobody should apply.
        unpublished = {r["run"] for r in self.head.get("runs", ())[:1] if r is not earlier}
        for name in {*unpublished, *files.entries(f"{self.url}/progress")} - {run["run"]}:
            files.remove_tree(self.changes_folder(name))
        runs = [run, *([earlier] if earlier else [])]
        self.commit_and_retire("changes", [r["run"] for r in runs], runs=runs, pending=None)


class ResultFile(ResultFolder):
    """One file, and a folder beside it. A checksum tells our file from one that a user edited."""

    def __init__(self, url: str) -> None:
        super().__init__(f"{url}.distlda")
        self._file = url
        self._hashed: tuple[Any, str] = (None, "")

    @property
    def output(self) -> str:
        return self._file

    def check_unedited(self) -> None:
        if files.stat(self._file) is not None and self.published() is None:
            raise DistldaError(
                f"{self._file} was not written by distlda, or has been edited since, so it will "
                "not be overwritten. Move it, or choose another path."
            )

    def published(self) -> Run | None:
        runs = self.head.get("runs", ())
        digest = self._digest() if runs else None
        return next((run for run in runs if run["sha256"] == digest), None)

    def require_published(self) -> Run:
        if files.is_file(self._file) and (run := self.previous()):
            return run
        return super().require_published()

    def parts(self) -> list[ResultPart]:
        """As the file is now, so that a person may correct it before it is exported."""
        run = self.require_published()
        parts = self.parts_of(run)
        if "parts" in run and self.published() and self._first_missing(parts) is None:
            return parts
        images = tuple(url for part in parts for url in part.images)
        return [self._whole_file(run, images)]

    def _parts_of_format_1(self, run: Run) -> list[ResultPart]:
        """That format kept no parts beside the file."""
        return [self._whole_file(run, ())] if files.is_file(self._file) else []

    def _whole_file(self, run: Run, images: tuple[str, ...]) -> ResultPart:
        digest = hashlib.sha256("".join([self._digest() or "", *images]).encode()).hexdigest()
        return ResultPart(self._file, digest, run["images"], run["source"], images, None, True)

    def _digest(self) -> str | None:
        """The file's SHA-256, which is worked out again only if the file has been touched."""
        found = files.stat(self._file)
        if found is None or found["type"] != "file":
            return None
        if self._hashed[0] != found:
            self._hashed = (found, _digest_at(self._file))
        return self._hashed[1]

    def _replace_output(self, run: Run) -> None:
        earlier = self.published()
        checksums = [[p["checksum"] for p in r.get("parts", ())] for r in (run, earlier or {})]
        if earlier and checksums[0] == checksums[1]:
            self._record(run | {"bytes": earlier["bytes"], "sha256": earlier["sha256"]})
            return
        with files.replacing(self._file, staging=self.url) as stream:
            WRITERS[files.suffix_of(self._file)](
                stream, (p.read_with_kept() for p in self.parts_of(run))
            )
            size = stream.tell()
            stream.seek(0)
            # Recorded first, so that the file is known as ours whenever the run is killed.
            self._record(run | {"bytes": size, "sha256": _sha256(stream)})


def _sha256(stream: Any) -> str:
    return hashlib.file_digest(stream, "sha256").hexdigest()


@retried
def _digest_at(url: str) -> str:
    with files.reading(url) as stream:
        return _sha256(stream)
