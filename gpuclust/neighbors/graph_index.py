"""The index of a sparse neighbour graph. A stored value is a distance, even 0; any other pair is infinitely far."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import scipy.sparse

from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.protocol import Array, Backend
from gpuclust.data.sparse_dataset import as_csr
from gpuclust.errors import RowError
from gpuclust.neighbors.listed_index import ListedIndex, Pairs, valid_distances

BLOCK_PAIRS = 1 << 18


def as_graph(X: Any) -> Any:
    """X as a checked CSR matrix with no pair stored twice, and rounding below 0 taken as 0. X is not changed."""
    graph = scipy.sparse.csr_array(as_csr(X))
    if len(bad := np.flatnonzero(~valid_distances(graph.data))):
        row, cause = np.searchsorted(graph.indptr, bad[0], "right") - 1, graph.data[bad[0]]
        cause = "contains NaN" if np.isnan(cause) else "has a negative distance"
        raise RowError(int(row), f"{cause} in column {graph.indices[bad[0]]}")
    if graph.data.min(initial=0) < 0:
        graph = scipy.sparse.csr_array((np.maximum(graph.data, 0), graph.indices, graph.indptr), graph.shape)
    return graph


class GraphIndex(ListedIndex):
    def __init__(self, graph: Any, backend: Backend, metric: Metric) -> None:
        super().__init__(graph.shape[0], backend, metric)
        self.stored = graph

    def distances(self, rows: Any = None, columns: Any = None, queries: Any = None, dtype: Any = np.float64) -> Array:
        raise ValueError("This needs the distance of every pair, which a sparse graph lacks; pass a dense matrix.")

    def pairs(self, queries: Any, rows: np.ndarray, limit: float, progress: Progress) -> Iterator[Pairs]:
        graph = self.stored if queries is None else queries
        ends = np.cumsum(np.diff(graph.indptr)[rows] + 1)
        cuts = np.unique(np.searchsorted(ends, np.arange(0, ends[-1] if len(ends) else 0, BLOCK_PAIRS))).tolist()
        for start, stop in zip(cuts, [*cuts[1:], len(rows)], strict=False):
            block, places = graph[rows[start:stop]], np.arange(start, stop)
            slots, distances = np.repeat(places, np.diff(block.indptr)), block.data.astype(np.float64)
            kept = distances <= limit
            if queries is None:
                kept &= block.indices != rows[slots]
                yield places, rows[start:stop], np.zeros(stop - start)
            yield slots[kept], block.indices[kept].astype(np.int64), distances[kept]
            progress((stop - start) / len(rows))
