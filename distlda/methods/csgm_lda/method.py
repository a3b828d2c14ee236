"""csGM-LDA as training and scoring see it. Its imports wait, so that scoring loads no numba."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from distlda.methods import names
from distlda.methods.csgm_lda import naming
from distlda.methods.csgm_lda.parameters import DIMENSIONS, TINY, Parameters, assemble, project
from distlda.methods.csgm_lda.scoring import Images, Scoring
from distlda.methods.csgm_lda.settings import SCORING_SETTINGS, Settings
from distlda.methods.data import Examples, Rows, Size
from distlda.methods.interface import EmMethod, Model, Scorer, Topics, Trial, UntaggedSteps
from distlda.methods.settings import topic_counts
from distlda.storage.arrays import Arrays

__all__ = ["METHOD", "Settings"]

TOPIC_COUNTS = (1, 4, 16, 64, 256)
IMAGES_PER_TOPIC = 30
LEAST_UNTAGGED = 100
SCORED_PAIRS = (0, 250, 1000)
PARTITION_FEATURE_BYTES = 32 * 2**20
PARTITION_SUMS_BYTES = 256 * 2**20


def _assemble(model: Model, settings: Settings) -> Parameters | None:
    """None if there was no tagged image."""
    if "shared" not in model:
        return None
    ranges = [model[f"block-{i}"] for i in range(sum(name.startswith("block-") for name in model))]
    return assemble(model["shared"], ranges, settings.value("tag_smoothing"))


def _fit_names(examples: Examples, size: Size | None = None) -> Arrays | None:
    if examples.names is None:
        return None
    return names.fit_names(examples, size or examples.size)


def _components(size: Size, settings: Settings) -> int:
    return min(settings.components, size.width) if settings.whiten else size.width


def _sums_bytes(size: Size, settings: Settings) -> int:
    from distlda.methods.csgm_lda.steps import sums_bytes

    width = _components(size, settings)
    return sums_bytes(size.tags, settings.topics or 1, size.tag_uses, width, settings)


@dataclass(frozen=True)
class _Untagged:
    settings: Settings
    columns: ClassVar[int] = 4

    def start(self, model: Model, untagged: Rows) -> tuple[Model, Scoring, np.ndarray]:
        scoring = Scoring(_assemble(model, self.settings), self.settings)
        fixed = {name: model[name] for name in ("projection", "names")}
        images = Images.of(untagged.features, fixed)
        assert images.prior is not None
        return fixed, scoring, naming.sure_log_odds(scoring(images, self.settings), images.prior)

    def expect(self, start: tuple[Model, Scoring, np.ndarray], rows: Rows) -> list[np.ndarray]:
        fixed, scoring, sure = start
        images = Images.of(rows.features, fixed)
        return naming.expect_untagged(images.v, scoring(images, self.settings), sure)

    def maximise(self, *sums: np.ndarray) -> Arrays:
        return naming.maximise_untagged(*sums)


class CsGmLda(EmMethod):
    Settings = Settings
    DIMENSIONS: ClassVar = {**DIMENSIONS, **naming.DIMENSIONS, **names.DIMENSIONS}
    READS_NAMES = True
    SCORING_SETTINGS = SCORING_SETTINGS

    def candidates(self, size: Size, settings: Any) -> list[Any]:
        counts = topic_counts(size, settings.topics, TOPIC_COUNTS, IMAGES_PER_TOPIC)
        if not size.has_names:
            settings = settings.having(name_prior=settings.value("name_prior"))
        if not size.has_names or size.untagged_images < LEAST_UNTAGGED or size.is_sampled:
            settings = settings.having(untagged_weight=0.0)
        return [settings.having(topics=count) for count in counts]

    def search_start(self, size: Size, settings: Any) -> Any:
        if not size.has_names:
            return settings
        # A few images tell a tag apart only along the directions in which images differ most.
        ridge = float(np.clip(1000 / max(1, size.images), 0.3, 10))
        starts = {"whitening_ridge": ridge, "offset_prior": 20.0}
        starts["temperature"] = float(np.interp(ridge, (0.3, 10), (2.5, 1.0)))
        return settings.having(
            **{name: starts[name] for name in starts.keys() & settings.left_open()}
        )

    def open_settings(self, settings: Any) -> Sequence[str]:
        idle = set() if settings.whiten else {"whitening_ridge"}
        if settings.topics == 1:
            idle |= {"topic_temperature", "mean_prior", "tag_smoothing"}
        return [name for name in settings.left_open() if name not in idle]

    def while_searching(self, settings: Any) -> Any:
        return settings.having(scoring="odds", untagged_weight=0.0)

    def prepare(self, examples: Examples, settings: Any) -> Any:
        from distlda.methods.csgm_lda.start import reduce_features

        return reduce_features(
            np.vstack([examples.rows.features, examples.untagged.features]), settings
        )

    def make_trial(
        self, examples: Examples, prepared: Any, fit: np.ndarray, judge: np.ndarray, settings: Any
    ) -> Trial:
        from distlda.methods.csgm_lda.trials import FoldModel

        prior = _fit_names(examples.take(fit))
        return FoldModel(examples, prepared, fit, judge, prior, settings).log_odds

    def start(
        self, examples: Examples, size: Size, prepared: Any, fit: np.ndarray, settings: Any
    ) -> Model:
        from distlda.methods.csgm_lda.start import make_start

        projection, seed = make_start(prepared, examples.rows.tags, fit, settings)
        prior = _fit_names(examples.take(fit), size)
        return {"projection": projection, "shared": seed} | ({"names": prior} if prior else {})

    def steps(self, size: Size, settings: Any) -> Any:
        from distlda.methods.csgm_lda.steps import CsGmSteps, count_ranges

        return CsGmSteps(settings, size.tags, count_ranges(size.tags, _sums_bytes(size, settings)))

    def partition_rows(self, size: Size, settings: Any, slots: int) -> int:
        from distlda.methods.csgm_lda.steps import pair_bytes

        rows = size.even_rows(PARTITION_FEATURE_BYTES // size.row_bytes, slots)
        if _sums_bytes(size, settings) <= PARTITION_SUMS_BYTES:
            return rows
        pairs = PARTITION_SUMS_BYTES // pair_bytes(_components(size, settings))
        return max(1, min(rows, pairs * size.images // size.tag_uses))

    def peak_bytes(self, size: Size, settings: Any) -> int:
        from distlda.methods.csgm_lda.steps import zeta_bytes

        settings, width = self.candidates(size, settings)[-1], _components(size, settings)
        # Sums beyond a partition's are spread over the workers, but each has the whole model.
        sums = _sums_bytes(size, settings)
        held = (
            3 * min(sums, PARTITION_SUMS_BYTES) + sums * 2 // 3 + 60 * size.tags * settings.topics
        )
        passing = held + zeta_bytes(size.images, width, settings) + 2 * size.sample_bytes
        return max(passing, 3 * size.sample_bytes + 36 * size.width**2)

    def refits(self, given: Any, settings: Any) -> list[Any]:
        """In the sample a pair has too few images to show how firm its prior should be."""
        factors = (1, 4, 16) if given.mean_prior is None else (1,)
        return [settings.having(mean_prior=settings.mean_prior * factor) for factor in factors]

    def transform(self, rows: Rows, fixed: Model) -> Rows:
        return rows._replace(features=project(rows.features, fixed["projection"]))

    def make_scoring_trial(
        self, fixed: Model, assembled: Any, features: Any, settings: Any
    ) -> Trial:
        images = Images.of(features, fixed)
        scorings: dict[tuple[str, int | None], Scoring] = {}

        def score(tried: Settings) -> np.ndarray:
            if (form := (tried.scoring, tried.scored_pairs)) not in scorings:
                scorings[form] = Scoring(assembled, tried)
            return scorings[form](images, tried)

        return score

    def cheaper_scorings(self, settings: Any) -> list[Any]:
        if settings.scored_pairs is not None or settings.scoring != "odds":
            return []
        return [settings.having(scored_pairs=count) for count in SCORED_PAIRS]

    def untagged_steps(self, settings: Any) -> UntaggedSteps | None:
        return _Untagged(settings) if settings.untagged_weight else None

    def make_scorer(self, model: Model, settings: Any) -> Scorer:
        scoring = Scoring(_assemble(model, settings), settings)
        kept: Model = {
            name: model[name] for name in ("projection", "names", "untagged") if name in model
        }
        if "untagged" not in kept:
            kept["projection"] = scoring.absorb(kept["projection"])
        return lambda features: scoring(Images.of(features, kept), settings, kept.get("untagged"))

    def make_topics(self, model: Model, settings: Any) -> Topics | None:
        parameters, projection = _assemble(model, settings), model["projection"]
        if parameters is None:
            return None

        def fit(features: np.ndarray) -> np.ndarray:
            return parameters.topic_fit(project(features, projection))

        sizes = parameters.topic_images
        return Topics(sizes / sizes.sum(), (parameters.pair_images / (sizes + TINY)).T, fit)


METHOD = CsGmLda()
