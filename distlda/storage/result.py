"""Results: each run's Parquet parts, published as a folder with `LATEST` or as one file."""

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import IO, Any

import pyarrow as pa
import pyarrow.parquet as pq

from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.folder import OwnedFolder, read_head
from distlda.storage.retry import retried
from distlda.storage.tables import read_csv, read_parquet, write_csv

SCHEMA = pa.schema(
    [("image", pa.string()), ("rank", pa.int32()), ("tag", pa.string()), ("score", pa.float32())]
)
_RUN = re.compile(r"run-\d{8}T\d{6}Z-[0-9a-f]{6}")


def part_name(number: int) -> str:
    return f"part-{number:06d}.parquet"


def result_at(url: str) -> "ResultFolder":
    return ResultFile(url) if files.suffix_of(url) in _WRITERS else ResultFolder(url)


def open_result(url: str) -> "ResultFolder":
    result = result_at(url)
    if read_head(result.url) is None:
        raise DistldaError(f"There is no distlda result at {url}. Check the path.")
    return result.open()


class ResultFolder(OwnedFolder):
    """The head describes the runs. `LATEST` alone says which of them is published."""

    kind = "result"
    format = 1

    @property
    def output(self) -> str:
        return self.url

    def published(self) -> dict[str, Any] | None:
        if files.stat(f"{self.url}/LATEST") is None:
            return None
        latest = files.read(f"{self.url}/LATEST").decode().strip()
        return next((run for run in self.head.get("runs", ()) if run["run"] == latest), None)

    def tables(self) -> Iterator[pa.Table]:
        """The published rows, a part at a time."""
        folder = f"{self.url}/{self.require_published()['run']}"
        return (read_parquet(f"{folder}/{name}") for name in sorted(files.entries(folder)))

    def require_published(self) -> dict[str, Any]:
        run = self.published()
        if run is None:
            raise DistldaError(
                f"No result has been published at {self.output}. Run `distlda annotate` again."
            )
        return run

    @property
    def source(self) -> str:
        if not self.head.get("runs"):
            self.require_published()
        return self.head["runs"][0]["source"]

    def begin(self, fingerprint: str) -> tuple[str, set[str]]:
        """The folder for this run's parts, and the parts that a killed twin of it left there."""
        pending = self.head.get("pending")
        if not pending or pending["fingerprint"] != fingerprint:
            name = f"run-{datetime.now(UTC):%Y%m%dT%H%M%SZ}-{files.new_name()[:6]}"
            pending = {"fingerprint": fingerprint, "run": name}
            self.commit(pending=pending)
        folder = f"{self.url}/{pending['run']}"
        return folder, set(files.entries(folder))

    def publish(self, record: dict[str, Any], parts: int) -> None:
        run = self.head["pending"]["run"]
        files.keep_only(f"{self.url}/{run}", map(part_name, range(parts)))
        # The run before stays until the next, for readers that have already followed LATEST.
        kept = self._record({"run": run, **record})
        files.write(f"{self.url}/LATEST", run.encode())
        self._remove_runs(but={run["run"] for run in kept})

    def _record(self, run: dict[str, Any]) -> list[dict[str, Any]]:
        earlier = self.published()
        runs = [run, *([earlier] if earlier else [])]
        self.commit(runs=runs, pending=None)
        return runs

    def _remove_runs(self, but: set[str]) -> None:
        for name in files.entries(self.url):
            if _RUN.fullmatch(name) and name not in but:
                files.remove_tree(f"{self.url}/{name}")
            elif name.endswith(files.PARTIAL):
                files.remove_file(f"{self.url}/{name}")


class ResultFile(ResultFolder):
    """One file, and a folder beside it. A checksum tells our file from one that a user edited."""

    def __init__(self, url: str) -> None:
        super().__init__(f"{url}.distlda")
        self._file = url

    @property
    def output(self) -> str:
        return self._file

    def published(self) -> dict[str, Any] | None:
        found = files.stat(self._file)
        if found is None:
            return None
        runs = [run for run in self.head.get("runs", ()) if run["bytes"] == found["size"]]
        digest = _digest_at(self._file) if runs and found["type"] == "file" else None
        for run in runs:
            if run["sha256"] == digest:
                return run
        raise DistldaError(
            f"{self._file} was not written by distlda, or has been edited since, so it will not "
            "be overwritten. Move it, or choose another path."
        )

    def tables(self) -> Iterator[pa.Table]:
        """As the file is now, so that a person may correct it before it is exported."""
        if files.stat(self._file) is None:
            self.require_published()
        try:
            with files.reading(self._file) as stream:
                yield SCHEMA.empty_table()
                for table in _READERS[files.suffix_of(self._file)](stream):
                    yield pa.table(table).select(SCHEMA.names).cast(SCHEMA).drop_null()
        except (pa.ArrowException, KeyError) as error:
            raise DistldaError(f"{self._file} is no longer a distlda result ({error}).") from None

    def publish(self, record: dict[str, Any], parts: int) -> None:
        run = self.head["pending"]["run"]
        tables = (read_parquet(f"{self.url}/{run}/{part_name(i)}") for i in range(parts))
        with files.replacing(self._file, staging=self.url) as stream:
            _WRITERS[files.suffix_of(self._file)](stream, tables)
            size = stream.tell()
            stream.seek(0)
            # Recorded first, so that the file is known as ours whenever the run is killed.
            self._record({"run": run, **record, "bytes": size, "sha256": _digest(stream)})
        self._remove_runs(but=set())


def _digest(stream: Any) -> str:
    return hashlib.file_digest(stream, "sha256").hexdigest()


@retried
def _digest_at(url: str) -> str:
    with files.reading(url) as stream:
        return _digest(stream)


def _write_csv(stream: IO[bytes], tables: Iterable[pa.Table]) -> None:
    write_csv(stream, SCHEMA.names, tables)


def _write_json_lines(stream: IO[bytes], tables: Iterable[pa.Table]) -> None:
    encode = json.JSONEncoder(ensure_ascii=False).encode
    for table in tables:
        # Through text, so that a float32 score is not padded with digits that mean nothing.
        scores = table["score"].cast(pa.string()).cast(pa.float64())
        rows = table.set_column(3, "score", scores).to_pylist()
        stream.write("".join(f"{encode(row)}\n" for row in rows).encode())


def _write_parquet(stream: IO[bytes], tables: Iterator[pa.Table]) -> None:
    first = next(tables)
    with pq.ParquetWriter(stream, first.schema, compression="zstd") as writer:
        writer.write_table(first)
        for table in tables:
            writer.write_table(table)


def _read_json_lines(stream: IO[bytes]) -> Iterable[pa.RecordBatch]:
    import pyarrow.json

    options = pyarrow.json.ParseOptions(explicit_schema=SCHEMA)
    is_empty = not stream.read(1)
    stream.seek(0)
    return () if is_empty else pyarrow.json.open_json(stream, parse_options=options)


_READERS: dict[str, Any] = {
    ".csv": lambda stream: read_csv(stream, SCHEMA),
    ".jsonl": _read_json_lines,
    ".parquet": lambda stream: pq.ParquetFile(stream).iter_batches(),
}
_WRITERS = {".csv": _write_csv, ".jsonl": _write_json_lines, ".parquet": _write_parquet}
