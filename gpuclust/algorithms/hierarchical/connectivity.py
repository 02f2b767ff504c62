"""A connectivity matrix as a list of edges, completed as scikit-learn does if it falls into parts."""

import warnings
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components
from sklearn.utils import check_array

from gpuclust.backend.arrays import to_host
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.backend.protocol import Backend
from gpuclust.config import require_memory
from gpuclust.neighbors.index import given_rows, open_index

# What graph_linkage.py holds for each edge, with the edge list itself.
EDGE_BYTES = 112
BLOCK_VALUES = 2**20


def connected_edges(connectivity: Any, index: PairIndex, backend: Backend) -> tuple[np.ndarray, int]:
    """(edges, 2) distinct pairs of rows that connect all rows, and the number of parts that `connectivity` had.

    An entry other than zero, on either side of the diagonal, is an edge. Each two parts gain their closest pair.
    """
    n = index.size
    matrix = check_array(connectivity, accept_sparse="csr", input_name="connectivity")
    if matrix.shape != (n, n):
        raise ValueError(f"connectivity must have shape {(n, n)}, as X has {n:,} rows, not {matrix.shape}.")
    graph = scipy.sparse.csr_array(matrix != 0)
    graph = scipy.sparse.tril(graph + graph.T, -1, "csr")
    count, parts = connected_components(graph, directed=False)
    require_memory(
        EDGE_BYTES * (graph.nnz + count * (count - 1) // 2),
        f"Merging along {graph.nnz:,} edges, and one between each two of their {count:,} connected parts,",
        "pass a connectivity with fewer edges or fewer parts",
    )
    edges = [np.column_stack(graph.nonzero()).astype(np.int64)]
    if count > 1:
        warnings.warn(
            f"connectivity has {count:,} connected components. Completing it to avoid stopping the tree early: "
            "each two are joined by their closest rows.",
            stacklevel=2,
        )
        edges += _closest_pairs(parts, index, backend)
    return np.concatenate(edges), int(count)


def _closest_pairs(parts: np.ndarray, index: PairIndex, backend: Backend) -> list[np.ndarray]:
    """Each part is searched from the rows of the smaller ones, so that the largest asks nothing."""
    sizes, pairs = np.bincount(parts), []
    order = np.lexsort((parts, sizes[parts]))
    sizes.sort()
    starts = np.cumsum(sizes) - sizes
    for number in range(1, len(sizes)):
        start = starts[number]
        members, others = order[start : start + sizes[number]], order[:start]
        distances, nearest = _nearest_members(others, members, index, backend)
        least = np.repeat(np.minimum.reduceat(distances, starts[:number]), sizes[:number])
        at_least = np.flatnonzero(distances == least)
        best = at_least[np.searchsorted(at_least, starts[:number])]
        pairs.append(np.column_stack([others[best], members[nearest[best]]]))
    return pairs


def _nearest_members(
    rows: np.ndarray, members: np.ndarray, index: PairIndex, backend: Backend
) -> tuple[np.ndarray, np.ndarray]:
    """For each of the rows, a value that rises with the distance to its nearest member, and that member's place."""
    if index.points is not None:
        part = open_index(given_rows(index, members, backend), backend, index.metric)
        found = part.neighbors(1, index.points, backend.asarray(rows))
        return to_host(found.reduced)[:, 0], to_host(found.rows)[:, 0]
    distances, nearest = np.empty(len(rows)), np.empty(len(rows), np.int64)
    for start in range(0, len(rows), step := max(BLOCK_VALUES // len(members), 1)):
        block = to_host(index.distances(rows[start : start + step], members))
        distances[start : start + step], nearest[start : start + step] = block.min(axis=1), block.argmin(axis=1)
    return distances, nearest
