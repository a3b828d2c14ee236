"""Segments: immutable Zarr groups of features, each written whole by one task."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from scipy.sparse import csr_array

from distlda.storage import files
from distlda.storage.arrays import read_array, write_group
from distlda.storage.blocks import Block, Form, Frames, join_blocks, spans

# By the number of dimensions: vectors, or the pixels of a descriptor that is fitted later.
DIMENSIONS = {2: ("image", "feature"), 4: ("image", "y", "x", "colour")}
_RAGGED = {
    "ends": ("image",),
    "frames": ("frame", "feature"),
    "codewords": ("entry",),
    "counts": ("entry",),
}


def write_segment(store: str, *blocks: Block) -> str:
    arrays, dimensions = {}, {}
    for number, block in enumerate(blocks):
        suffix = block_suffix(number)
        for name, values in block_to_arrays(block).items():
            names = _RAGGED.get(name) or DIMENSIONS[values.ndim]
            arrays[name + suffix] = values
            dimensions[name + suffix] = tuple(n if n == "image" else n + suffix for n in names)
    # A new name each time: Dask may run a task twice, and the two must not mix their chunks.
    segment = files.new_name()
    write_group(f"{store}/segments/{segment}", arrays, dimensions)
    return segment


def count_rows(store: str, segment: str, form: Form) -> int:
    """`form` is that of its first block."""
    array = "features" if form == "dense" else "ends"
    return files.read_json(f"{store}/segments/{segment}/{array}/zarr.json")["shape"][0]


def read_blocks(store: str, places: pa.Table, forms: Sequence[Form]) -> list[Block]:
    return [read_block(store, places, form, number) for number, form in enumerate(forms)]


def read_block(store: str, places: pa.Table, form: Form = "dense", number: int = 0) -> Block:
    """One block of each (`segment`, `row`) of a table that is not empty, in its order."""
    return _gather(store, places, partial(_read_rows, block_suffix(number), form))


def read_lengths(store: str, places: pa.Table, number: int) -> np.ndarray:
    """How many entries or frames each of these rows has."""

    def read(segment: str, rows: np.ndarray) -> np.ndarray:
        return np.diff(read_array(f"{segment}/ends{block_suffix(number)}"), prepend=0)[rows]

    return _gather(store, places, read)


def _gather(store: str, places: pa.Table, read_rows: Callable[[str, np.ndarray], Block]) -> Block:
    rows = places["row"].to_numpy()
    segments = pc.dictionary_encode(places["segment"].combine_chunks())
    codes = segments.indices.to_numpy()
    groups = [np.flatnonzero(codes == code) for code in range(len(segments.dictionary))]

    def read(code: int) -> Block:
        segment = f"{store}/segments/{segments.dictionary[code].as_py()}"
        return read_rows(segment, rows[groups[code]])

    block = join_blocks(files.concurrently(read, range(len(groups))))
    return block if (np.diff(codes) >= 0).all() else block[np.argsort(np.concatenate(groups))]


def block_suffix(number: int) -> str:
    return f"_{number}" if number else ""


def block_to_arrays(block: Block) -> dict[str, np.ndarray]:
    if isinstance(block, np.ndarray):
        return {"features": block}
    if isinstance(block, Frames):
        return {"ends": block.starts[1:], "frames": block.values}
    return {
        "ends": block.indptr[1:].astype(np.int64),
        "codewords": block.indices.astype(np.int32),
        "counts": block.data.astype(np.float32),
    }


def block_from_arrays(form: Form, array: Callable[[str], np.ndarray]) -> Block:
    """The inverse of `block_to_arrays`. `array` gives each by its name."""
    if form == "dense":
        return array("features")
    starts = np.concatenate([[0], array("ends")])
    if form == "frames":
        return Frames(starts, array("frames"))
    words = array("codewords")
    return csr_array((array("counts"), words, starts), (len(starts) - 1, words.max(initial=0) + 1))


def _read_rows(suffix: str, form: Form, segment: str, rows: np.ndarray) -> Block:
    if form == "dense":
        return read_array(f"{segment}/features{suffix}", rows)
    edges = np.concatenate([[0], read_array(f"{segment}/ends{suffix}")])
    starts, places = spans(edges[rows], edges[rows + 1])
    return block_from_arrays(
        form,
        lambda name: (
            starts[1:] if name == "ends" else read_array(f"{segment}/{name}{suffix}", places)
        ),
    )
