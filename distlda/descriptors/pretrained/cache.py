"""This machine's cache of downloads, graphs and text vectors. Anything in it can be made again."""

import functools
import hashlib
import json
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import xxhash

from distlda.descriptors.pretrained import hub
from distlda.storage import files

_CHECKSUM_BYTES = 8


def remember(kind: str, key: Any, make: Callable[[], bytes]) -> bytes:
    """What `make` returns, from the cache if it is there. `key` is anything that JSON holds."""
    data = load(kind, key)
    if data is None:
        save(kind, key, data := make())
    return data


def load(kind: str, key: Any) -> bytes | None:
    """None if the entry is missing or damaged."""
    with suppress(OSError), open(_path(kind, key), "rb", buffering=0) as stream:
        checksum, data = stream.read(_CHECKSUM_BYTES), stream.read()
        if xxhash.xxh3_64_digest(data) == checksum:
            return data
    return None


def save(kind: str, key: Any, data: bytes) -> None:
    """A read-only home or a full disk makes the next run slower, and does not stop this one."""
    path = _path(kind, key)
    staged = path.with_name(files.new_name())
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with open(staged, "wb") as stream:
                stream.writelines([xxhash.xxh3_64_digest(data), data])
            staged.replace(path)
        finally:
            staged.unlink(missing_ok=True)


@functools.cache
def code_digest() -> str:
    """Of the code that builds graphs. In a key, it keeps another version's entries from use."""
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()


def _path(kind: str, key: Any) -> Path:
    name = hashlib.sha256(json.dumps(key, sort_keys=True).encode()).hexdigest()
    return Path(hub.client().constants.HF_ASSETS_CACHE, "distlda", kind, name)
