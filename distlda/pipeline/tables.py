"""Bringing a feature table into a store."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array

from distlda.errors import DistldaError
from distlda.pipeline.run import Run
from distlda.pipeline.wanted import Wanted
from distlda.sources.tables.batch import Batch
from distlda.sources.tags import TAG_LISTS
from distlda.sources.walk import find_file
from distlda.storage.blocks import Block
from distlda.storage.catalogue import Catalogue
from distlda.storage.descriptor import SavedDescriptor
from distlda.storage.segments import Receipt, make_keys, write_segment
from distlda.storage.specs import BlockSpec, CountsSpec, DescriptorSpec
from distlda.storage.store import FeatureStore


def sync_table(run: Run, store: FeatureStore, batches: Iterator[Batch], wanted: Wanted) -> None:
    """Rows that the store has from this version of the file are not written again."""
    source, catalogue = run.request.source, Catalogue(store)
    version = find_file(source).version
    vocabularies: list[dict[str, int]] = []
    listed: list[pa.Table] = []
    identity, computed = None, 0
    for batch in batches:
        if identity is None:
            identity = _first_identity(store, DescriptorSpec(tuple(batch.specs)), wanted)
            vocabularies = [_numbered(getattr(member, "words", [])) for member in identity.blocks]
        first = sum(map(len, listed))
        places = [f"{source}\0{row}" for row in range(first, first + len(batch.names))]
        blocks = list(map(_renumber, batch.blocks, batch.specs, vocabularies))
        # The same bytes give other counts once the vocabulary beside them changes.
        words = make_keys(["\0".join(w for m in batch.specs for w in getattr(m, "words", ()))])[0]
        keys = make_keys(f"{place}\0{version}\0{words}" for place in places)
        if not catalogue.has_committed(keys):
            # No receipt is written: its counts mean nothing until their words are committed.
            catalogue.add(Receipt(write_segment(store.url, *blocks), keys.to_pylist(), []))
            computed += len(keys)
        columns = [batch.names, pa.array(batch.tags, TAG_LISTS), make_keys(places), keys]
        listed.append(pa.table(columns, names=["image", "tags", "file", "key"]))
    if identity is None:
        raise DistldaError(f"{source} has no rows. Nothing was changed.")
    listing = pa.concat_tables(listed)
    _check_names(listing["image"], source)

    members = [
        replace(member, words=tuple(words)) if isinstance(member, CountsSpec) else member
        for member, words in zip(identity.blocks, vocabularies, strict=True)
    ]
    store.commit(descriptor=SavedDescriptor.save("", DescriptorSpec(tuple(members))).to_json())
    catalogue.set_source(source, listing)
    catalogue.commit()
    run.summary.update(computed=computed, reused=len(listing) - computed)


def _first_identity(
    store: FeatureStore, identity: DescriptorSpec, wanted: Wanted
) -> DescriptorSpec:
    wanted.check_table(identity)
    if store.descriptor is None:
        return identity
    if not identity.is_comparable(store.descriptor.spec):
        raise store.other_descriptor(identity.label)
    return store.descriptor.spec


def _numbered(words: list[str]) -> dict[str, int]:
    return {word: number for number, word in enumerate(dict.fromkeys(words))}


def _renumber(block: Block, member: BlockSpec, vocabulary: dict[str, int]) -> Block:
    """To the store's own columns, to which new words are added."""
    if not isinstance(member, CountsSpec):
        return block
    numbers = np.array([vocabulary.setdefault(w, len(vocabulary)) for w in member.words], int)
    layout = (block.data, numbers[block.indices], block.indptr)
    counts = csr_array(layout, (block.shape[0], max(1, len(vocabulary))))
    counts.sum_duplicates()
    return counts


def _check_names(names: pa.ChunkedArray, source: str) -> None:
    distinct, counts = names.value_counts().flatten()
    if len(distinct) < len(names):
        twice = distinct[int(counts.to_numpy().argmax())].as_py()
        raise DistldaError(f"{source} has several rows called {twice!r}. Give each its own name.")
