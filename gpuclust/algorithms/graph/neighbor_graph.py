"""The graph of each row's nearest neighbours."""

import numpy as np
import scipy.sparse

from gpuclust.backend.arrays import to_host
from gpuclust.backend.pairs_protocol import PairIndex, Progress
from gpuclust.config import require_memory

# The search's result, the graph in both directions, and the copies that SciPy makes on the way.
EDGE_BYTES = 120


def nearest_rows(index: PairIndex, k: int, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """(n, k) distances to each row's nearest other rows, and those rows, on the host."""
    n = index.size
    require_memory(n * k * EDGE_BYTES, f"A graph of {n:,} rows with {k} neighbours each", "lower n_neighbors")
    if not k:
        return np.empty((n, 0)), np.empty((n, 0), np.int64)
    reduced, rows = map(to_host, index.neighbors(k, progress=progress))
    return index.metric.distance(reduced), rows


def directed_graph(weights: np.ndarray, rows: np.ndarray) -> scipy.sparse.csr_matrix:
    """The graph with an edge of weights[i, t] from i to rows[i, t]."""
    n, k = rows.shape
    return scipy.sparse.csr_matrix((weights.ravel(), rows.ravel(), k * np.arange(n + 1)), (n, n))
