"""Where EM starts: k-means on the items' codewords and tags together."""

import numpy as np
import scipy.sparse
from scipy.sparse import csr_array

from distlda.engine import kmeans

ROUNDS = 4


def _unit_rows(counts: csr_array) -> csr_array:
    """Damped, and weighted by rarity, so that common words do not decide the clusters."""
    rarity = np.log(1 + counts.shape[0] / (1 + np.bincount(counts.indices, None, counts.shape[1])))
    weighted = counts.astype(np.float32)
    weighted.data = np.sqrt(weighted.data) * rarity[counts.indices].astype(np.float32)
    lengths = np.sqrt(weighted.power(2).sum(axis=1))
    weighted.data /= np.repeat(lengths, np.diff(weighted.indptr))
    return weighted


def cluster_items(topics: int, *bags: csr_array) -> csr_array:
    """(topics, items): who starts in each."""
    points = scipy.sparse.hstack([_unit_rows(bag) for bag in bags], format="csr")
    centres = kmeans.cluster(points, topics, ROUNDS, spherical=True)
    return kmeans.members(kmeans.nearest(points, centres, spherical=True), topics)


def counts_by_topic(members: csr_array, counts: csr_array) -> np.ndarray:
    return (members @ counts).T.toarray(order="C").astype(np.float32)
