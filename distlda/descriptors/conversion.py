"""From an item's stored blocks to the one vector, or the one bag of counts, that a method takes.

| stored | for a vector | for counts |
|---|---|---|
| a vector | as it is | its nearest codewords |
| frames | a histogram of codewords | their codewords |
| counts | made dense | as they are |
"""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse
from dask.delayed import Delayed
from scipy.sparse import csr_array

from distlda.descriptors import codebook
from distlda.descriptors.settings import ConversionSettings
from distlda.engine.checkpoints import Groups
from distlda.engine.engine import Engine
from distlda.engine.fence import without_wild_rows
from distlda.engine.identity import in_sample
from distlda.engine.tasks import task, tree_reduce
from distlda.errors import BadRowError, DistldaError, UsageError
from distlda.storage.arrays import Arrays
from distlda.storage.blocks import Block, widen
from distlda.storage.specs import BlockSpec, CountsSpec, DescriptorSpec
from distlda.validation import unknown

# LGUTV's width, at which the csGM-LDA paper compares descriptors.
HISTOGRAM_CODEWORDS = 640
MOST_DENSE_COLUMNS = 8192
SCALING_ITEMS = 2000
DIMENSIONS = codebook.DIMENSIONS | {"gain": ("column",)}
Stored = tuple[np.ndarray, list[Block]]  # each item's identity, and its blocks


def is_needed(spec: DescriptorSpec, counts: bool) -> bool:
    return counts or spec.layout.forms != ("dense",)


def is_own_group(name: str) -> bool:
    return name == "scaling" or name.startswith("codebook-")


def check(spec: DescriptorSpec, counts: bool, settings: ConversionSettings) -> None:
    block_specs = spec.blocks
    names = [block_spec.name for block_spec in block_specs]
    for name in settings.bag_weights.keys() - set(names):
        raise unknown("bag", name, names, "bag_weights")
    if not any(settings.bag_weights.get(name, 1) for name in names):
        raise UsageError("bag_weights leaves no bag. Give one a weight above 0.")
    given = settings.codewords or settings.nearest_codewords
    if given and not any(_has_codebook(block_spec, counts) for block_spec in block_specs):
        raise UsageError(f"This method makes no codewords of {spec.name}. Leave them out.")


def _has_codebook(block_spec: BlockSpec, counts: bool) -> bool:
    return block_spec.form == "frames" or (counts and block_spec.form == "dense")


class Conversion:
    """`ours` is the model's spec. A store's own, `theirs`, may list other words."""

    def __init__(
        self,
        ours: DescriptorSpec,
        theirs: DescriptorSpec,
        counts: bool,
        settings: ConversionSettings,
        parts: dict[str, Arrays],
    ) -> None:
        self._block_specs, self._counts, self._settings = ours.blocks, counts, settings
        self._parts = parts
        self._aligners = [
            _aligner(block_spec, stored)
            if isinstance(block_spec, CountsSpec) and isinstance(stored, CountsSpec)
            else None
            for block_spec, stored in zip(self._block_specs, theirs.blocks, strict=True)
        ]

    def each(self, blocks: Sequence[Block]) -> list[Block]:
        """The blocks in the method's form, before they are scaled and joined."""
        converted = []
        for number, (block_spec, block) in enumerate(zip(self._block_specs, blocks, strict=True)):
            if align := self._aligners[number]:
                block = align(block)
            elif _has_codebook(block_spec, self._counts):
                arrays, nearest = (
                    self._parts[f"codebook-{number}"],
                    self._settings.nearest_codewords,
                )
                block = codebook.count_codewords(block, arrays, nearest)
            if not self._counts and not isinstance(block, np.ndarray):
                block = block.toarray() if _is_closed(block_spec) else _root_shares(block)
            converted.append(block)
        return converted

    def __call__(self, blocks: Sequence[Block]) -> list[Block]:
        weights = (self._settings.bag_weights.get(m.name, 1) for m in self._block_specs)
        weighted = [b * np.float32(w) for b, w in zip(self.each(blocks), weights, strict=True)]
        if not self._counts:
            return [np.hstack(weighted) * self._parts["scaling"]["gain"]]
        counts = scipy.sparse.hstack(weighted, format="csr")
        if (counts.data < 0).any():
            raise BadRowError(
                int(np.searchsorted(counts.indptr, (counts.data < 0).argmax(), "right")) - 1,
                "has a negative count. For real values, use a method such as csgm-lda",
            )
        counts.eliminate_zeros()
        return [counts]

    def words(self) -> list[str]:
        """The name of each column of counts."""
        words: list[str] = []
        for number, block_spec in enumerate(self._block_specs):
            if isinstance(block_spec, CountsSpec):
                own = list(block_spec.words)
            else:
                size = len(self._parts[f"codebook-{number}"]["centres"])
                own = [f"codeword-{i}" for i in range(size)]
            words += [f"{block_spec.name}:{w}" for w in own] if len(self._block_specs) > 1 else own
        return words


