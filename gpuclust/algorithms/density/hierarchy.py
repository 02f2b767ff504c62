"""HDBSCAN's hierarchy: single linkage under mutual reachability.

Many edges of that tree tie, as all those within a row's core distance can weigh just that. The definition leaves
their order open, yet it decides which side a row on a saddle joins, and so whether a small cluster is large enough.
With small clusters, shuffling the rows can take scikit-learn's agreement with itself to an adjusted Rand index of 0.7.
To agree with it, ties are taken as there: Prim's algorithm from row 0, then NumPy's default sort.
"""

from itertools import combinations_with_replacement

import numpy as np

from gpuclust.algorithms.density.prim import ENTRY_BYTES, undirected_graph, visit
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import PairIndex, Progress
from gpuclust.backend.protocol import Backend
from gpuclust.backend.routes import take_route
from gpuclust.config import memory_budget
from gpuclust.neighbors.core_graph import MIN_LISTED, core_graph, reduced_distances
from gpuclust.neighbors.index import capabilities
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.neighbors.spanning_tree import reachability_tree
from gpuclust.structures.dendrogram import linkage_from_edges, linkage_from_merges

# Prim's algorithm is sequential and copies the graph. Above this many edges, ties keep Boruvka's order instead.
MAX_REORDERED = 2**21
# Neighbours listed beyond the core distance, so that a row which ties with it is listed too.
SPARE = 2
# Precomputed distances may differ this much from their mirror images, as float32 arithmetic leaves them.
ASYMMETRY, SYMMETRY_TILE = 1e-4, 512


def hierarchy(
    index: PairIndex,
    backend: Backend,
    given: KnnGraph | None,
    min_samples: int,
    alpha: float,
    chained: bool,
    progress: Progress,
) -> tuple[np.ndarray, np.ndarray]:
    """The linkage matrix and the core distances, exact unless a graph is `given`. `progress` is told of 2 in all.

    With `chained`, Prim's algorithm links each row to the one visited before it, which changes only how ties fall.
    """
    _require_symmetry(index)
    metric, k = index.metric, max(min_samples - 1 + SPARE, MIN_LISTED)
    entries = index.size * (k if given is None else given.k)
    affordable = entries <= min(MAX_REORDERED, min(memory_budget(), backend.memory_budget()) // (2 * ENTRY_BYTES))
    reordered = take_route("hdbscan.ties", "prim" if affordable else "as_found", ("prim", "as_found")) == "prim"
    min_k = (k if reordered else MIN_LISTED) if capabilities(index).all_pairs else 1
    near = core_graph(index, backend, min_samples, given, min_k, whole=reordered, progress=progress)
    core = metric.distance(near.core)
    # max(distance / alpha, core) = max(distance, alpha * core) / alpha
    near = near._replace(core=_scaled(metric, near.core, alpha))
    tree = reachability_tree(index, backend, near, progress)
    if not reordered:
        return linkage_from_edges(tree.first, tree.second, metric.distance(tree.weights) / alpha), core
    graph = undirected_graph(near, tree, mutual=True)
    order, reach, predecessors = visit(graph._replace(weights=metric.distance(graph.weights)))
    rows, heights = order[1:], reach[order[1:]] / alpha
    sources, ranked = np.where(chained | np.isinf(heights), order[:-1], predecessors[rows]), np.argsort(heights)
    return linkage_from_merges(sources[ranked], rows[ranked], heights[ranked]), core


def _require_symmetry(index: PairIndex) -> None:
    def close(a: np.ndarray, b: np.ndarray) -> bool:
        scale = max(float(np.max(a, initial=0, where=np.isfinite(a))), 1)
        return np.allclose(a, b, rtol=ASYMMETRY, atol=ASYMMETRY * scale / 100)

    all_pairs, _, stored = capabilities(index)
    if stored is None:
        return
    if all_pairs:
        parts = [slice(i, i + SYMMETRY_TILE) for i in range(0, index.size, SYMMETRY_TILE)]
        symmetric = all(close(stored[a, b], stored[b, a].T) for a, b in combinations_with_replacement(parts, 2))
    else:
        mirror = stored.T.tocsr()
        same_pairs = np.array_equal(stored.indptr, mirror.indptr) and np.array_equal(stored.indices, mirror.indices)
        symmetric = same_pairs and close(stored.data, mirror.data)
    if not symmetric:
        raise ValueError("The precomputed distances must be symmetric; for a neighbour graph, pass X.maximum(X.T).")


def _scaled(metric: Metric, reduced: np.ndarray, factor: float) -> np.ndarray:
    """The reduced distances of `factor` times the distances that `reduced` stands for."""
    if factor == 1:
        return reduced
    if metric.name == "haversine":
        return reduced_distances(metric, factor * metric.distance(reduced))
    return reduced * factor ** (metric.p if metric.name in ("euclidean", "minkowski") else 1)
