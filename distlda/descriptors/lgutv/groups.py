"""From nearest neighbours to groups: graph shift's many small modes, merged by affinity."""

import heapq

import numpy as np
from dask.delayed import Delayed
from scipy.sparse import coo_array, csr_array

from distlda.descriptors.lgutv.graph_shift import shift_vertices
from distlda.engine.jit import frozen
from distlda.engine.neighbours.graph import Neighbours
from distlda.engine.tasks import task

VERTICES_PER_TASK = 2048
# A merge that would pass this multiple of an even share is made only if there is no other.
LARGEST_SHARE = 1.3


def affinity_graph(neighbours: Neighbours) -> csr_array:
    """Eq. 6's edges, weighted by a Gaussian whose width is each end's own neighbourhood."""
    count, each = neighbours.rows.shape
    squared = np.maximum(neighbours.squared_distance, 0).astype(np.float64)
    radius = np.sqrt(squared[:, -1]) + 1e-30
    weights = np.exp(-np.minimum(squared / (radius[:, None] * radius[neighbours.rows]), 20))
    edges = (np.repeat(np.arange(count), each), neighbours.rows.ravel())
    graph = csr_array((weights.ravel(), edges), (count, count))
    return graph.maximum(graph.T).tocsr()


def find_groups(graph: Delayed, images: int, groups: int) -> Delayed:
    """Each vertex's group, the largest group first."""
    firsts = range(0, images if groups > 1 else 0, VERTICES_PER_TASK)
    modes = [task(_shift, graph, first=i, stop=min(images, i + VERTICES_PER_TASK)) for i in firsts]
    return task(merge_modes, graph, *modes, groups=groups)


def _shift(graph: csr_array, first: int, stop: int) -> np.ndarray:
    arrays = (frozen(graph.indptr, np.int64), frozen(graph.indices, np.int64), frozen(graph.data))
    return shift_vertices(*arrays, first, stop)


def merge_modes(graph: csr_array, *modes: np.ndarray, groups: int) -> np.ndarray:
    if groups == 1:
        return np.zeros(graph.shape[0], np.int64)
    labels = np.unique(np.concatenate(modes), return_inverse=True)[1]
    # Tiny or uniform sets have fewer modes than groups.
    while labels.max() + 1 < groups:
        labels[np.flatnonzero(labels == np.bincount(labels).argmax())[1::2]] = labels.max() + 1
    labels = np.unique(_merge(graph, labels, groups)[labels], return_inverse=True)[1]
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def _merge(graph: csr_array, labels: np.ndarray, groups: int) -> np.ndarray:
    """The smallest cluster joins the one with the most affinity to it per member, over and over."""
    sizes = dict(enumerate(np.bincount(labels).tolist()))
    edges = graph.tocoo()
    between = coo_array((edges.data, (labels[edges.row], labels[edges.col]))).tocsr().tocoo()
    links: dict[int, dict[int, float]] = {cluster: {} for cluster in sizes}
    for a, b, weight in zip(between.row.tolist(), between.col.tolist(), between.data, strict=True):
        if a != b:
            links[a][b] = weight
    limit, merges = LARGEST_SHARE * len(labels) / groups, []
    smallest = sorted((size, cluster) for cluster, size in sizes.items())
    while len(sizes) > groups:
        size, cluster = heapq.heappop(smallest)
        if sizes.get(cluster) != size:
            continue
        del sizes[cluster]
        near = links.pop(cluster)
        fitting = [
            (w / sizes[other], other) for other, w in near.items() if sizes[other] + size <= limit
        ]
        target = max(fitting)[1] if fitting else min(sizes, key=sizes.__getitem__)
        for other, weight in near.items():
            del links[other][cluster]
            if other != target:
                links[other][target] = links[target][other] = links[target].get(other, 0) + weight
        sizes[target] += size
        heapq.heappush(smallest, (sizes[target], target))
        merges.append((cluster, target))
    final = np.arange(labels.max() + 1)
    for cluster, target in reversed(merges):
        final[cluster] = final[target]
    return final
