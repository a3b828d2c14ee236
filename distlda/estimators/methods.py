"""Methods as scikit-learn estimators, on NumPy, SciPy, Dask or xarray input."""

import inspect
import warnings
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, ClassVar, Self

import dask.array as da
import numpy as np
import xarray as xr
from dask.delayed import Delayed
from scipy.sparse import csr_array
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import ClassifierTags, Tags, TransformerTags
from sklearn.utils.validation import check_is_fitted, column_or_1d

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.engine.tasks import constant, task
from distlda.errors import UsageError
from distlda.estimators import inputs
from distlda.estimators.docstrings import describe
from distlda.evaluation.metrics import best_tags, measure
from distlda.methods.corr_lda.lda import LdaSteps
from distlda.methods.data import Rows
from distlda.methods.registry import METHODS, find_method
from distlda.methods.tagger import Tagger
from distlda.storage.blocks import widen
from distlda.training.calibration import dimensions_of
from distlda.training.data import TrainingSet, selecting, sparse_row_bytes
from distlda.training.fitting import train_method

_METHOD_OF = {declared.estimator: name for name, declared in METHODS.items()}


class _Estimator(BaseEstimator):
    """Its parameters are its method's settings. One left as None is chosen on held-out rows."""

    _method: ClassVar[str]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        method = _METHOD_OF.get(cls.__name__)
        if method is None or cls.__module__ != __name__:
            return
        found = find_method(method)
        defaults = {name: field.default for name, field in found.Settings.model_fields.items()}
        defaults |= {"bag_weights": None} if found.INPUT == "counts" else {}
        defaults |= {"untagged_as_negative": False, "exclusive": None} if found.USES_TAGS else {}
        kind = inspect.Parameter
        parameters = [kind("self", kind.POSITIONAL_OR_KEYWORD)] + [
            kind(
                name,
                kind.POSITIONAL_OR_KEYWORD if name == "topics" else kind.KEYWORD_ONLY,
                default=value,
            )
            for name, value in sorted(defaults.items(), key=lambda item: item[0] != "topics")
        ]
        signature = inspect.Signature(parameters)

        def initialise(self: Any, *values: Any, **named: Any) -> None:
            given = signature.bind(self, *values, **named).arguments
            vars(self).update({name: given.get(name, value) for name, value in defaults.items()})

        # scikit-learn reads an estimator's parameters from this signature.
        initialise.__signature__ = signature  # type: ignore[attr-defined]
        cls._method, cls.__init__ = method, initialise  # type: ignore[method-assign]
        cls.__doc__ = describe(cls, found, signature)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.positive_only = find_method(self._method).INPUT == "counts"
        return tags

    def _features(self, X: Any) -> Any:
        counts = find_method(self._method).INPUT == "counts"
        return inputs.features_of(X, counts, getattr(self, "bag_weights", None))

    def _train(
        self, features: Any, tags: csr_array, used: np.ndarray, exclusive: bool = False
    ) -> Self:
        method, given = find_method(self._method), self.get_params()
        own = {name: given[name] for name in method.Settings.model_fields}
        settings = method.Settings.parse(own, type(self).__name__)
        counts, width = method.INPUT == "counts", features.shape[1]
        if len(used) < 1 + method.USES_TAGS:
            raise UsageError(f"X has {len(used)} sample(s), and training needs at least two.")

        def partitions(most_rows: int) -> list[Delayed]:
            spans = [slice(i, i + most_rows) for i in range(0, len(used), most_rows)]
            if isinstance(features, da.Array):
                blocks = features.rechunk((most_rows, -1)).to_delayed().ravel()
            else:
                blocks = [constant(features[span]) for span in spans]
            options = {"counts": counts, "seed": settings.seed}
            return [
                task(_rows, block, tags=tags[span], used=used[span], **options)
                for block, span in zip(blocks, spans, strict=True)
            ]

        row_bytes = sparse_row_bytes(width) if counts else 4 * width
        sizes = (int(used.sum()), width, tags.sum(axis=0), row_bytes)
        data = TrainingSet(selecting(partitions), *sizes, exclusive=exclusive)
        with Engine() as engine:
            saved = Checkpoints(engine, None, dimensions_of(method))
            trained = train_method(engine, method, data, settings, saved)
            arrays = engine.compute(*trained.groups.values())
        self.arrays_ = dict(zip(trained.groups, arrays, strict=True))
        self.n_features_in_, self.report_ = width, trained.report
        self.settings_, self.calibration_ = trained.settings, trained.calibration
        return self

    def _fitted_features(self, X: Any) -> Any:
        check_is_fitted(self)
        features, width = self._features(X), self.n_features_in_
        if features.shape[1] == width:
            return features
        if isinstance(features, csr_array) and not inputs.is_several(X):
            return widen(features[:, :width], width)  # Further columns are unseen codewords.
        raise UsageError(
            f"X has {features.shape[1]} features, but {type(self).__name__} is expecting {width} "
            "features as input."
        )

    def _apply(self, X: Any, names: np.ndarray, dimension: str) -> Any:
        features = self._fitted_features(X)
        model = (self._method, self.settings_, self.calibration_, len(names), self.arrays_)
        scores: Any
        if isinstance(features, da.Array):
            whole_rows = features.rechunk({1: -1})
            shape, meta = (whole_rows.chunks[0], (len(names),)), np.empty((0, 0), np.float32)
            tagger, counts = task(_tagger, model=model), find_method(self._method).INPUT == "counts"
            scores = da.map_blocks(_score, whole_rows, tagger, counts, chunks=shape, meta=meta)
        else:
            scores = Tagger(*model)(features)
        if not isinstance(X, xr.Dataset | xr.DataArray):
            return scores
        images = (
            X.dims[0]
            if isinstance(X, xr.DataArray)
            else X["features" if "features" in X else "length"].dims[0]
        )
        coords = {images: X[images]} if images in X.coords else {}
        return xr.DataArray(scores, coords | {dimension: names}, (images, dimension))


