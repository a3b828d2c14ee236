"""Samples and folds come from a hash of each image's name, so the rows' order never matters."""

import hashlib
from collections.abc import Iterable

import numpy as np


def identities(names: Iterable[bytes], seed: int) -> np.ndarray:
    salt = seed.to_bytes(8, "little")
    digests = (hashlib.blake2b(name, digest_size=8, salt=salt).digest() for name in names)
    return np.frombuffer(b"".join(digests), "<u8")


def in_sample(identity: np.ndarray, share: float) -> np.ndarray:
    return identity / 2.0**64 <= share
