"""Receipts: what one batch of images came to, in one file. It saves that work from a killed run."""

import io
import re
import zipfile
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from distlda.errors import DamageError
from distlda.storage import files
from distlda.storage.blocks import Block, Form
from distlda.storage.segments import block_from_arrays, block_to_arrays

_NAME = re.compile(r".*-(\d+)\.npz")


class Receipt(NamedTuple):
    """Each array has a row for each image of the batch."""

    entries: np.ndarray  # `ENTRY`, absent unless the cache already had the features
    aliases: np.ndarray  # uint64 (images, 2, 2): the keys of its bytes and pixels, or zeros
    fresh: np.ndarray  # whether `blocks` hold its features
    causes: np.ndarray  # why it failed, or ""
    permanent: np.ndarray
    blocks: Sequence[Block]  # a row for each fresh image


def write_receipt(store: str, batch: str, receipt: Receipt) -> str:
    """Returns its name, which sorts as `batch` does."""
    arrays = {name: getattr(receipt, name) for name in Receipt._fields[:-1]}
    for number, block in enumerate(receipt.blocks):
        arrays |= {f"{name}_{number}": values for name, values in block_to_arrays(block).items()}
    stream, name = io.BytesIO(), f"{batch}-{receipt.fresh.sum()}.npz"
    np.savez(stream, **arrays)
    files.write(f"{store}/receipts/{name}", stream.getvalue())
    return name


def read_receipt(store: str, name: str, forms: Sequence[Form]) -> Receipt:
    url, advice = f"{store}/receipts/{name}", "Run the same command again, which replaces it."
    try:
        with np.load(io.BytesIO(files.read_own(url, advice))) as saved:
            arrays = dict(saved)
        blocks = [
            block_from_arrays(form, lambda name, at=at: arrays[f"{name}_{at}"])  # type: ignore[misc]
            for at, form in enumerate(forms if arrays["fresh"].any() else ())
        ]
        return Receipt(*(arrays[name] for name in Receipt._fields[:-1]), blocks)  # type: ignore[call-arg]
    except (zipfile.BadZipFile, ValueError, KeyError, EOFError, NotImplementedError):
        raise DamageError(url, "damaged", advice) from None


def list_receipts(store: str) -> dict[str, int]:
    """Each one's name, in order, and how many images' features it holds."""
    found = filter(None, map(_NAME.fullmatch, sorted(files.entries(f"{store}/receipts"))))
    return {match[0]: int(match[1]) for match in found}
