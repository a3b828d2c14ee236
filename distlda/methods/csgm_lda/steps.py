"""csGM-LDA's E-step and M-step, as the EM loop wants them."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import digamma

from distlda.engine.em import RANGE_BYTES
from distlda.engine.jit import frozen
from distlda.engine.sums import Sums, add_sums
from distlda.methods.csgm_lda import kernels
from distlda.methods.csgm_lda.parameters import (
    FEW_IMAGES,
    TINY,
    Parameters,
    assemble,
    heaviest_pairs,
)
from distlda.methods.csgm_lda.settings import Settings
from distlda.methods.data import Rows
from distlda.methods.dirichlet import fit_alpha
from distlda.storage.arrays import Arrays

INNER_ROUNDS = 10
INNER_TOLERANCE = 1e-3
ZETA_VALUES_AT_ONCE = 2**25
LIVE_SUMS_BYTES = 64 * 2**20

# A row of statistics holds three moments of each component, and ends with these. If pairs are
# merged, a topic's row has their images and their uses in between.
PAIR_EXTRAS = 2
TOPIC_EXTRAS = 4
IMAGES, USES = -1, -2  # of a pair; a topic has IMAGES too
LOG_THETA, BOUND, COUNT = -2, -3, -4  # of a topic; the last two stand in topic 0's row only


class Posterior(NamedTuple):
    """What `kernels.infer` returns."""

    image: np.ndarray
    topic: np.ndarray
    eta: np.ndarray
    zeta_row: np.ndarray
    zeta: np.ndarray
    phi: np.ndarray
    bound: float


def infer(
    model: Parameters,
    rows: Rows,
    shortlist: int,
    warm_eta: np.ndarray | None = None,
    rounds: int = INNER_ROUNDS,
    tolerance: float = INNER_TOLERANCE,
) -> Posterior:
    """Eq. 18 on each image's `shortlist` best topics, or on all of them if that is 0."""
    topics = len(model.alpha)
    return Posterior(
        *kernels.infer(
            frozen(rows.features, np.float32),
            frozen(rows.tags.indptr, np.int64),
            frozen(rows.tags.indices, np.int64),
            frozen(model.topic_fit(rows.features), np.float32),
            Parameters(*map(frozen, model)),
            min(shortlist or topics, topics),
            shortlist > 0,
            frozen(np.empty((0, 0)) if warm_eta is None else warm_eta),
            rounds,
            tolerance,
        )
    )


def first_tag(index: int, ranges: int, tags: int) -> int:
    """Statistics are split by ranges of tags, because a tag's offset needs all of its topics."""
    return tags * index // ranges


