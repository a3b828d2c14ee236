"""A saved model inside a user's program: `distlda.load`."""

import functools
import json
import os
import threading
from collections.abc import Iterator
from typing import Any

import numpy as np

from distlda.descriptors.encoder import load_encoders
from distlda.descriptors.interface import Encoder
from distlda.errors import UsageError
from distlda.features.in_memory import each_image, encode_images
from distlda.models.loading import LoadedModel
from distlda.models.rule import Rule
from distlda.sources.listing import batches
from distlda.storage import files
from distlda.storage.blocks import Block, as_dense, join_blocks
from distlda.storage.model import ModelFolder
from distlda.storage.specs import DescriptorSpec, VectorSpec

IMAGES_AT_ONCE = 64
_loading = threading.Lock()


def load(model: str | os.PathLike, provider: str = "cpu") -> "ImageTagger":
    """Load a model, to tag images in this process. It starts no cluster and writes nothing.

    Parameters
    ----------
    model : str or path
        The model's folder, on disk or in a bucket.
    provider : str, default "cpu"
        Where the encoder runs, such as cuda.

    Returns
    -------
    ImageTagger
        It keeps to the model that is live now, whatever is trained later.

    Examples
    --------
    >>> distlda.load("model").predict(["photos/beach.jpg"])
    """
    folder = ModelFolder(files.to_url(model)).open()
    tagger = ImageTagger(folder.url, folder.model, provider)
    tagger._parts()  # A damaged model fails now, and not on the first request.
    return tagger


class ImageTagger:
    """Tags images. Threads may share one, and its pickle holds only where the model is.

    An image is a path or a URL, a file's bytes, a PIL image, or an array (height, width, 3). Each
    method takes one or many. A model of a feature table takes an array (rows, features) instead.

    Attributes
    ----------
    tags : list of str
        The tag of each column of scores.
    """

    def __init__(self, url: str, record: dict[str, Any], provider: str) -> None:
        self.tags: list[str] = list(record["tags"])
        record = {key: value for key, value in record.items() if key != "training"}
        self._folder, self._provider = ModelFolder(url).holding(record), provider
        self._loaded: tuple[LoadedModel, list[Encoder]] | None = None
        self._rules: dict[Any, Rule] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_loaded": None, "_rules": {}}

    def __dask_tokenize__(self) -> tuple[str, ...]:
        return self._folder.url, self._folder.model["id"], self._provider

    def predict_proba(self, images: Any) -> np.ndarray:
        """Give each tag's probability, as `annotate` does.

        Parameters
        ----------
        images : an image, or an iterable of images

        Returns
        -------
        ndarray of shape (images, tags)

        Raises
        ------
        DistldaError
            If an image cannot be read. The message says which.
        """
        scores = list(map(self._parts()[0].tagger, self._features(images)))
        return join_blocks(scores or [np.zeros((0, len(self.tags)), np.float32)])

    def predict(
        self,
        images: Any,
        top_k: int | None = None,
        threshold: float | None = None,
        precision: float | None = None,
    ) -> list[list[str]]:
        """Give each image the tags that `annotate` would.

        Parameters
        ----------
        images : an image, or an iterable of images
        top_k, threshold, precision : optional
            As for `distlda.annotate`.

        Returns
        -------
        list of lists of str
            For each image, its tags, the likeliest first.
        """
        asked = (top_k, threshold, precision)
        if asked not in self._rules:
            self._rules[asked] = Rule.of(self._folder, *asked)
        scores = self.predict_proba(images)
        rows, _, columns = self._rules[asked].choose(scores)
        given: list[list[str]] = [[] for _ in scores]
        for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
            given[row].append(self.tags[column])
        return given

    def embed(self, images: Any) -> np.ndarray:
        """Give each image's features, as the model's method takes them.

        Parameters
        ----------
        images : an image, or an iterable of images

        Returns
        -------
        ndarray of shape (images, features)
            With the default method and descriptor, these are the vectors that a store holds.
        """
        blocks = list(map(as_dense, self._features(images)))
        width = getattr(self._folder.descriptor.spec.blocks[0], "width", 0)
        return join_blocks(blocks or [np.zeros((0, width), np.float32)])

    def _features(self, images: Any) -> Iterator[Block]:
        (model, encoders), spec = self._parts(), self._folder.descriptor.spec
        if spec.is_table:
            yield model.transform([_table_rows(images, spec)])[0]
            return
        for some in batches(enumerate(each_image(images)), IMAGES_AT_ONCE):
            yield model.transform(encode_images(spec, encoders, some))[0]

    def _parts(self) -> tuple[LoadedModel, list[Encoder]]:
        if self._loaded is None:
            with _loading:
                record = json.dumps(self._folder.model)
                self._loaded = _load_parts(self._folder.url, record, self._provider)
        return self._loaded


# Dask unpickles a tagger for each task, and they must not each load the model.
@functools.lru_cache(maxsize=2)
def _load_parts(url: str, record: str, provider: str) -> tuple[LoadedModel, list[Encoder]]:
    folder = ModelFolder(url).holding(json.loads(record))
    spec = folder.descriptor.spec
    encoders = [] if spec.is_table else load_encoders(folder.descriptor, provider)
    return LoadedModel(folder.model, folder.group_urls, spec), encoders


def _table_rows(rows: Any, spec: DescriptorSpec) -> np.ndarray:
    block, values = spec.blocks[0], np.atleast_2d(rows)
    if len(spec.blocks) > 1 or not isinstance(block, VectorSpec):
        raise UsageError(f"This model was trained on {spec.label}. Use distlda.annotate with it.")
    is_numbers = values.dtype.kind in "buif" and np.isfinite(values).all()
    if not is_numbers or values.shape[1:] != block.shape:
        raise UsageError(
            f"This model was trained on a feature table. Give it rows of {block.width:,} finite "
            "numbers, and not images."
        )
    return values.astype(np.float32)
