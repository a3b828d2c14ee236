"""Grouping copies. Features give each image's nearest others, and pixels say which are copies."""

import logging
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from dask.delayed import Delayed
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from distlda.descriptors.classic.alignment import COPIES_AGREE, SIDE, agreement
from distlda.engine.engine import Engine
from distlda.engine.neighbours.graph import Neighbours, nearest_neighbours
from distlda.engine.progress import progress
from distlda.engine.tasks import pick, task
from distlda.features.gathering import Features
from distlda.features.vectors import lengths_of, read_vectors, vector_blocks
from distlda.models.thumbnails import located_entries, read_pictures
from distlda.sources.listing import to_entries, to_table
from distlda.sources.parts import ListingPart
from distlda.storage.snapshots import Partition, rows_at_once

log = logging.getLogger(__name__)

NEIGHBOURS = 5
# Squared distances between unit vectors, within which pixels are compared: for an image's nearest
# other, and for the next ones. A much-changed copy can be far, but is nearly always the nearest.
NEAREST_WITHIN, OTHERS_WITHIN = 0.6, 0.25
# A table has no pixels. Its copies lie within this share of the usual squared distance to the last
# of the neighbours.
TABLE_COPY_SHARE = 0.01
# All the vectors sit in one task, so past this size they are projected to fewer columns.
MOST_BYTES, SKETCH_WIDTH = 2**29, 128
PAIRS_AT_ONCE = 128
CORE_SECONDS_PER_IMAGE = 1e-2


class _Images(NamedTuple):
    """Images with equal features share a point."""

    names: pa.ChunkedArray
    point_of: np.ndarray
    firsts: np.ndarray  # each point's first image


def find_duplicates(engine: Engine, features: Features, seconds: float) -> list[dict[str, Any]]:
    """The groups, the largest first. `seconds` is the time allowed for decoding one image."""
    rows, spec = features.rows, features.descriptor.spec
    is_large = rows.count() * rows.layout.row_bytes > MOST_BYTES
    engine.expect(rows.count() * CORE_SECONDS_PER_IMAGE)
    options = {"blocks": vector_blocks(spec), "as_units": not spec.is_table, "sketch": is_large}
    partitions = rows.partitions(rows_at_once(rows.layout.row_bytes))
    (joined,) = engine.persist(
        task(_join, *(task(_read, partition=p, **options) for p in partitions))
    )
    images, points = engine.persist(pick(joined, 0), pick(joined, 1))
    (size,) = engine.compute(task(len, points))
    links = []
    if size > 1:
        are_near = partial(_are_near, is_table=spec.is_table)
        graph = nearest_neighbours(engine, points, size, min(NEIGHBOURS, size - 1), are_near)
        (pairs,) = engine.persist(task(_near_pairs, graph, is_table=spec.is_table))
        links = [pairs] if spec.is_table else _confirm(engine, features, images, pairs, seconds)
    return engine.compute(task(_groups, images, *links))[0]


def _read(
    partition: Partition, blocks: list[int], as_units: bool, sketch: bool
) -> tuple[pa.Table, np.ndarray]:
    table = partition.read_rows()
    vectors = read_vectors(partition.store, table, blocks)
    if as_units:
        vectors = [own / (lengths_of(own)[:, None] * len(blocks) ** 0.5) for own in vectors]
    points = np.hstack(vectors)
    if sketch and points.shape[1] > SKETCH_WIDTH:
        axes = np.random.default_rng(0).standard_normal((points.shape[1], SKETCH_WIDTH), "float32")
        points = points @ (axes / SKETCH_WIDTH**0.5)
    return table.select(["image", "content"]), points


def _join(*pieces: tuple[pa.Table, np.ndarray]) -> tuple[_Images, np.ndarray]:
    table = pa.concat_tables(own for own, _ in pieces)
    content = table["content"].to_numpy()
    _, firsts, point_of = np.unique(content, return_index=True, return_inverse=True)
    points = np.concatenate([own for _, own in pieces])[firsts]
    return _Images(table["image"], point_of, firsts), points


