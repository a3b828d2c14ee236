"""A pretrained model's files: the published ones, or those in a user's folder."""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from distlda.descriptors.catalogue import Checkpoint
from distlda.descriptors.pretrained import cache, hub
from distlda.descriptors.pretrained.tensor_file import ReadSpans, Span, TensorFile
from distlda.errors import DistldaError
from distlda.storage import files

log = logging.getLogger(__name__)

CONFIG, TENSORS, TOKENIZER = "config.json", "model.safetensors", "tokenizer.json"
_DOWNLOADS_AT_ONCE = 8


@dataclass(frozen=True)
class Weights:
    origin: str  # for messages
    config: dict[str, Any]
    digest: str  # of the whole tensor file
    read: ReadSpans

    @contextmanager
    def reading(self) -> Iterator[TensorFile]:
        try:
            yield TensorFile(self.read)
        except (KeyError, ValueError) as error:
            raise DistldaError(
                f"The weights in {self.origin} are incomplete ({error}). Download them again."
            ) from None


@contextmanager
def open_weights(checkpoint: Checkpoint, folder: str | None) -> Iterator[Weights]:
    """With no folder, tensors are downloaded only when they are read."""
    if folder is None:
        config = json.loads(files.read(hub.download(checkpoint, CONFIG)))
        path = hub.find_downloaded(checkpoint, TENSORS)
        read = partial(_read_file, path) if path else partial(_read_hub, checkpoint)
        yield Weights(checkpoint.repository, config, checkpoint.digest, read)
        return
    with ExitStack() as exits:
        try:
            config = read_config(folder)
            path = exits.enter_context(files.on_disk(f"{folder}/{TENSORS}"))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise DistldaError(
                f"{folder} does not hold the encoder. Put {hub.how_to_copy(checkpoint)} there."
            ) from None
        yield Weights(folder, config, _digest(path), partial(_read_file, path))


def read_config(folder: str) -> dict[str, Any]:
    config = json.loads(files.read(f"{folder}/{CONFIG}"))
    if not isinstance(config, dict):
        raise ValueError(f"{CONFIG} is not a model's configuration")
    return config


def _digest(path: str) -> str:
    def compute() -> bytes:
        with open(path, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").digest()

    state = os.stat(path)
    version = [path, state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns]
    return cache.remember("digests", version, compute).hex()


def _read_file(path: str, spans: Sequence[Span]) -> list[np.ndarray]:
    whole = np.memmap(path, np.uint8, "r")
    if any(stop > len(whole) for _, stop in spans):
        raise ValueError(f"{TENSORS} is cut short")
    return [whole[start:stop] for start, stop in spans]


def _read_hub(checkpoint: Checkpoint, spans: Sequence[Span]) -> list[bytes]:
    """Each piece is cached as it arrives, so a broken download goes on from where it stopped."""

    def download(span: Span) -> bytes:
        data = hub.download_range(checkpoint, TENSORS, *span)
        cache.save("weights", [checkpoint.digest, span], data)
        return data

    pieces = {span: cache.load("weights", [checkpoint.digest, span]) for span in spans}
    missing = [span for span, data in pieces.items() if data is None]
    if megabytes := sum(stop - start for start, stop in missing) // 10**6:
        log.info("Downloading %d MB of %s.", megabytes, checkpoint.repository)
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        fetched = dict(zip(missing, pool.map(download, missing), strict=True))
    return [pieces[span] or fetched[span] for span in spans]
