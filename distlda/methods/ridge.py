"""Kernel ridge regression on the tags. Where tags have names, it learns what those get wrong.

The kernel is exp(sharpness (x . y - 1)) on centred unit vectors.
"""

from functools import partial
from typing import Any, ClassVar

import numpy as np
from pydantic import Field

from distlda.methods import combination, names, nystrom
from distlda.methods.data import Examples, Rows, Size, cover_tags
from distlda.methods.interface import DirectMethod, Model, Scorer, Trial
from distlda.methods.leave_out import factorise, solve_leaving_out
from distlda.methods.settings import MethodSettings
from distlda.methods.sphere import fit_sphere, kernel, on_sphere
from distlda.storage.arrays import Arrays

_ROWS_AT_ONCE = 1024
# A search solves many times, so it fits at most this many images.
SEARCHED_IMAGES = 3000
# Past the landmarks, this many images are left out in turn, to choose landmarks and slopes.
LEFT_OUT_IMAGES = 4000
# The names' weight in the regression's prior, which a tag's examples halve when they are so many.
_PRIOR_WEIGHT, _PRIOR_HALVED_BY = 0.8, 100
# Without names, outputs spread from the first, by a tag's rarity to the power of the second.
_PIVOT, _RARITY = 0.12, 0.3


class Settings(MethodSettings):
    SEARCHED: ClassVar = {"ridge": (0.3, 3.0), "sharpness": (1.3, 2.0)}
    TUNED: ClassVar = {"ridge": (0.1, 0.3, 1.0), "sharpness": (0.7, 1.3, 2.6)}

    landmarks: int = Field(
        5000, ge=1, le=10_000, description="The most training images that scoring compares with."
    )
    ridge: float | None = Field(None, ge=1e-4, description="A larger one gives a smoother fit.")
    sharpness: float | None = Field(
        None, gt=0, le=40, description="A larger one heeds only the most similar images."
    )


