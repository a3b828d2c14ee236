"""Downloading from huggingface.co, at a checkpoint's pinned revision."""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from distlda.descriptors.catalogue import Checkpoint
from distlda.errors import DistldaError

log = logging.getLogger(__name__)


def client() -> Any:
    """The hub's library, which reports on its surroundings unless told not to before it loads."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    import huggingface_hub.constants

    return huggingface_hub


def find_downloaded(checkpoint: Checkpoint, name: str) -> str | None:
    """The path of a whole file in the hub's own cache. It asks nothing of the network."""
    path = client().try_to_load_from_cache(
        checkpoint.repository, name, revision=checkpoint.revision
    )
    return path if isinstance(path, str) else None


def download(checkpoint: Checkpoint, name: str) -> str:
    """The path of a whole file."""
    if path := find_downloaded(checkpoint, name):
        return path
    log.info("Downloading %s of %s.", name, checkpoint.repository)
    with _explained(checkpoint):
        return client().hf_hub_download(checkpoint.repository, name, revision=checkpoint.revision)


def download_range(checkpoint: Checkpoint, name: str, start: int, stop: int) -> bytes:
    url = client().hf_hub_url(checkpoint.repository, name, revision=checkpoint.revision)
    from huggingface_hub import constants, utils

    headers = utils.build_hf_headers() | {"Range": f"bytes={start}-{stop - 1}"}
    with _explained(checkpoint):
        reply = utils.http_backoff(
            "GET", url, headers=headers, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT, max_retries=3
        )
        utils.hf_raise_for_status(reply)
        if len(reply.content) != stop - start:
            raise ValueError("the server did not send the part that was asked for")
        return reply.content


def how_to_copy(checkpoint: Checkpoint) -> str:
    tokenizer = ", tokenizer.json" if checkpoint.has_text_tower else ""
    return (
        f"config.json{tokenizer} and model.safetensors from "
        f"https://huggingface.co/{checkpoint.repository}"
    )


@contextmanager
def _explained(checkpoint: Checkpoint) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # The hub's errors and its HTTP library's share no narrower base.
        cause = str(error) if type(error) is ValueError else type(error).__name__
        raise DistldaError(
            f"Cannot download {checkpoint.repository} ({cause}). Connect to the network, or copy "
            f"{how_to_copy(checkpoint)} into a folder and pass it as --weights."
        ) from error