def _are_near(squares: np.ndarray, is_table: bool) -> np.ndarray:
    """Which of these squared distances (images, neighbours) may be those of copies."""
    if is_table:
        return squares <= TABLE_COPY_SHARE * np.median(squares[:, -1])
    return squares <= np.where(np.arange(squares.shape[1]) == 0, NEAREST_WITHIN, OTHERS_WITHIN)


def _near_pairs(graph: Neighbours, is_table: bool) -> np.ndarray:
    """(pairs, 2), each once and in order, so that a batch of them shares pictures."""
    these, ranks = np.nonzero(_are_near(graph.squared_distance, is_table))
    return np.unique(np.sort(np.column_stack([these, graph.rows[these, ranks]])), axis=0)


def _confirm(
    engine: Engine, features: Features, images: Delayed, pairs: Delayed, seconds: float
) -> list[Delayed]:
    """Tasks that give those of the pairs whose pixels agree."""
    (names,) = engine.persist(task(_names_of, images, pairs))
    if features.listing is None:
        entries = [task(_locate, names, source=features.source)]
    else:
        entries = [task(_listed, names, part=part) for part in features.listing.parts]
    (found,) = engine.persist(task(_in_order, names, *entries))
    (count,) = engine.compute(task(len, pairs))
    spans = [slice(start, start + PAIRS_AT_ONCE) for start in range(0, count, PAIRS_AT_ONCE)]
    tasks = (task(_agree, pairs, found, span=span, seconds=seconds) for span in spans)
    links, unread = [], 0
    with progress("Comparing pixels", count, "pairs") as advance:
        for position, (copies, lacking) in engine.stream(tasks):
            links.append(task(np.array, object=copies))
            unread += lacking
            advance(len(range(count)[spans[position]]))
    if unread:
        log.warning("Pairs that may be copies, but whose images cannot be read: %d.", unread)
    return links


def _names_of(images: _Images, pairs: np.ndarray) -> pa.Array:
    """Both of the first pair's, then both of the next one's."""
    return images.names.take(images.firsts[pairs.ravel()]).combine_chunks()


def _locate(names: pa.Array, source: str) -> pa.Table:
    return to_table(located_entries(source, pc.unique(names).to_pylist()))


def _listed(names: pa.Array, part: ListingPart) -> pa.Table:
    table = part.read()
    return table.filter(pc.is_in(table["image"], names))


def _in_order(names: pa.Array, *entries: pa.Table) -> pa.Table:
    table = pa.concat_tables(entries)
    return table.take(pc.index_in(names, table["image"].combine_chunks()))


def _agree(
    pairs: np.ndarray, found: pa.Table, span: slice, seconds: float
) -> tuple[np.ndarray, int]:
    """The pairs in `span` that are copies, and how many could not be compared."""
    own = to_entries(found[2 * span.start : 2 * span.stop])
    entries = {entry.image: entry for entry in own if entry.url}
    pictures = dict(read_pictures([*entries.values()], SIDE, seconds, keep_shape=False))
    names = [(one.image, other.image) for one, other in zip(own[::2], own[1::2], strict=True)]
    read = [at for at, both in enumerate(names) if all(name in pictures for name in both)]
    copies = [at for at in read if agreement(*(pictures[n] for n in names[at])) >= COPIES_AGREE]
    return pairs[span][copies], len(names) - len(read)


def _groups(images: _Images, *links: np.ndarray) -> list[dict[str, Any]]:
    pairs, size = np.concatenate([np.zeros((0, 2), int), *links]), len(images.firsts)
    graph = coo_array((np.ones(len(pairs)), pairs.T), (size, size))
    group_of = connected_components(graph, directed=False)[1][images.point_of]
    members: dict[int, list[int]] = {}
    for image in np.flatnonzero(np.bincount(group_of)[group_of] > 1).tolist():
        members.setdefault(group_of[image], []).append(image)
    groups = [
        {
            "images": sorted(images.names.take(own).to_pylist()),
            "exact": not np.ptp(images.point_of[own]),
        }
        for own in members.values()
    ]
    return sorted(groups, key=lambda group: (-len(group["images"]), group["images"]))
