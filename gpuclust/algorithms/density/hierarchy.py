"""HDBSCAN's hierarchy: single linkage under mutual reachability.

Many edges of that tree tie, as all those within a row's core distance can weigh just that. The definition leaves
their order open, yet it decides which side a row on a saddle joins, and so whether a small cluster is large enough.
With small clusters, shuffling the rows can take scikit-learn's agreement with itself to an adjusted Rand index of 0.7.
To agree with it, ties are taken as there: Prim's algorithm from row 0, then NumPy's default sort.
"""

from itertools import combinations_with_replacement

import numpy as np

from gpuclust.algorithms.density.prim import ENTRY_BYTES, neighbor_graph, visit
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import PairIndex, Progress
from gpuclust.backend.protocol import Backend
from gpuclust.config import memory_budget
from gpuclust.neighbors.graph_index import GraphIndex
from gpuclust.neighbors.matrix_index import PrecomputedIndex
from gpuclust.structures.dendrogram import linkage_from_edges, linkage_from_merges
from gpuclust.structures.spanning_tree import MIN_LISTED, boruvka, neighborhoods

# Prim's order takes one thread and a graph. Beyond this many entries in the neighbour lists, ties go as found.
MAX_REORDERED = 2**21
# Neighbours listed beyond the core distance, so that a row which ties with it is listed too.
SPARE = 2
# Precomputed distances may differ this much from their mirror images, as float32 arithmetic leaves them.
ASYMMETRY, SYMMETRY_TILE = 1e-4, 512


def hierarchy(
    index: PairIndex, backend: Backend, min_samples: int, alpha: float, chained: bool, progress: Progress
) -> tuple[np.ndarray, np.ndarray]:
    """The linkage matrix and the core distances. `progress` is told of 2 in all.

    With `chained`, Prim's algorithm links each row to the one visited before it, which changes only how ties fall.
    """
    _require_symmetry(index)
    metric, fewest = index.metric, max(min_samples - 1 + SPARE, MIN_LISTED)
    entries = index.size * fewest
    reordered = entries <= min(MAX_REORDERED, min(memory_budget(), backend.memory_budget()) // (2 * ENTRY_BYTES))
    fewest = 1 if isinstance(index, GraphIndex) else fewest if reordered else MIN_LISTED
    near = neighborhoods(index, backend, min_samples, fewest, whole=reordered, progress=progress)
    # max(distance / alpha, core) = max(distance, alpha * core) / alpha
    core, near = metric.distance(near.core), near._replace(core=_stretch(metric, near.core, alpha))
    tree = boruvka(index, backend, near, progress)
    if not reordered:
        return linkage_from_edges(tree.first, tree.second, metric.distance(tree.weights) / alpha), core
    graph = neighbor_graph(near, tree, mutual=True)
    order, reach, predecessors = visit(graph._replace(weights=metric.distance(graph.weights)))
    rows, heights = order[1:], reach[order[1:]] / alpha
    sources, ranked = np.where(chained | np.isinf(heights), order[:-1], predecessors[rows]), np.argsort(heights)
    return linkage_from_merges(sources[ranked], rows[ranked], heights[ranked]), core


def _require_symmetry(index: PairIndex) -> None:
    def close(a: np.ndarray, b: np.ndarray) -> bool:
        return np.allclose(a, b, rtol=ASYMMETRY, atol=ASYMMETRY * np.max(a, initial=0, where=np.isfinite(a)) / 100)

    symmetric = True
    if isinstance(index, GraphIndex):
        graph, mirror = index.graph, index.graph.T.tocsr()
        same_pairs = np.array_equal(graph.indptr, mirror.indptr) and np.array_equal(graph.indices, mirror.indices)
        symmetric = same_pairs and close(graph.data, mirror.data)
    elif isinstance(index, PrecomputedIndex):
        values, parts = index.matrix.values, [slice(i, i + SYMMETRY_TILE) for i in range(0, index.size, SYMMETRY_TILE)]
        pairs = combinations_with_replacement(parts, 2)
        symmetric = all(close(to_host(values[a, b]), to_host(values[b, a]).T) for a, b in pairs)
    if not symmetric:
        raise ValueError("The precomputed distances must be symmetric; for a neighbour graph, pass X.maximum(X.T).")


def _stretch(metric: Metric, reduced: np.ndarray, factor: float) -> np.ndarray:
    """The measures of `factor` times the distances that `measures` stand for."""
    if factor == 1:
        return reduced
    if metric.name == "haversine":
        angles = factor * metric.distance(reduced)
        return np.where(angles > np.pi, angles + 4, np.square(2 * np.sin(angles / 2)))
    return reduced * factor ** (metric.p if metric.name in ("euclidean", "minkowski") else 1)