def _is_closed(block_spec: BlockSpec) -> bool:
    return isinstance(block_spec, CountsSpec) and block_spec.closed


def _root_shares(counts: csr_array) -> np.ndarray:
    """Between these unit vectors, Euclidean distance is Hellinger's."""
    dense = counts.toarray()
    return np.sqrt(dense / np.maximum(dense.sum(axis=1, keepdims=True), 1e-30))


def _aligner(ours: CountsSpec, theirs: CountsSpec) -> Callable[[csr_array], csr_array]:
    """Words that the model never saw are left out."""
    place = {word: column for column, word in enumerate(ours.words)}
    target = np.array([place.get(word, -1) for word in theirs.words], np.int64)
    known = np.flatnonzero(target >= 0)
    if len(known) == 0 and len(target) and len(ours.words) and ours.name == "lda-c":
        raise DistldaError(
            "None of these documents' words is known to the model. "
            "Put the same vocabulary file beside both corpora, or beside neither."
        )
    entries = (np.ones(len(known), np.float32), (known, target[known]))
    mapping = csr_array(entries, (max(1, len(target)), max(1, len(place))))
    return lambda counts: (widen(counts, mapping.shape[0]) @ mapping).sorted_indices()


def keep_used_words(
    engine: Engine, spec: DescriptorSpec, partitions: Sequence[Delayed]
) -> DescriptorSpec:
    """A store's open vocabularies hold the words of all its sources, in order of arrival."""
    block_specs = list(spec.blocks)
    for number, block_spec in enumerate(block_specs):
        if isinstance(block_spec, CountsSpec) and not block_spec.closed:
            used = tree_reduce(_union, [task(_used, p, number=number) for p in partitions])
            words = sorted(block_spec.words[column] for column in engine.compute(used)[0])
            block_specs[number] = replace(block_spec, words=tuple(words or [""]))
    return DescriptorSpec(tuple(block_specs))


def _used(stored: Stored, number: int) -> np.ndarray:
    return np.unique(stored[1][number].indices)


def _union(*parts: np.ndarray) -> np.ndarray:
    return np.unique(np.concatenate(parts))


def fit(
    engine: Engine,
    partitions: Sequence[Delayed],
    items: int,
    ours: DescriptorSpec,
    theirs: DescriptorSpec,
    counts: bool,
    settings: ConversionSettings,
) -> Groups:
    """Each partition gives `Stored`."""
    parts: Groups = {}
    most = codebook.MOST_CODEWORDS if counts else HISTOGRAM_CODEWORDS
    for number, block_spec in enumerate(ours.blocks):
        if (
            not counts
            and isinstance(block_spec, CountsSpec)
            and block_spec.width > MOST_DENSE_COLUMNS
        ):
            raise DistldaError(
                f"This method needs dense features, and {block_spec.width:,} columns are "
                f"past the limit of {MOST_DENSE_COLUMNS:,}. Use --method corr-lda."
            )
        if _has_codebook(block_spec, counts):
            own = [task(_one_block, stored, number=number) for stored in partitions]
            arrays = codebook.fit_codebook(engine, own, items, settings.codewords, most)
            (parts[f"codebook-{number}"],) = engine.persist(arrays)
    if not counts:
        unscaled = make(parts, ours=ours, theirs=theirs, counts=False, settings=settings)
        share = min(1.0, SCALING_ITEMS / items)
        samples = [task(_convert_sample, unscaled, stored, share=share) for stored in partitions]
        parts["scaling"] = task(_fit_gain, *samples, block_specs=ours.blocks)
    return parts


def make(parts: Groups, **options: Any) -> Delayed:
    """A task that gives the `Conversion`."""
    return task(_make, *parts.values(), names=list(parts), **options)


def _make(*arrays: Arrays, names: list[str], **options: Any) -> Conversion:
    return Conversion(parts=dict(zip(names, arrays, strict=True)), **options)


def _one_block(stored: Stored, number: int) -> codebook.Items:
    return stored[0], stored[1][number]


def _convert_sample(conversion: Conversion, stored: Stored, share: float) -> list[np.ndarray]:
    chosen = np.flatnonzero(in_sample(stored[0], share))
    return conversion.each([block[chosen] for block in stored[1]])


def _fit_gain(*samples: list[np.ndarray], block_specs: Sequence[BlockSpec]) -> Arrays:
    """Each block gets the same variance. A table's columns, whose units differ, the same range."""
    gains = []
    for block_spec, pieces in zip(block_specs, zip(*samples, strict=True), strict=True):
        values = without_wild_rows(np.concatenate(pieces))
        spans = np.ptp(values, axis=0) if _is_closed(block_spec) else np.ones(values.shape[1])
        gain = 1 / np.where(spans > 0, spans, 1)
        gains.append(gain / (np.sqrt(values.var(axis=0, dtype=np.float64) @ gain**2) or 1))
    return {"gain": np.concatenate(gains).astype(np.float32)}
