"""The codebook as a scikit-learn transformer."""

from dataclasses import replace
from typing import Any, Self

import numpy as np
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, TransformerTags
from sklearn.utils.validation import check_array, check_is_fitted

from distlda.descriptors import codebook
from distlda.descriptors.settings import ConversionSettings
from distlda.engine.engine import Engine
from distlda.engine.identity import identities
from distlda.engine.tasks import constant
from distlda.errors import UsageError
from distlda.storage.blocks import Block, Frames


class Codebook(TransformerMixin, BaseEstimator):
    """Turn each item's frames, or its one vector, into sparse counts of codewords.

    Parameters
    ----------
    codewords : int, optional
        The number of codewords. If None, it follows from the amount of data.
    nearest_codewords : int, optional
        How many codewords share a frame's count. If None, it follows from `codewords`.
    seed : int, default=0
        Decides which items and frames k-means sees.

    Attributes
    ----------
    centres_ : ndarray of shape (codewords, width)
        The codewords.

    Examples
    --------
    >>> import numpy as np, distlda
    >>> frames = list(np.random.default_rng(0).normal(size=(20, 50, 13)))
    >>> distlda.Codebook(codewords=16).fit_transform(frames).shape
    (20, 16)
    """

    def __init__(
        self, codewords: int | None = None, nearest_codewords: int | None = None, seed: int = 0
    ) -> None:
        self.codewords = codewords
        self.nearest_codewords = nearest_codewords
        self.seed = seed

    def __sklearn_tags__(self) -> Tags:
        return replace(super().__sklearn_tags__(), transformer_tags=TransformerTags(["float32"]))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Find the codewords by k-means.

        Parameters
        ----------
        X : list of arrays of shape (frames, width), or array of shape (items, width)
        y : ignored

        Returns
        -------
        self
        """
        given = {"codewords": self.codewords, "nearest_codewords": self.nearest_codewords}
        settings, items = ConversionSettings.parse(given, "Codebook"), _items(X)
        identity = identities((item.tobytes() for item in items), self.seed)
        with Engine() as engine:
            partitions, most = [constant((identity, _block(items)))], codebook.MOST_CODEWORDS
            fitted = codebook.fit_codebook(engine, partitions, len(items), settings.codewords, most)
            (self.arrays_,) = engine.compute(fitted)
        self.centres_ = self.arrays_["centres"] + self.arrays_["origin"]
        self.n_features_in_ = self.centres_.shape[1]
        return self

    def transform(self, X: Any) -> csr_array:
        """Count each item's codewords.

        Parameters
        ----------
        X : list of arrays of shape (frames, width), or array of shape (items, width)

        Returns
        -------
        scipy.sparse.csr_array of shape (items, codewords)
        """
        check_is_fitted(self)
        block = _block(_items(X, self.centres_.shape[1]))
        return codebook.count_codewords(block, self.arrays_, self.nearest_codewords)


def _items(X: Any, width: int | None = None) -> list[np.ndarray]:
    is_ragged = isinstance(X, list) or (
        getattr(X, "dtype", None) == np.dtype(object) and X.ndim == 1
    )
    X = X if is_ragged else check_array(X, allow_nd=True, ensure_all_finite=False)
    items = [np.asarray(item, np.float32) for item in X]
    first = next((item for item in items if item.size), np.zeros((0, width or 0)))
    width = width or first.shape[-1]
    for row, item in enumerate(items):
        if item.size == 0 and first.ndim == 2:
            items[row] = item.reshape(0, width)
        elif item.ndim != first.ndim or item.ndim not in (1, 2) or item.shape[-1] != width:
            raise UsageError(f"Row {row} of X has the shape {item.shape}, and not {width} columns.")
        elif not np.isfinite(item).all():
            raise UsageError(f"Row {row} of X has a NaN or an infinity.")
    return items


def _block(items: list[np.ndarray]) -> Block:
    return Frames.of(items) if items[0].ndim == 2 else np.stack(items)