def predict(model: Arrays, features: np.ndarray, settings: Settings) -> np.ndarray:
    """What the regression adds to its prior."""
    learnt = np.empty((len(features), len(model["tag_share"])), np.float32)
    for start in range(0, len(features), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        points = on_sphere(features[some], model)
        similarities = kernel(points @ model["landmarks"].T, settings.value("sharpness"))
        np.matmul(similarities, model["weights"], out=learnt[some])
        if "linear_weights" in model:
            learnt[some] += points @ model["linear_weights"]
    return learnt


def _scores_without_names(learnt: np.ndarray, tag_share: np.ndarray) -> np.ndarray:
    """The ridge shrinks a rare tag's outputs most, so those are spread out again."""
    shares = tag_share + tag_share[tag_share > 0].min(initial=1)
    outputs = learnt + (tag_share - _PIVOT)
    outputs *= (shares @ shares / shares.sum() / shares) ** _RARITY
    outputs += _PIVOT
    scores = combination.soft_logarithm(outputs)
    outputs *= 4
    return np.add(scores, outputs, out=scores)


def _fit_prior(examples: Examples, size: Size) -> Arrays:
    """All that the regression needs before it sees its targets."""
    rows, tag_share = examples.rows, (size.tag_images / max(1, size.images)).astype(np.float32)
    features = rows.features if len(rows.identity) else examples.untagged.features
    model = fit_sphere(features) | {"tag_share": tag_share}
    if examples.names is None:
        return model
    model |= names.fit_names(examples, size)
    weight = (tag_share > 0) * _PRIOR_WEIGHT / (1 + size.tag_images / _PRIOR_HALVED_BY)
    usual = names.name_chances(model, names.matches(model, features[:2000])).mean(axis=0)
    prior = {"prior_weight": weight, "prior_shift": tag_share - weight * usual}
    return model | {name: array.astype(np.float32) for name, array in prior.items()}


def _targets(model: Arrays, rows: Rows) -> np.ndarray:
    prior = model["tag_share"]
    if names.has_names(model):
        chance = names.name_chances(model, names.matches(model, rows.features))
        prior = combination.prior_outputs(model, chance)
    return rows.tags.toarray() - prior


def _finish(
    model: Arrays, examples: Examples, size: Size, left_out: np.ndarray
) -> tuple[Arrays, np.ndarray]:
    """The whole model, and the examples' scores, given their left-out outputs."""
    if not names.has_names(model):
        return model, _scores_without_names(left_out, model["tag_share"])
    slopes, log_odds = combination.fit_combination(model, examples, size, left_out)
    return model | slopes, log_odds


class Ridge(DirectMethod):
    Settings = Settings
    GROUP = "ridge"
    SUMS = 2
    READS_NAMES = True
    LEAVES_ONE_OUT = True
    THRESHOLD = 0.25
    DIMENSIONS: ClassVar = {
        "centre": ("feature",),
        "radius": ("one",),
        "landmarks": ("landmark", "coordinate"),
        "weights": ("landmark", "tag"),
        "linear_weights": ("coordinate", "tag"),
        **dict.fromkeys(("tag_share", "prior_weight", "prior_shift"), ("tag",)),
        **names.DIMENSIONS,
        **combination.DIMENSIONS,
    }

    def make_trial(
        self, examples: Examples, prepared: Any, fit: np.ndarray, judge: np.ndarray, settings: Any
    ) -> Trial:
        """Without the names, and on real folds.

        Left-out outputs would favour too small a ridge: a tag's example is scored by a fit with one
        example fewer than the images that it is ranked against.
        """
        rows = examples.rows.take(np.flatnonzero(fit)[: min(settings.landmarks, SEARCHED_IMAGES)])
        tag_share = (rows.tags.sum(axis=0) / len(rows.identity)).astype(np.float32)
        sphere, targets = fit_sphere(rows.features), rows.tags.toarray() - tag_share
        points = on_sphere(rows.features, sphere)
        among, across = (
            points @ points.T,
            on_sphere(examples.rows.features[judge], sphere) @ points.T,
        )

        def score(tried: Settings) -> np.ndarray:
            from scipy.linalg import cho_solve

            sharpness = tried.value("sharpness")
            factor = factorise(kernel(among.copy(), sharpness), tried.value("ridge"))
            weights = cho_solve((factor, True), targets, check_finite=False)
            return _scores_without_names(kernel(across.copy(), sharpness) @ weights, tag_share)

        return score

    def needs_no_search(self, examples: Examples) -> bool:
        """Beside apt names, no other values did better on training folds."""
        return names.are_mostly_apt(examples)

    def peak_bytes(self, size: Size, settings: Any) -> int:
        count = min(size.images, settings.landmarks)
        # A search keeps a kernel for each fold that it judges, and a small set has up to five.
        kernels = 2 + min(5, SEARCHED_IMAGES * 3 // max(1, size.images))
        searched = 4 * kernels * min(count, SEARCHED_IMAGES) ** 2
        if self.is_direct(size, settings):
            return max(searched, 4 * count * (2 * count + 8 * size.tags)) + 3 * size.sample_bytes
        sums = 4 * count * (count + 2 * size.tags)
        left_out = 4 * min(size.images, LEFT_OUT_IMAGES) * (count + 8 * size.tags)
        solving = 3 * sums + left_out + nystrom.basis_bytes(count)
        return max(4 * sums, solving, searched, 4 * size.sample_bytes)

    def is_direct(self, size: Size, settings: Any) -> bool:
        return size.images <= settings.landmarks

    def solve(self, examples: Examples, size: Size, settings: Any) -> Arrays:
        return self.solve_and_judge(examples, size, settings)[0]

    def solve_and_judge(
        self, examples: Examples, size: Size, settings: Any
    ) -> tuple[Arrays, np.ndarray]:
        rows = examples.rows
        size = size._replace(images=len(rows.identity), tag_images=rows.tags.sum(axis=0))
        model = _fit_prior(examples, size)
        points = on_sphere(rows.features, model)
        among = kernel(points @ points.T, settings.value("sharpness"))
        weights, left_out = solve_leaving_out(
            among, settings.value("ridge"), _targets(model, rows), examples.family
        )
        del among
        return _finish(model | {"landmarks": points, "weights": weights}, examples, size, left_out)

    def start(self, examples: Examples, size: Size, settings: Any) -> Arrays:
        model = _fit_prior(examples, size)
        return model | nystrom.choose_landmarks(examples.rows, model, settings.landmarks)

    def statistics(self, start: Arrays, rows: Rows, settings: Any) -> list[np.ndarray]:
        targets = partial(_targets, start)
        return nystrom.statistics(start, rows, targets, settings.value("sharpness"))

    def update(
        self, start: Arrays, seen: Examples, sums: list[np.ndarray], size: Size, settings: Any
    ) -> Arrays:
        seen = seen.take(cover_tags(seen.rows.tags, LEFT_OUT_IMAGES))
        ridge, sharpness = settings.value("ridge"), settings.value("sharpness")
        targets = partial(_targets, start)
        model, left_out = nystrom.solve(start, sums, seen, targets, ridge, sharpness)
        return _finish(model, seen, size, left_out)[0]

    def describe(self, arrays: Arrays) -> dict[str, Any]:
        if not names.has_names(arrays):
            return {}
        is_doubted = (arrays["name_trust"] < 0.5) & (arrays["tag_share"] > 0)
        return {"doubted_names": np.flatnonzero(is_doubted).tolist()}

    def make_scorer(self, model: Model, settings: Any) -> Scorer:
        arrays = model[self.GROUP]
        learnt = partial(predict, arrays, settings=settings)
        if not names.has_names(arrays):
            return lambda features: _scores_without_names(learnt(features), arrays["tag_share"])
        terms = combination.Terms(arrays)
        return lambda features: terms.log_odds(learnt(features), names.matches(arrays, features))


METHOD = Ridge()
