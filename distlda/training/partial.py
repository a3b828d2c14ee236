"""Training where an image that lacks a tag may still deserve it.

A first fit gives each open pair of an image and a tag its probability, from held-out scores where
there are any. A second fit takes the likely pairs as examples. Its scores are calibrated against
labels that are drawn at those probabilities, since the filled-in ones would flatter it.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import csr_array, vstack

from distlda.engine.checkpoints import Checkpoints
from distlda.engine.engine import Engine
from distlda.engine.tasks import add_arrays, task, tree_reduce
from distlda.methods.curve import Calibration, sigmoid
from distlda.methods.data import Rows
from distlda.methods.registry import find_method
from distlda.methods.tagger import SCORES_AT_ONCE, Tagger
from distlda.storage.arrays import Arrays
from distlda.training.calibration import DECISIONS
from distlda.training.data import TrainingSet
from distlda.training.fitting import Trained, train_method
from distlda.training.sample import Sample

UNKNOWN, NO = 1, -1
# Labels with gaps are noisy, and on MIRFlickr's training images a smoother fit ranked better.
INCOMPLETE_RIDGE = 3.0
# How often a tag is typed where it is true is taken from all tags, until it has this many examples.
_POOLED_EXAMPLES = 10
_LEAST_LIFT = 1.3
# With complete labels, 79% or more of the surest tags were labelled on the training images of
# MIRFlickr and Flickr8k, and with half of the labels, 61% or less.
_LABELLED_SHARE, _STEEPEST_FALL, _LEAST_LABELS, _LEAST_SUREST = 0.7, 1.6, 150, 30


class Marks(NamedTuple):
    """What is known of some images beyond the tags that they have."""

    identity: np.ndarray  # ascending
    states: csr_array  # (images, tags): UNKNOWN, NO, or 0 where the labels speak for themselves
    suggested: np.ndarray  # (tags,): how many of the unknown pairs an earlier model gave

    def of(self, identity: np.ndarray) -> np.ndarray:
        states = np.zeros((len(identity), self.states.shape[1]), np.int8)
        ours, theirs = _shared(self.identity, identity)
        states[theirs] = self.states[ours].toarray()
        return states


def _shared(ascending: np.ndarray, others: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    theirs = np.flatnonzero(np.isin(others, ascending))
    return np.searchsorted(ascending, others[theirs]), theirs


class Chances(NamedTuple):
    """Each is (images, tags)."""

    true: np.ndarray  # 0 unless the pair is open
    typed: np.ndarray
    is_unknown: np.ndarray


class Gaps(NamedTuple):
    marks: Marks
    incomplete: bool  # whether every pair with no label and no verdict is open
    tags: np.ndarray  # a mask of those that may be filled in


class Beliefs:
    """The probability that a tag is true of an image, from a fit to the labels as they are."""

    def __init__(
        self,
        sample: Sample,
        held_out: Arrays,
        *groups: Arrays,
        make_tagger: Callable[[tuple[Arrays, ...]], Tagger],
        calibration: Calibration,
        gaps: Gaps,
        tag_images: np.ndarray,
    ) -> None:
        order = np.argsort(held_out["held_rows"])
        held = held_out["held_rows"][order]
        self._tagger, self._gaps, self._held = make_tagger(groups), gaps, sample.rows.identity[held]
        self._held_typed = sigmoid(calibration.logits(held_out["held_scores"][order]))
        if gaps.incomplete:
            self._share = _typed_shares(
                self._relative(self._held_typed), sample.rows.tags[held], gaps.tags
            )
        else:
            # An earlier model's suggestions are mostly true, and none of them is labelled.
            self._share = (tag_images + 1) / (tag_images + gaps.marks.suggested + 1)

    def _relative(self, typed: np.ndarray) -> np.ndarray:
        """People type only a few tags, so each is less likely typed where many are true."""
        if not self._gaps.incomplete:
            return typed
        own = typed[:, self._gaps.tags]
        typical = np.square(own).sum(axis=1) / (own.sum(axis=1) + 1e-9)
        return typed / np.sqrt(np.maximum(typical, 0.02))[:, None]

    def _chances(self, rows: Rows) -> Chances:
        states = self._gaps.marks.of(rows.identity)
        is_open = (states != NO if self._gaps.incomplete else states == UNKNOWN) & self._gaps.tags
        typed = np.zeros(states.shape, np.float32)
        ours, theirs = _shared(self._held, rows.identity)
        typed[theirs] = self._held_typed[ours]
        if len(rest := np.setdiff1d(np.flatnonzero(is_open.any(axis=1)), theirs)):
            typed[rest] = sigmoid(self._tagger.log_odds(rows.features[rest]))
        ratio = self._relative(typed) / self._share * is_open
        # Close to the ratio where that is small, and bending toward 1 where it would pass it.
        return Chances(ratio / (1 + ratio**5) ** 0.2, typed, states == UNKNOWN)

    def _with_tags(self, rows: Rows, is_true: Callable[[Chances], np.ndarray]) -> Rows:
        step = max(1, SCORES_AT_ONCE // rows.tags.shape[1])
        spans = (slice(start, start + step) for start in range(0, max(1, len(rows.identity)), step))
        added = vstack([csr_array(is_true(self._chances(rows.take(span)))) for span in spans])
        return rows._replace(tags=csr_array(rows.tags + added, dtype=bool))

    def fill(self, rows: Rows) -> Rows:
        """An unknown pair needs less, since the first fit took it for a counter-example."""
        return self._with_tags(rows, lambda it: it.true >= np.where(it.is_unknown, 0.25, 0.5))

    def draw(self, sample: Sample, labelled: Sample) -> Sample:
        """`sample` with drawn labels. `labelled` has people's own for every row that is judged."""
        random = np.random.default_rng(0)
        rows = sample.rows._replace(tags=labels_in(labelled, sample.rows.identity))

        def is_true(it: Chances) -> np.ndarray:
            untyped = (it.true - it.typed) / np.maximum(1 - it.typed, 1e-6)  # Bayes' rule
            return random.random(it.true.shape) < np.where(it.is_unknown, it.true, untyped)

        return sample._replace(
            examples=sample.examples._replace(rows=self._with_tags(rows, is_true))
        )


