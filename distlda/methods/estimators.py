"""Methods as scikit-learn estimators, on NumPy, Dask or xarray input."""

from collections.abc import Sequence
from typing import Any, ClassVar, Self

import dask.array as da
import numpy as np
import scipy.sparse
import xarray as xr
from dask.delayed import Delayed
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_array, check_is_fitted

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.engine.identity import identities
from distlda.engine.tasks import task
from distlda.errors import UsageError
from distlda.evaluation.metrics import measure
from distlda.methods.data import Rows, TrainingSet, check_trainable, tag_matrix
from distlda.methods.registry import Tagger, find_method
from distlda.sources.tags import add_counts, choose_vocabulary, split_cells


class TagEstimator(BaseEstimator):
    """`X` is (images, features), or the Dataset from `open_store`, which brings its own tags.

    `y` is a 0/1 matrix (images, tags), or each image's tags as a list or as text like "sky;sea".
    """

    _method: ClassVar[str]

    def fit(self, X: Any, y: Any = None) -> Self:
        method = find_method(self._method)[1]
        given = self.get_params()
        keep_untagged = given.pop("untagged_as_negative")
        settings = method.Settings.parse(given, type(self).__name__)
        features = _features(X)
        tags, self.classes_ = _tags(X, y)
        if tags.shape[0] != len(features):
            raise UsageError(f"X has {len(features)} rows and y has {tags.shape[0]}.")
        used = np.full(len(features), keep_untagged) | (np.diff(tags.indptr) > 0)
        check_trainable(int(used.sum()), tags.nnz)

        def partitions(most_rows: int) -> list[Delayed]:
            blocks = da.from_array(features, (most_rows, -1), name=False) if is_numpy else features
            blocks = blocks.rechunk((most_rows, -1)).to_delayed().ravel()
            spans = (slice(i * most_rows, (i + 1) * most_rows) for i in range(len(blocks)))
            return [
                task(_rows, block, tags=tags[span], used=used[span], seed=settings.seed)
                for block, span in zip(blocks, spans, strict=True)
            ]

        is_numpy = isinstance(features, np.ndarray)
        data = TrainingSet(partitions, int(used.sum()), features.shape[1], tags.shape[1], tags.nnz)
        with Engine() as engine:
            fitted = method.fit(
                engine, data, settings, Checkpoints(engine, None, method.DIMENSIONS)
            )
            self.parts_ = dict(
                zip(fitted.parts, engine.compute(*fitted.parts.values()), strict=True)
            )
        self.n_features_in_ = features.shape[1]
        self.settings_, self.calibration_ = fitted.settings, fitted.calibration
        self.report_ = fitted.report
        return self

    def predict_proba(self, X: Any) -> Any:
        """Each tag's probability (images, tags), as the same kind of array as `X`."""
        check_is_fitted(self)
        features, tags = _features(X), len(self.classes_)
        if features.shape[1] != self.n_features_in_:
            raise UsageError(
                f"X has {features.shape[1]} features, and the model has {self.n_features_in_}."
            )
        model = (self._method, self.settings_, self.calibration_, tags, self.parts_)
        scores: Any
        if isinstance(features, np.ndarray):
            scores = Tagger(*model)(features)
        else:
            whole_rows = features.rechunk({1: -1})
            shape, meta = (whole_rows.chunks[0], (tags,)), np.empty((0, 0), np.float32)
            scores = da.map_blocks(
                _score, whole_rows, task(_tagger, model=model), chunks=shape, meta=meta
            )
        if not isinstance(X, xr.Dataset | xr.DataArray):
            return scores
        images = (X["features"] if isinstance(X, xr.Dataset) else X).dims[0]
        coords = {images: X[images]} if images in X.coords else {}
        return xr.DataArray(scores, coords | {"tag": self.classes_}, (images, "tag"))

    def predict(self, X: Any) -> Any:
        """A 0/1 matrix (images, tags), at the threshold fitted on held-out images."""
        return (self.predict_proba(X) >= self.calibration_.threshold).astype(np.int8)

    def score(self, X: Any, y: Any = None) -> float:
        """Mean average precision."""
        truth, _ = _tags(X, y, self.classes_)
        used = np.full(truth.shape[0], self.get_params()["untagged_as_negative"])
        used |= np.diff(truth.indptr) > 0
        scores = np.asarray(self.predict_proba(X))
        return measure(scores[used], truth[used], self.calibration_.threshold)["map"]