class TagEstimator(_Estimator):
    """What every estimator that learns tags offers."""

    def __sklearn_tags__(self) -> Tags:
        """scikit-learn refuses lists of tags for a classifier, so this is one only for classes."""
        tags = super().__sklearn_tags__()
        tags.target_tags.required, tags.classifier_tags = True, ClassifierTags()
        is_fitted = hasattr(self, "calibration_")
        if self.calibration_.is_exclusive if is_fitted else self.get_params()["exclusive"]:
            tags.estimator_type = "classifier"
        return tags

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the tags.

        Parameters
        ----------
        X : array of shape (images, features), or xarray.Dataset
            A NumPy, SciPy, Dask or xarray array, or the Dataset from `distlda.open_store`.
        y : array of shape (images, tags), or sequence, optional
            A matrix of 0 and 1, or each image's tags as a list or as text such as "sky;sea".
            One number or one word for each image is its class. A Dataset brings its own tags.

        Returns
        -------
        self

        Raises
        ------
        DistldaError
            If fewer than two rows have tags, or all that do have the same tags.
        """
        features = self._features(X)
        exclusive = self.get_params()["exclusive"]
        if exclusive and y is not None and np.asarray(y, object).shape[1:] == (1,):
            y = column_or_1d(y, warn=True)
        tags, self.classes_ = inputs.tags_of(X, y)
        if tags.shape[0] != features.shape[0]:
            raise UsageError(f"X has {features.shape[0]} rows and y has {tags.shape[0]}.")
        if exclusive is None:
            exclusive = inputs.is_one_label_each(y, tags)
        if exclusive and tags.shape[1] == 1:
            raise UsageError("y has only one class, and training needs at least two.")
        self._train(features, tags, self._used(tags), exclusive)
        one_sided = np.intersect1d(self.report_["unlearnt"], tags.indices).astype(int)
        if len(one_sided):
            warnings.warn(
                f"The tags {self.classes_[one_sided].tolist()} are on all the tagged rows, or "
                "nearly all, so they cannot be learnt. They get the probability 0.",
                stacklevel=2,
            )
        return self

    def predict_proba(self, X: Any) -> Any:
        """Give each tag's probability.

        Parameters
        ----------
        X : array of shape (images, features), or xarray.Dataset

        Returns
        -------
        array of shape (images, tags)
            Of the same kind as `X`, so lazy for Dask. The columns follow `classes_`.
        """
        check_is_fitted(self)
        return self._apply(X, self.classes_, "tag")

    def predict(self, X: Any) -> Any:
        """Give the tags that pass the threshold fitted on held-out images, or the best class.

        Parameters
        ----------
        X : array of shape (images, features), or xarray.Dataset

        Returns
        -------
        array of shape (images, tags) or (images,)
            1 where an image has a tag, and 0 elsewhere. For exclusive classes, each image's label.
        """
        scores = self.predict_proba(X)
        if not self.calibration_.is_exclusive:
            return (scores >= self.calibration_.threshold).astype(np.int8)
        best = scores.argmax(axis=1)
        if isinstance(best, xr.DataArray):
            return best.copy(data=self._labels(best.data))
        return self._labels(best)

    def _labels(self, columns: Any) -> Any:
        if isinstance(columns, da.Array):
            return columns.map_blocks(self.classes_.take, meta=self.classes_[:0])
        return self.classes_[columns]

    def score(self, X: Any, y: Any = None) -> float:
        """Measure the ranking of the images for each tag.

        Parameters
        ----------
        X : array of shape (images, features), or xarray.Dataset
        y : array of shape (images, tags), or sequence, optional
            The true tags, as for `fit`.

        Returns
        -------
        float
            The mean average precision, over the tags that occur.
        """
        truth, _ = inputs.tags_of(X, y, self.classes_)
        scores, used = np.asarray(self.predict_proba(X)), self._used(truth)
        return measure(scores[used], truth[used], self.calibration_.threshold)["map"]

    def _used(self, tags: csr_array) -> np.ndarray:
        return (np.diff(tags.indptr) > 0) | bool(self.get_params()["untagged_as_negative"])


class LDA(TransformerMixin, _Estimator):
    """Latent Dirichlet allocation. `X` holds counts (documents, words), and may be sparse."""

    def __sklearn_tags__(self) -> Tags:
        return replace(super().__sklearn_tags__(), transformer_tags=TransformerTags(["float32"]))

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn the topics.

        Parameters
        ----------
        X : array of shape (documents, words)
            Counts, which may be sparse or fractional.
        y : ignored

        Returns
        -------
        self
        """
        features = self._features(X)
        rows = features.shape[0]
        return self._train(features, csr_array((rows, 0), dtype=bool), np.ones(rows, bool))

    def transform(self, X: Any) -> Any:
        """Give each document's shares of the topics.

        Parameters
        ----------
        X : array of shape (documents, words)

        Returns
        -------
        array of shape (documents, topics)
        """
        check_is_fitted(self)
        return self._apply(X, np.arange(self.settings_["topics"]), "topic")

    @property
    def components_(self) -> np.ndarray:
        """Each topic's distribution over the words."""
        pi = self._assembled()[1]["pi"].T.astype(np.float64)
        return pi / pi.sum(axis=1, keepdims=True)

    @property
    def alpha_(self) -> np.ndarray:
        return self.arrays_["shared"]["alpha"]

    def top_words(self, count: int = 10, words: Sequence[str] | None = None) -> list[list[Any]]:
        """List each topic's likeliest words.

        Parameters
        ----------
        count : int, default=10
            How many for each topic.
        words : sequence of str, optional
            The name of each column of `X`.

        Returns
        -------
        list of lists
            Names if `words` is given, and otherwise column numbers.
        """
        best = best_tags(self.components_, count)
        return (best if words is None else np.asarray(words, object)[best]).tolist()

    def score(self, X: Any, y: Any = None) -> float:
        """Measure how well the topics explain documents.

        Parameters
        ----------
        X : array of shape (documents, words)
        y : ignored

        Returns
        -------
        float
            The variational bound on the log-likelihood, for each word.
        """
        counts = self._fitted_features(X)
        if isinstance(counts, da.Array):
            counts = inputs.checked(counts.compute(), counts=True)
        steps, model = self._assembled()
        return steps.bound(model, counts) / max(float(counts.sum(dtype=np.float64)), 1e-30)

    def perplexity(self, X: Any) -> float:
        """Give the perplexity. It comes from the variational bound, so it errs high.

        Parameters
        ----------
        X : array of shape (documents, words)

        Returns
        -------
        float
        """
        return float(np.exp(-self.score(X)))

    def _assembled(self) -> tuple[LdaSteps, Any]:
        check_is_fitted(self)
        steps = LdaSteps(find_method("lda").Settings(**self.settings_))
        return steps, steps.assemble(self.arrays_["shared"])


