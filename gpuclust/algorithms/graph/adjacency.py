"""Weighted adjacency matrices of kNN graphs."""

import numpy as np
import scipy.sparse

from gpuclust.config import require_memory

# The search's result, the graph in both directions, and the copies that SciPy makes on the way.
EDGE_BYTES = 120


def require_room_for_graph(n: int, k: int) -> None:
    require_memory(n * k * EDGE_BYTES, f"A graph of {n:,} rows with {k} neighbours each", "lower n_neighbors")


def directed_graph(weights: np.ndarray, indices: np.ndarray) -> scipy.sparse.csr_matrix:
    """The graph with an edge of weights[i, t] from i to indices[i, t], wherever that weight is not 0."""
    kept = weights != 0
    starts = np.append(0, np.cumsum(kept.sum(axis=1)))
    return scipy.sparse.csr_matrix((weights[kept], indices[kept], starts), (len(indices),) * 2)