def _features(X: Any) -> Any:
    if isinstance(X, xr.Dataset):
        X = X["features"]
    if isinstance(X, xr.DataArray):
        X = X.data
    if not isinstance(X, da.Array):
        return check_array(X, dtype=np.float32)
    if X.ndim != 2:
        raise UsageError(f"X must be (images, features), not of shape {X.shape}.")
    return X.compute_chunk_sizes() if np.isnan(X.shape).any() else X


def _tags(X: Any, y: Any, classes: np.ndarray | None = None) -> tuple[csr_array, np.ndarray]:
    if y is None:
        if not isinstance(X, xr.Dataset):
            raise UsageError("Give the images' tags as y.")
        y = X["tags"]
    if not scipy.sparse.issparse(y):
        if isinstance(y, Sequence) and any(isinstance(item, str) for item in _flatten(y)):
            return _tags_from_text(list(y), classes)
        y = np.asarray(y)
        if y.ndim == 1:
            return _tags_from_text(y.tolist(), classes)
    matrix = csr_array(check_array(y, accept_sparse="csr", input_name="y"))
    if not np.isin(matrix.data, (0, 1)).all():
        raise UsageError("A matrix of tags must hold only 0 and 1.")
    return (matrix != 0).sorted_indices(), np.arange(matrix.shape[1])


def _flatten(cells: Sequence[Any]) -> Any:
    for cell in cells:
        yield from cell if isinstance(cell, list | tuple | set) else [cell]


def _tags_from_text(cells: list[Any], classes: np.ndarray | None) -> tuple[csr_array, np.ndarray]:
    lists = split_cells(cells)
    vocabulary = (
        choose_vocabulary(add_counts(*lists)) if classes is None else list(map(str, classes))
    )
    return tag_matrix(lists, vocabulary), np.array(vocabulary)


def _rows(block: np.ndarray, tags: csr_array, used: np.ndarray, seed: int) -> Rows:
    features = check_array(block, dtype=np.float32, order="C")
    # Rows have no names here, so their values stand in.
    return Rows(features, tags, identities(map(bytes, features), seed)).take(used)


def _tagger(model: tuple[Any, ...]) -> Tagger:
    return Tagger(*model)


def _score(block: np.ndarray, tagger: Tagger) -> np.ndarray:
    return tagger(check_array(block, dtype=np.float32, ensure_min_samples=0))


class CsGMLDA(TagEstimator):
    """csGM-LDA. A setting left as None is chosen on held-out rows, and stands in `settings_`."""

    _method = "csgm-lda"

    def __init__(
        self,
        topics: int | None = None,
        *,
        iterations: int | None = None,
        keep: str = "best",
        shortlist: int = 8,
        alpha_cap: float = 0.01,
        whiten: bool = True,
        components: int = 768,
        whitening_ridge: float | None = None,
        mean_prior: float | None = None,
        offset_prior: float | None = None,
        variance_prior: float | None = None,
        variance_floor: float = 1.0,
        tag_smoothing: float | None = None,
        scoring: str = "odds",
        samples: int = 64,
        temperature: float | None = None,
        topic_temperature: float | None = None,
        seed: int = 0,
        untagged_as_negative: bool = False,
    ) -> None:
        # scikit-learn wants each argument kept, unchanged, under its own name.
        self.__dict__.update({name: value for name, value in locals().items() if name != "self"})
