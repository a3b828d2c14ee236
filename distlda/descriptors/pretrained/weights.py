"""Finding a pretrained model's two files, on the hub or in a folder."""

import hashlib
import json
import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any

from distlda.errors import DistldaError
from distlda.storage import files

log = logging.getLogger(__name__)

FILES = ("config.json", "model.safetensors")


@dataclass(frozen=True)
class Weights:
    origin: str
    config: dict[str, Any]
    path: str  # of the tensors, on this machine

    def digest(self) -> str:
        with open(self.path, "rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()


@contextmanager
def open_weights(repository: str, folder: str | None) -> Iterator[Weights]:
    config, tensors = (f"{folder}/{n}" if folder else _download(repository, n) for n in FILES)
    with ExitStack() as exits:
        try:
            read = json.loads(files.read(config)), exits.enter_context(files.on_disk(tensors))
        except (FileNotFoundError, NotADirectoryError, ValueError):
            raise DistldaError(
                f"{folder} does not hold the encoder. Put {' and '.join(FILES)} from "
                f"https://huggingface.co/{repository} there."
            ) from None
        yield Weights(folder or repository, *read)


def _download(repository: str, name: str) -> str:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    # The cache first: with no network, asking the hub would stall each run.
    cached = try_to_load_from_cache(repository, name)
    if isinstance(cached, str):
        return cached
    log.info("Downloading %s of %s.", name, repository)
    try:
        return hf_hub_download(repository, name)
    except Exception as error:
        raise DistldaError(
            f"Cannot download {repository} ({type(error).__name__}). Connect to the network, or "
            f"copy {' and '.join(FILES)} from https://huggingface.co/{repository} into a folder "
            "and pass it as --weights."
        ) from error