def labels_in(sample: Sample, identity: np.ndarray) -> csr_array:
    """Right for the images that `sample` has, which include all that any sample draws evenly."""
    places = np.searchsorted(sample.rows.identity, identity)
    return sample.rows.tags[places.clip(max=len(sample.fold) - 1)]


def _typed_shares(typed: np.ndarray, labels: csr_array, counted: np.ndarray) -> np.ndarray:
    """How often each tag is typed where it is true: its examples' mean (Elkan and Noto, 2008).

    That mean is also low for a tag that the model cannot recognise, which would then seem true of
    every image. So it has a floor, and a tag whose examples do not stand out is never filled in.
    """
    images, tags = labels.nonzero()
    own, usual = typed[images, tags], typed.mean(axis=0)
    pooled = own[counted[tags]].mean() if counted[tags].any() else 1.0
    totals, counts = (np.bincount(tags, weights, len(counted)) for weights in (own, None))
    shares = (totals + _POOLED_EXAMPLES * pooled) / (counts + _POOLED_EXAMPLES)
    stands_out = totals >= _LEAST_LIFT * counts * usual
    return np.where(stands_out, np.maximum(shares, pooled / 2), np.inf)


def train_again(
    engine: Engine,
    name: str,
    data: TrainingSet,
    settings: Any,
    saved: Checkpoints,
    first: Trained,
    gaps: Gaps,
) -> Trained:
    """`first` was fitted to the labels as they are. Its report on held-out images is kept."""
    assert first.held_out is not None
    kinds, tags = list(first.groups), len(data.tag_images)
    own, calibration = first.settings, first.calibration

    def make_tagger(groups: tuple[Arrays, ...]) -> Tagger:
        return Tagger(name, own, calibration, tags, dict(zip(kinds, groups, strict=True)))

    options = {"make_tagger": make_tagger, "calibration": calibration, "gaps": gaps}
    inputs = (first.sample, first.held_out, *first.groups.values())
    (beliefs,) = engine.persist(task(Beliefs, *inputs, tag_images=data.tag_images, **options))

    filled = data.changed(lambda rows: task(Beliefs.fill, beliefs, rows))
    counts = [task(_count, rows) for rows in filled.partitions(4096)]
    ((tag_images,),) = engine.compute(tree_reduce(add_arrays, counts))
    filled = replace(filled, tag_images=tag_images)

    def judged(sample: Delayed) -> Delayed:
        return task(Beliefs.draw, beliefs, sample, first.sample)

    second = train_method(engine, find_method(name), filled, settings, saved, judged)
    kept = {key: first.report[key] for key in ("held_out", "doubted_names") if key in first.report}
    added = {"filled_in": int(tag_images.sum() - data.tag_images.sum())}
    decisions = task(_with_thresholds_of, first.groups[DECISIONS], second.groups[DECISIONS])
    groups = second.groups | {DECISIONS: decisions}
    return replace(second, groups=groups, report=second.report | kept | added)


def _with_thresholds_of(first: Arrays, second: Arrays) -> Arrays:
    """Models are compared by each tag's figures on people's own labels, which the first has."""
    return first | {name: second[name] for name in ("given", "right")}


def _count(rows: Rows) -> list[np.ndarray]:
    return [rows.tags.sum(axis=0)]


def looks_incomplete(sample: Sample, held_out: Arrays, tags: np.ndarray) -> bool:
    """Whether the labels lack many of these tags' surest held-out scores.

    A weak model's surest tags are often wrong too, but its less sure ones are then far worse.
    """
    some = slice(SCORES_AT_ONCE // len(tags))
    truth = sample.rows.tags[held_out["held_rows"][some]]
    tags = tags & (truth.sum(axis=0) > 0)
    scores, truth = held_out["held_scores"][some, tags], truth[:, tags]
    if truth.nnz < _LEAST_LABELS:
        return False
    true_scores = scores[truth.nonzero()]
    best = np.sort(np.partition(scores, -truth.nnz, axis=None)[-truth.nnz :])

    def labelled_among(count: int) -> float:
        cut = best[-count]
        return float(np.count_nonzero(true_scores >= cut) / np.count_nonzero(scores >= cut))

    surest, usual = labelled_among(max(_LEAST_SUREST, truth.nnz // 10)), labelled_among(truth.nnz)
    has_learnt = usual >= _LEAST_LIFT * truth.nnz / scores.size
    return bool(has_learnt and surest < min(_LABELLED_SHARE, _STEEPEST_FALL * usual))
