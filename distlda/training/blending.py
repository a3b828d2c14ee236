"""Choosing how to mix a blend's members, on the images that both held out."""

from typing import Any

import numpy as np
from dask.delayed import Delayed

from distlda.engine.engine import Engine
from distlda.engine.tasks import pick, task
from distlda.evaluation.metrics import accuracy, mean_average_precision
from distlda.methods.curve import mix_logits
from distlda.methods.interface import Blend
from distlda.storage.arrays import Arrays
from distlda.training.calibration import calibrate
from distlda.training.fitted import Fitted, held_out_scores
from distlda.training.sample import Sample

# A weight other than the usual one must gain this over the root of the number of true tags: on a
# small set, the member with more settings chosen on the same folds looks better than it is.
SURE_GAIN = 0.6
# csGM-LDA raises F1 and can lower mAP. A blend may cost no more than this.
MAP_GIVEN_UP = 0.002


def blend_members(
    engine: Engine, method: Blend, sample: Delayed, members: list[Fitted], given: Any
) -> Fitted:
    first, second = members
    held_outs = [member.held_out for member in members if member.held_out is not None]
    blends = method.BLENDS if given.blend is None else (given.blend,)
    options = {"names": list(method.MEMBERS), "blends": blends}
    (chosen,) = engine.persist(task(_choose_blend, sample, *held_outs, **options))
    blend, by_member = engine.compute(pick(chosen, 0), pick(chosen, 1))
    return Fitted(
        first.groups | second.groups | {"curves": pick(chosen, 2)},
        method.Settings(**dict(first.settings) | dict(second.settings) | {"blend": blend}),
        pick(chosen, 3),
        first.report | second.report | {"accuracy_by_part": by_member},
    )


def _choose_blend(
    sample: Sample, *held_outs: Arrays, names: list[str], blends: tuple[float, ...]
) -> tuple[float, dict[str, float], Arrays, Arrays]:
    rows = np.intersect1d(held_outs[0]["held_rows"], held_outs[1]["held_rows"])
    truth, logits, curves = sample.rows.tags[rows], [], {}
    for name, held in zip(names, held_outs, strict=True):
        curve = calibrate(held["held_scores"], sample.rows.tags[held["held_rows"]])
        shared = np.intersect1d(held["held_rows"], rows, return_indices=True)[1]
        logits.append(curve.logits(held["held_scores"][shared]))
        curves[f"{name}-curve"] = curve.to_array()
    mixed = {blend: mix_logits(logits, [1 - blend, blend]) for blend in {0, 1, *blends}}
    usual, needed, folds = blends[0], SURE_GAIN / max(1, truth.nnz) ** 0.5, sample.fold[rows]
    ranking = {blend: mean_average_precision(mixed[blend], truth, folds) for blend in blends}
    good = [blend for blend in blends if ranking[blend] >= ranking[usual] - MAP_GIVEN_UP]
    blend = max(good, key=lambda b: accuracy(mixed[b], truth, folds) + needed * (b == usual))
    # Shown to users, so ranked as one set: within a small fold, any tag is easy to rank.
    shown = {names[0]: 0, names[1]: 1, "blend": blend}
    by_member = {name: accuracy(mixed[weight], truth) for name, weight in shown.items()}
    return blend, by_member, curves, held_out_scores(rows, mixed[blend])