def most_live_pairs(width: int, settings: Settings) -> int:
    return settings.most_pairs or max(1, LIVE_SUMS_BYTES // pair_bytes(width))


def sums_bytes(tags: int, topics: int, tag_uses: int, width: int, settings: Settings) -> int:
    """About the most that the statistics of all the tags can take."""
    rows = min(tags * topics, tag_uses, most_live_pairs(width, settings) + tags)
    return rows * pair_bytes(width)


def zeta_bytes(images: int, width: int, settings: Settings) -> int:
    """The most, which is when every image holds all the topics of its shortlist."""
    topics = settings.topics or 1
    return 4 * min(ZETA_VALUES_AT_ONCE, images * width * min(settings.shortlist or topics, topics))


def count_ranges(tags: int, total_bytes: int) -> int:
    return max(1, min(tags, math.ceil(total_bytes / RANGE_BYTES)))


def choose_live(model: Parameters, settings: Settings) -> np.ndarray | None:
    """A mask (tags, topics) of the pairs that hold most of their tag's images, or None for all."""
    most = most_live_pairs(model.topic_mean.shape[1], settings)
    return None if model.pair_images.size <= most else heaviest_pairs(model, most)


def pair_bytes(width: int) -> int:
    return 8 * (3 * width + PAIR_EXTRAS)


def statistics(
    model: Parameters,
    rows: Rows,
    posterior: Posterior,
    ranges: int = 1,
    live: np.ndarray | None = None,
) -> Iterator[Sums]:
    """The sums for each topic, and then for each range's (tag, topic) pairs.

    The pairs outside the mask `live` share one row for each tag, whose key is tag - tags.
    """
    v, topics = frozen(rows.features, np.float32), len(model.alpha)
    images, width = v.shape
    tag_counts = np.diff(rows.tags.indptr)
    image, topic = posterior.image, posterior.topic
    share = (posterior.eta - model.alpha[topic]) / (width + tag_counts[image])

    by_topic = np.zeros((topics, 3 * width + TOPIC_EXTRAS))
    kernels.add_moments(v, posterior.zeta, image, posterior.zeta_row, topic, by_topic)
    by_topic[:, IMAGES] = np.bincount(topic, share, topics)
    # An image's other topics keep eta = alpha.
    untouched = images - np.bincount(topic, minlength=topics)
    by_topic[:, LOG_THETA] = (
        np.bincount(topic, digamma(posterior.eta), topics)
        + untouched * digamma(model.alpha)
        - digamma(model.alpha.sum() + width + tag_counts).sum()
    )
    by_topic[0, BOUND], by_topic[0, COUNT] = posterior.bound, images

    tags, entry = len(model.offset), np.repeat(np.arange(len(image)), tag_counts[image])
    tag = rows.tags[image].indices.astype(np.int64)
    pair = tag * topics + topic[entry]
    if live is not None:
        merged = ~live.ravel()[pair]
        counts = [
            np.bincount(pair[merged], weights[merged], live.size).reshape(live.shape).T
            for weights in (share[entry], posterior.phi)
        ]
        by_topic = np.hstack([by_topic[:, : 3 * width], *counts, by_topic[:, 3 * width :]])
        pair = np.where(merged, tag - tags, pair)
    yield Sums(np.arange(topics), by_topic)

    # By tag and pair, so that each row of sums is finished while it is in the cache.
    order = np.argsort(tag * (topics + 1) + np.where(pair < 0, topics, topic[entry]), kind="stable")
    edges = [first_tag(index, ranges, tags) for index in range(1, ranges)]
    for some in np.split(order, np.searchsorted(tag[order], edges)):
        keys, row = np.unique(pair[some], return_inverse=True)
        entries = entry[some]
        by_pair = np.zeros((len(keys), 3 * width + PAIR_EXTRAS))
        kernels.add_moments(
            v, posterior.zeta, image[entries], posterior.zeta_row[entries], row, by_pair
        )
        by_pair[:, IMAGES] = np.bincount(row, share[entries], len(keys))
        by_pair[:, USES] = np.bincount(row, posterior.phi[some], len(keys))
        yield Sums(keys, by_pair)


@dataclass(frozen=True)
class CsGmSteps:
    settings: Settings
    tags: int
    ranges: int = 1

    def assemble(self, *groups: Arrays) -> Parameters:
        shared, *by_range = groups
        if not by_range:
            width = shared["topic_mean"].shape[1]
            nothing = Sums(np.zeros(0, np.int64), np.zeros((0, 3 * width + PAIR_EXTRAS)))
            by_range = [self.maximise_range(nothing, shared, index) for index in range(self.ranges)]
        return assemble(shared, by_range, self.settings.value("tag_smoothing"))

    def expect(self, model: Parameters, rows: Rows) -> list[Sums]:
        topics, width = model.topic_mean.shape
        # The seed has no pairs yet, and gives each image to its nearest centre.
        shortlist = self.settings.shortlist if len(model.mean) else 1
        step = max(1, ZETA_VALUES_AT_ONCE // ((shortlist or topics) * width))
        live, totals = choose_live(model, self.settings), list[Sums]()
        for start in range(0, max(1, len(rows.features)), step):
            some = rows.take(slice(start, start + step))
            sums = statistics(model, some, infer(model, some, shortlist), self.ranges, live)
            totals = list(map(add_sums, totals, sums) if totals else sums)
        return totals

    def maximise_shared(self, sums: Sums, earlier: Arrays) -> Arrays:
        edges = np.arange(1, 4) * earlier["topic_mean"].shape[1]
        mass, first, second, merged = np.split(sums.rows[:, :-TOPIC_EXTRAS], edges, axis=1)
        images = sums.rows[0, COUNT]
        mean = np.divide(
            first, mass, out=earlier["topic_mean"].astype(np.float64), where=mass > 1e-9
        )
        variance = (second - mean * first).sum(axis=0) / images
        mean_log_theta = sums.rows[:, LOG_THETA] / images
        shared = {
            "alpha": fit_alpha(earlier["alpha"], mean_log_theta, self.settings.alpha_cap),
            "topic_mean": mean.astype(np.float32),
            "variance": np.maximum(variance, self.settings.variance_floor).astype(np.float32),
            "topic_images": sums.rows[:, IMAGES].copy(),
        }
        if merged.size:
            shared["merged_images"], shared["merged_uses"] = np.split(merged.T.copy(), 2)
        return shared

    def maximise_range(
        self, sums: Sums, shared: Arrays, index: int, offset: np.ndarray | None = None
    ) -> Arrays:
        """`offset`, if given, is held fixed instead of being estimated."""
        settings, centres = self.settings, frozen(shared["topic_mean"])
        first, stop = (first_tag(b, self.ranges, self.tags) for b in (index, index + 1))
        count = np.searchsorted(sums.keys, 0)
        merged = Sums(sums.keys[:count] + self.tags, sums.rows[:count])
        sums = Sums(sums.keys[count:], sums.rows[count:])
        tag, topic = np.divmod(sums.keys, len(centres))
        pairs = (frozen(sums.rows), tag - first, topic, centres)
        if offset is None:
            offset = kernels.fit_offsets(*pairs, settings.value("offset_prior"), stop - first)
            if count:
                images = np.bincount(tag, sums.rows[:, IMAGES], self.tags)[merged.keys]
                own = merged.keys - first
                offset[own] = self._offset_of_merged(merged, shared, offset[own], images)
        mean = np.empty((len(tag), centres.shape[1]), np.float32)
        precision = np.empty_like(mean)
        priors = (settings.value("mean_prior"), settings.value("variance_prior"))
        pooled, floor = frozen(shared["variance"]), settings.variance_floor
        kernels.fit_gaussians(*pairs, frozen(offset), pooled, *priors, floor, mean, precision)
        return {
            "offset": offset,
            "pair": sums.keys,
            "mean": mean,
            "precision": precision,
            "log_precision": np.log(precision).sum(axis=1).astype(np.float64),
            "pair_images": sums.rows[:, IMAGES].copy(),
            "pair_uses": sums.rows[:, USES].copy(),
        }

    def _offset_of_merged(
        self, merged: Sums, shared: Arrays, live_offset: np.ndarray, live_images: np.ndarray
    ) -> np.ndarray:
        """The offset serves mainly the merged pairs, so the live ones count as a few images."""
        centres = shared["topic_mean"]
        first = merged.rows[:, centres.shape[1] : 2 * centres.shape[1]]
        total = first - shared["merged_images"][merged.keys] @ centres
        prior = np.minimum(live_images, FEW_IMAGES) + self.settings.value("offset_prior") + TINY
        return (total + prior[:, None] * live_offset) / (merged.rows[:, IMAGES] + prior)[:, None]

    def objective(self, sums: Sums) -> float:
        return float(sums.rows[0, BOUND] / sums.rows[0, COUNT])
