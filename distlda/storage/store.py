"""The feature store: segments, and a committed index for each source that was ingested."""

from typing import Any

import pyarrow as pa

from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.blocks import Layout
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.folder import OwnedFolder
from distlda.storage.index import Index, merge_sources, write_index
from distlda.storage.segments import Receipt, read_receipt


class FeatureStore(OwnedFolder):
    kind = "store"
    format = 2

    @property
    def descriptor(self) -> SavedDescriptor | None:
        saved = self.head.get("descriptor")
        return SavedDescriptor.from_json(self.url, saved) if saved else None

    @property
    def layout(self) -> Layout:
        assert self.descriptor is not None
        return self.descriptor.spec.layout

    @property
    def sources(self) -> dict[str, dict[str, Any]]:
        """For each source's URL, oldest first: its index `parts` and its known `failures`."""
        return self.head.get("sources", {})

    @property
    def segments(self) -> dict[str, int]:
        """The number of rows in each committed segment."""
        return self.head.get("segments", {})

    def index(self, source: str | None = None) -> Index:
        """The rows of one source, or of them all."""
        if source is not None:
            return Index(self.url, self.sources[source]["parts"], self.layout)
        if "parts" not in self.head:
            raise DistldaError(
                f"No ingest into {self.url} has finished. Run the same command again to resume it."
            )
        return Index(self.url, self.head["parts"], self.layout)

    def other_descriptor(self, wanted: str) -> DistldaError:
        assert self.descriptor is not None
        return DistldaError(
            f"The store {self.url} was made with the descriptor {self.descriptor.spec.label}, "
            f"and this run needs {wanted}. Use another store, or delete this one."
        )

    def receipts(self) -> list[Receipt]:
        """The batches that runs finished but never committed."""
        names = files.entries(f"{self.url}/receipts")
        segments = {name.removesuffix(".json") for name in names if name.endswith(".json")}
        fresh = sorted(segments - set(self.head.get("retired", ())))
        return files.concurrently(lambda name: read_receipt(self.url, name), fresh)

    def commit_sources(
        self,
        tables: dict[str, pa.Table],
        failures: dict[str, str | None],
        segments: dict[str, int],
        spent: set[str],
    ) -> None:
        """Commit every source's rows, then delete what no reader can still be using.

        `spent` names this run's own segments. Any other that the commit leaves out is only retired,
        and goes at the next commit: a reader of the last head, or a task that outlived a killed
        run, may still be at work on it.
        """
        before = _part_names(self.head)
        sources = {
            url: {"parts": write_index(self.url, table, before), "failures": failures[url]}
            for url, table in tables.items()
        }
        parts = next(iter(sources.values()))["parts"]
        if len(tables) > 1:
            parts = write_index(self.url, merge_sources(tables), before)
        present = set(files.entries(f"{self.url}/segments"))
        unused = present - segments.keys()
        retired = unused - set(self.head.get("retired", ())) - spent
        self.commit(sources=sources, parts=parts, segments=segments, retired=sorted(retired))

        files.keep_only(f"{self.url}/receipts", ())
        if unused - retired:
            files.keep_only(f"{self.url}/segments", segments.keys() | retired)
        kept = before | _part_names(self.head)
        files.keep_only(f"{self.url}/index", (f"{name}.parquet" for name in kept))


def _part_names(head: dict[str, Any]) -> set[str]:
    sources = head.get("sources", {}).values()
    indexes = [head.get("parts", []), *(source["parts"] for source in sources)]
    names = {part["name"] for parts in indexes for part in parts}
    return names | {source["failures"] for source in sources if source["failures"]}
