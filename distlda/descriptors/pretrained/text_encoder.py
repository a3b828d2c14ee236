"""Running SigLIP's text tower, for the texts whose vectors are not in the cache."""

import logging
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import compress
from typing import Any

import numpy as np
from dask.system import CPU_COUNT

from distlda.descriptors.catalogue import CHECKPOINTS, Checkpoint
from distlda.descriptors.pretrained import cache, hub, siglip
from distlda.descriptors.pretrained.runtime import load_graph
from distlda.descriptors.pretrained.weights import TOKENIZER, Weights, open_weights
from distlda.errors import DistldaError
from distlda.storage import files
from distlda.storage.specs import VectorSpec, block_label

log = logging.getLogger(__name__)

_BATCH = 4
_MANY_TEXTS = 500


def text_vectors(block: VectorSpec, texts: Sequence[str], folder: str | None) -> np.ndarray | None:
    """Unit rows, from the weights that made `block`. None if those have no text tower."""
    assert block.encoding is not None
    digest = block.encoding.weights
    # Both models were trained on lower case, and SigLIP 2's tokenizer leaves that to its caller.
    texts = [" ".join(text.lower().split()) for text in texts]
    keys = {text: [digest, cache.code_digest(), text] for text in texts}
    found = {text: data for text, key in keys.items() if (data := cache.load("texts", key))}
    if missing := [text for text in keys if text not in found]:
        published = next((known for known in CHECKPOINTS.values() if known.digest == digest), None)
        if not (published or folder):
            raise _other_weights(block)
        with open_weights(published or CHECKPOINTS[block.name], folder) as weights:
            if weights.digest != digest:
                raise _other_weights(block)
            with weights.reading() as file:
                if siglip.WORD_TABLE not in file:
                    return None
            pieces = _tokenise(_read_tokenizer(published, folder), missing, weights)
            for text, vector in zip(missing, _encode(weights, pieces), strict=True):
                found[text] = vector.tobytes()
                cache.save("texts", keys[text], found[text])
    joined = np.frombuffer(b"".join(found[text] for text in texts), np.float32)
    return joined.reshape(len(texts), block.width // 2)


def _other_weights(block: VectorSpec) -> DistldaError:
    return DistldaError(
        f"To read the names of tags, give --weights the folder that made the features: "
        f"{block_label(block)}."
    )


def _read_tokenizer(published: Checkpoint | None, folder: str | None) -> bytes:
    if folder and files.is_file(f"{folder}/{TOKENIZER}"):
        return files.read(f"{folder}/{TOKENIZER}")
    if published is None:
        raise DistldaError(f"To read the names of tags, put the model's {TOKENIZER} in {folder}.")
    return files.read(hub.download(published, TOKENIZER))


def _tokenise(definition: bytes, texts: list[str], weights: Weights) -> np.ndarray:
    """Each text's word pieces (texts, length), cut or padded to the length that the tower takes."""
    from tokenizers import Tokenizer

    try:
        tokenizer: Any = Tokenizer.from_str(definition.decode())
        # tokenizers 1.0 needs this step. transformers still holds many users to the earlier ones.
        tokenizer = tokenizer.compile() if hasattr(tokenizer, "compile") else tokenizer
    except Exception as error:  # Before 1.0, it raises nothing narrower.
        raise DistldaError(f"The {TOKENIZER} of {weights.origin} is damaged ({error}).") from None
    length, rows = siglip.text_length(weights.config), []
    for text in texts:
        encoding = tokenizer.encode(text)
        *words, end = compress(encoding.ids, encoding.attention_mask)
        # SigLIP 2's tokenizer adds its own padding. SigLIP's adds none, and the end mark serves.
        padding = [encoding.ids[-1]] * (length - 1 - len(words))
        rows.append([*words[: length - 1], end, *padding])
    return np.array(rows)


def _encode(weights: Weights, pieces: np.ndarray) -> Iterator[np.ndarray]:
    from distlda.descriptors.pretrained.vnni.splitting import with_kernels

    def assemble() -> bytes:
        from distlda.descriptors.pretrained.towers import text_graph

        return text_graph(siglip.read_text(file, weights.config))

    needed, places = np.unique(pieces, return_inverse=True)
    with weights.reading() as file:
        table = file.rows(siglip.WORD_TABLE, needed)
        key = ["text", weights.digest, weights.config, cache.code_digest()]
        graph = cache.remember("graphs", key, assemble)
    tower = with_kernels(graph) or load_graph(graph, "cpu")

    def run(start: int) -> np.ndarray:
        return tower(table[places[start : start + _BATCH]])

    if len(pieces) >= _MANY_TEXTS:
        log.info("Reading %s names of tags. Later runs find them in a cache.", f"{len(pieces):,}")
    with ThreadPoolExecutor(CPU_COUNT) as pool:
        for vectors in pool.map(run, range(0, len(pieces), _BATCH)):
            yield from vectors
