"""Fitting a blend's members, and choosing how to mix them on the images that both held out."""

from collections.abc import Callable
from typing import Any

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array

from distlda.engine.engine import Engine
from distlda.engine.tasks import pick, task
from distlda.evaluation.metrics import accuracy, mean_average_precision
from distlda.methods.curve import CURVES, mix_logits
from distlda.methods.data import Size
from distlda.methods.interface import Blend
from distlda.storage.arrays import Arrays
from distlda.training.calibration import calibrate
from distlda.training.fitted import Fitted, held_out_scores
from distlda.training.sample import Sample
from distlda.training.stages import has_stages

# A weight other than the usual one must gain this over the root of the number of true tags: on a
# small set, the member with more settings chosen on the same folds looks better than it is.
SURE_GAIN = 0.6
# csGM-LDA raises F1 and can lower mAP. A weight that costs more than this is a last resort.
MAP_GIVEN_UP = 0.002
# A member with less than this share of the other's accuracy on the sample is not worth its pass.
FAR_BEHIND = 0.75


def fit_blend(
    engine: Engine,
    method: Blend,
    size: Size,
    sample: Delayed,
    given: Any,
    fit_member: Callable[[str], Fitted],
    searched_accuracy: Callable[[str], float],
) -> Fitted:
    names, has_examples = list(method.MEMBERS), size.tag_images > 0
    may_skip = has_stages(size) and method.may_skip_second(given, size)
    first = fit_member(names[0]) if may_skip else None
    if first and searched_accuracy(names[1]) < FAR_BEHIND * searched_accuracy(names[0]):
        alone = given.having(**dict(first.settings), blend=0.0).filled()
        return Fitted(
            first.groups, alone, first.held_out, first.report | {"skipped_member": names[1]}
        )

    second = fit_member(names[1])
    alone = given.having(**dict(second.settings), blend=1.0)
    if second.held_out is None:
        return Fitted(second.groups, alone, None, second.report)
    if not method.needs_first(given, size, second.report):
        (found,) = engine.compute(task(_accuracy, sample, second.held_out, tags=has_examples))
        report = second.report | {"accuracy_by_part": {names[1]: found, "blend": found}}
        return Fitted(second.groups, alone, second.held_out, report)

    first = first or fit_member(names[0])
    assert first.held_out is not None
    blends = method.BLENDS if given.blend is None else (given.blend,)
    options = {"names": names, "blends": blends, "tags": has_examples}
    (chosen,) = engine.persist(task(_blend, sample, first.held_out, second.held_out, **options))
    blend, by_member = engine.compute(pick(chosen, 0), pick(chosen, 1))
    return Fitted(
        first.groups | second.groups | {CURVES: pick(chosen, 2)},
        method.Settings(**dict(first.settings) | dict(second.settings) | {"blend": blend}),
        pick(chosen, 3),
        first.report | second.report | {"accuracy_by_part": by_member},
    )


def choose_blend(
    logits: list[np.ndarray], truth: csr_array, blends: tuple[float, ...]
) -> tuple[float, dict[float, float]]:
    """The second member's weight, and the accuracy of each weight tried, 0 and 1 among them.

    The usual weight is the first. One that is less accurate than a member alone is never chosen
    while there is another.
    """
    found, ranking = {}, {}
    for blend in {0.0, 1.0, *blends}:
        mixed = mix_logits(logits, [1 - blend, blend])
        found[blend], ranking[blend] = accuracy(mixed, truth), mean_average_precision(mixed, truth)
    usual, needed = blends[0], SURE_GAIN / max(1, truth.nnz) ** 0.5

    def merit(blend: float) -> tuple[bool, bool, float]:
        return (
            found[blend] >= max(found[0], found[1]),
            ranking[blend] >= ranking[usual] - MAP_GIVEN_UP,
            found[blend] + needed * (blend == usual),
        )

    return max(blends, key=merit), found


def _accuracy(sample: Sample, held_out: Arrays, tags: np.ndarray) -> float:
    truth = sample.rows.tags[held_out["held_rows"]]
    return accuracy(held_out["held_scores"][:, tags], truth[:, tags])


def _blend(
    sample: Sample,
    *held_outs: Arrays,
    names: list[str],
    blends: tuple[float, ...],
    tags: np.ndarray,
) -> tuple[float, dict[str, float], Arrays, Arrays]:
    """Only the `tags` that have examples are judged."""
    rows = np.intersect1d(held_outs[0]["held_rows"], held_outs[1]["held_rows"])
    truth, logits, curves = sample.rows.tags[:, tags], [], {}
    for name, held in zip(names, held_outs, strict=True):
        curve = calibrate(held["held_scores"][:, tags], truth[held["held_rows"]])
        shared = np.intersect1d(held["held_rows"], rows, return_indices=True)[1]
        logits.append(curve.logits(held["held_scores"][shared]))
        curves[f"{name}-curve"] = curve.to_array()
    blend, found = choose_blend([own[:, tags] for own in logits], truth[rows], blends)
    by_member = {names[0]: found[0], names[1]: found[1], "blend": found[blend]}
    return blend, by_member, curves, held_out_scores(rows, mix_logits(logits, [1 - blend, blend]))
