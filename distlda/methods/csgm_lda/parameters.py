"""The model's arrays, as they are saved and as the E-step and the scorers use them.

A (tag, topic) pair is live if it has a Gaussian of its own. Any other has its prior, the topic's
mean plus the tag's offset, with the pooled variance. Where too many pairs have images for all to be
live, the lighter ones are *merged*: they are counted, and their images go into the tag's offset.
"""

from typing import NamedTuple

import numpy as np

from distlda.storage.arrays import Arrays

DIMENSIONS = {
    # The group "projection": (features - centre) @ basis is the paper's v.
    "centre": ("feature",),
    "basis": ("feature", "component"),
    # The group "shared".
    "alpha": ("topic",),
    "topic_mean": ("topic", "component"),
    "variance": ("component",),  # pooled over topics
    "topic_images": ("topic",),  # the sum of the images' shares
    "merged_images": ("tag", "topic"),  # like the two below, and only if pairs are merged
    "merged_uses": ("tag", "topic"),
    # The groups "block-N", one for each range of tags.
    "offset": ("tag", "component"),
    "pair": ("pair",),  # tag * topics + topic, ascending
    "mean": ("pair", "component"),  # mu
    "precision": ("pair", "component"),  # 1 / sigma^2
    "log_precision": ("pair",),  # summed over components
    "pair_images": ("pair",),
    "pair_uses": ("pair",),
}
TINY = 1e-30
# A tag with far fewer images than this has no need of a Gaussian in each of its topics.
FEW_IMAGES = 100


class Parameters(NamedTuple):
    alpha: np.ndarray  # float64 (K,)
    log_beta: np.ndarray  # float64 (C, K)
    topic_mean: np.ndarray  # float32 (K, D)
    pooled_precision: np.ndarray  # float32 (D,)
    offset: np.ndarray  # float32 (C, D)
    slot: np.ndarray  # int32 (C, K): a pair's row in the next three, or -1
    mean: np.ndarray  # float32 (P, D)
    precision: np.ndarray  # float32 (P, D)
    log_precision: np.ndarray  # float64 (P,)
    topic_images: np.ndarray  # float64 (K,)
    pair_images: np.ndarray  # float64 (C, K)

    def topic_fit(self, v: np.ndarray) -> np.ndarray:
        """log p(v | k), up to a term that is the same for every topic."""
        weights, shift = self.topic_plane()
        return v @ weights + shift

    def topic_plane(self) -> tuple[np.ndarray, np.ndarray]:
        weights = self.topic_mean * self.pooled_precision
        return weights.T, -0.5 * np.einsum("kd,kd->k", weights, self.topic_mean)


def assemble(shared: Arrays, ranges: list[Arrays], smoothing: float) -> Parameters:
    def joined(name: str) -> np.ndarray:
        return ranges[0][name] if len(ranges) == 1 else np.concatenate([b[name] for b in ranges])

    offset, pair = joined("offset"), joined("pair")
    shape = (len(offset), len(shared["alpha"]))

    def spread(values: np.ndarray, elsewhere: int) -> np.ndarray:
        table = np.full(shape, elsewhere, values.dtype)
        table.flat[pair] = values
        return table

    uses = spread(joined("pair_uses"), 0) + shared.get("merged_uses", 0)
    beta = uses + smoothing / len(offset) + TINY
    return Parameters(
        alpha=shared["alpha"],
        log_beta=np.log(beta / beta.sum(axis=0)),
        topic_mean=shared["topic_mean"],
        pooled_precision=1 / shared["variance"],
        offset=offset,
        slot=spread(np.arange(len(pair), dtype=np.int32), -1),
        mean=joined("mean"),
        precision=joined("precision"),
        log_precision=joined("log_precision"),
        topic_images=shared["topic_images"],
        pair_images=spread(joined("pair_images"), 0) + shared.get("merged_images", 0),
    )


def heaviest_pairs(model: Parameters, count: int) -> np.ndarray:
    """A mask (tags, topics) of at most `count` pairs: those with most of their tag's images."""
    # Rounded, so that the order in which sums were added does not decide between equals.
    images = model.pair_images.round(3)
    weight = images / (images.sum(axis=1, keepdims=True) + FEW_IMAGES)
    return weight > np.partition(weight, -count - 1, axis=None)[-count - 1]


def project(features: np.ndarray, projection: Arrays) -> np.ndarray:
    """A scorer that has absorbed the basis is given a projection without one."""
    centred = features - projection["centre"]
    return centred @ projection["basis"] if "basis" in projection else centred