class Auto(TagEstimator):
    """csGM-LDA and kernel ridge, calibrated and blended."""


class CsGMLDA(TagEstimator):
    """Class-specific Gaussian-multinomial LDA."""


class Ridge(TagEstimator):
    """Nystrom kernel ridge."""


class CorrLDA(TagEstimator):
    """Correspondence LDA. `X` holds counts, or is a list of such bags for the same items."""


class TagProp(TagEstimator):
    """TagProp. It keeps its training set."""


class TwoPassKNN(TagEstimator):
    """2PKNN. It keeps its training set."""


class PLSA(TagEstimator):
    """PLSA-WORDS, on counts."""


class GMPLSA(TagEstimator):
    """Gaussian-multinomial pLSA."""


class GMLDA(TagEstimator):
    """Gaussian-multinomial LDA."""


class TrMMLDA(TagEstimator):
    """Topic-regression multi-modal LDA, on counts."""


class CssLDA(TagEstimator):
    """Class-specific-simplex LDA, on counts."""


def _rows(block: Any, tags: csr_array, used: np.ndarray, counts: bool, seed: int) -> Rows:
    features = inputs.checked(block, counts)
    return Rows(features, tags, inputs.identities_of(features, tags, seed)).take(used)


def _tagger(model: tuple[Any, ...]) -> Tagger:
    return Tagger(*model)


def _score(block: Any, tagger: Tagger, counts: bool) -> np.ndarray:
    return tagger(inputs.checked(block, counts))
