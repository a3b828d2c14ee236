"""The arrays and tags that users hand an estimator."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import dask.array as da
import numpy as np
import scipy.sparse
import xarray as xr
from scipy.sparse import csr_array
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array

from distlda.engine.identity import identities_of_rows
from distlda.errors import UsageError
from distlda.methods.data import tag_matrix
from distlda.sources.tags import add_counts, choose_vocabulary, split_cells
from distlda.storage.blocks import as_dense


def is_several(X: Any) -> bool:
    return isinstance(X, list | tuple) and len(X) > 0 and getattr(X[0], "ndim", 0) == 2


def features_of(X: Any, counts: bool, bag_weights: Sequence[float] | None = None) -> Any:
    """A checked matrix, or a Dask array whose blocks are still to be checked."""
    if counts and (is_several(X) or bag_weights is not None):
        bags = X if is_several(X) else [X]
        weights = [1.0] * len(bags) if bag_weights is None else bag_weights
        if len(weights) != len(bags) or len({bag.shape[0] for bag in bags}) > 1:
            raise UsageError("Give one weight for each bag, and the same rows in each.")
        weighted = [checked(bag, True) * weight for bag, weight in zip(bags, weights, strict=True)]
        X = scipy.sparse.hstack(weighted, format="csr")
    if isinstance(X, xr.Dataset):
        X = X["features"] if "features" in X else _counts_of(X)
    if isinstance(X, xr.DataArray):
        X = X.data
    if not isinstance(X, da.Array):
        return checked(X, counts)
    if X.ndim != 2:
        raise UsageError(f"X must be (images, features), not of shape {X.shape}.")
    return X.compute_chunk_sizes() if np.isnan(X.shape).any() else X


def _counts_of(dataset: xr.Dataset) -> csr_array:
    if "counts" not in dataset or "length_1" in dataset or "features_1" in dataset:
        raise UsageError("This store holds frames or several blocks. Use distlda.train on it.")
    starts = np.concatenate([[0], dataset["length"].values.cumsum()])
    if starts[-1] != dataset.sizes["entry"]:
        raise UsageError("A Dataset of counts must be whole. Select rows of a matrix instead.")
    entries = (dataset["counts"].values, dataset["codewords"].values, starts)
    return csr_array(entries, (len(starts) - 1, dataset.sizes["word"]))


def checked(X: Any, counts: bool) -> Any:
    options = {"accept_sparse": "csr", "ensure_all_finite": False, "ensure_min_samples": 0}
    X = check_array(X, dtype=np.float32, order="C", **options)
    if counts:
        X = csr_array(X, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        rows = (
            np.searchsorted(X.indptr, np.flatnonzero(~(X.data > 0) | np.isinf(X.data)), "right") - 1
        )
        problem = "a NaN, an infinity or a negative count. Negative values in data need a Codebook"
    else:
        X = as_dense(X)
        rows, problem = np.flatnonzero(~np.isfinite(X).all(axis=1)), "a NaN or an infinity"
    if len(rows):
        raise UsageError(f"Row {rows[0]} of X has {problem}.")
    return X


def identities_of(features: Any, tags: csr_array, seed: int) -> np.ndarray:
    """Rows have no names here, so their values stand in."""
    own = identities_of_rows(features, seed)
    # Short bags are often equal, so their tags count too.
    return own if isinstance(features, np.ndarray) else own + 3 * identities_of_rows(tags, seed)


def tags_of(X: Any, y: Any, classes: np.ndarray | None = None) -> tuple[csr_array, np.ndarray]:
    if y is None:
        if not isinstance(X, xr.Dataset):
            raise UsageError(
                "This requires y to be passed, but the target y is None. Give the images' tags."
            )
        y = X["tags"]
    if not scipy.sparse.issparse(y):
        if isinstance(y, Sequence) and any(isinstance(item, str) for item in _flatten(y)):
            return _tags_from_text(list(y), classes)
        y = np.asarray(y)
        if y.dtype == object and y.ndim == 1 and all(isinstance(cell, Real) for cell in y):
            y = np.array(y.tolist())
        if y.ndim == 1 and y.dtype.kind in "buif":
            return _tags_from_numbers(y, classes)
        if y.ndim == 1:
            return _tags_from_text(y.tolist(), classes)
    matrix = csr_array(check_array(y, accept_sparse="csr", input_name="y"))
    if not np.isin(matrix.data, (0, 1)).all():
        raise UsageError("A matrix of tags must hold only 0 and 1.")
    return (matrix != 0).sorted_indices(), np.arange(matrix.shape[1])


def is_one_label_each(y: Any, tags: csr_array) -> bool:
    """Whether `y` is what scikit-learn calls multiclass or binary. `tags` were read from it."""
    if y is None or scipy.sparse.issparse(y) or (np.diff(tags.indptr) != 1).any():
        return False
    return all(map(np.isscalar, np.asarray(y, object)))


def _tags_from_numbers(y: np.ndarray, classes: np.ndarray | None) -> tuple[csr_array, np.ndarray]:
    check_classification_targets(y)
    classes = np.unique(y) if classes is None else classes
    places = np.searchsorted(classes, y).clip(max=len(classes) - 1)
    rows = np.flatnonzero(classes[places] == y)
    entries = (np.ones(len(rows), bool), (rows, places[rows]))
    return csr_array(entries, (len(y), len(classes))), classes


def _flatten(cells: Sequence[Any]) -> Any:
    for cell in cells:
        yield from cell if isinstance(cell, list | tuple | set) else [cell]


def _tags_from_text(cells: list[Any], classes: np.ndarray | None) -> tuple[csr_array, np.ndarray]:
    lists = split_cells(cells)
    vocabulary = (
        choose_vocabulary(add_counts(*lists)) if classes is None else list(map(str, classes))
    )
    return tag_matrix(lists, vocabulary), np.array(vocabulary)
