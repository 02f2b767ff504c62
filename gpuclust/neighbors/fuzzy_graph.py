"""UMAP's weights on a kNN graph: the fuzzy simplicial set of McInnes, Healy and Melville (arXiv 1802.03426).

Row i gives its neighbour j the weight exp(-max(0, d_ij - rho_i) / sigma_i). rho_i is the distance to its nearest
neighbour that is no copy of it, and the bandwidth sigma_i makes its weights sum to log2(n_neighbors).
"""

from typing import Any

import numpy as np
import scipy.sparse

from gpuclust.config import thread_count
from gpuclust.host import simd
from gpuclust.host.jit import kernel
from gpuclust.host.threads import map_blocks, map_rows
from gpuclust.neighbors.knn_graph import KnnGraph

MIN_BANDWIDTH = 1e-3  # as a fraction of a row's mean distance; ties and copies would otherwise drive it to 0
MAX_EXPONENT = 40.0  # so that no weight, nor a product of two, underflows in float32


def fuzzy_graph(graph: KnnGraph, local_connectivity: float = 1.0, mix_ratio: float = 1.0) -> scipy.sparse.csr_matrix:
    """The symmetric (n, n) float32 weights of a set's own graph, in (0, 1], with sorted columns and no diagonal.

    A graph of k neighbours stands for umap-learn's `n_neighbors=k + 1`, which counts the row itself. Directed
    weights a and b become a + b - ab (their union) if `mix_ratio` is 1, and ab (their intersection) if it is 0.
    """
    graph = graph.to_host()
    n, k = graph.indices.shape
    weights = directed_weights(graph.distances, np.log2(k + 1), local_connectivity)
    indices, columns = np.ascontiguousarray(graph.indices, np.int32), np.empty((n, k), np.int32)
    map_rows(lambda start, stop: _sort_rows(indices, columns, weights, np.empty(k, np.float32), start, stop), n, 20 * k)
    edges = (columns, weights, *_transpose(columns, weights), float(mix_ratio))

    starts = np.zeros(n + 1, np.int64)
    map_rows(lambda *rows: _merge(*edges, starts, columns[0, :0], weights[0, :0], *rows), n, 20 * k)
    np.cumsum(starts, out=starts)
    merged = np.empty(starts[-1], np.int32), np.empty(starts[-1], np.float32)
    if starts[-1]:
        map_rows(lambda *rows: _merge(*edges, starts, *merged, *rows), n, 20 * k)
    return scipy.sparse.csr_matrix((merged[1], merged[0], starts), shape=(n, n))


def directed_weights(distances: np.ndarray, total: float, local_connectivity: float = 1.0) -> np.ndarray:
    """The float32 weights of (m, k) ascending distances. Each row's sum to `total`, unless ties make that too few.

    rho is the distance to neighbour number `local_connectivity`, copies aside, and is interpolated for a fraction.
    """
    distances = np.ascontiguousarray(distances, np.float32)
    m, k = distances.shape
    weights = np.empty((m, k), np.float32)

    def task(start: int, stop: int) -> None:
        scratch = np.zeros((3, -(-k // 8) * 8), np.float32)
        scratch[0, :k] = 1
        _weigh(distances, float(total), float(local_connectivity), weights, *scratch, start, stop)

    map_rows(task, m, 300 + 20 * k)
    return weights


@kernel(allocates=False)
def _exp_of_negative(x: Any) -> Any:
    """exp(-x) in each lane, for x >= 0, as the 64th power of a Taylor polynomial at x / 64."""
    small = simd.minimum(x, simd.splat(np.float32(MAX_EXPONENT))) * simd.splat(np.float32(-1 / 64))
    value = one = simd.splat(np.float32(1))
    for term in range(6, 0, -1):
        value = one + value * (small * simd.splat(np.float32(1 / term)))
    for _ in range(6):
        value = value * value
    return value


@kernel(allocates=False)
def _weigh(
    distances: Any, total: float, local: float, weights: Any, used: Any, gaps: Any, terms: Any, start: int, stop: int
) -> None:
    k = distances.shape[1]
    for row in range(start, stop):
        copies, mean = 0, 0.0
        for j in range(k):
            copies += distances[row, j] == 0
            mean += distances[row, j] / k
        above = copies + int(local)
        low = distances[row, min(above, k) - 1] if above else 0.0
        rho = low + (local - int(local)) * (distances[row, min(above, k - 1)] - low)
        unit = 1 / mean if mean > 0 else 0.0
        for j in range(k):
            gaps[j] = max(distances[row, j] - rho, 0.0) * unit
        # The log of the sum is convex in 1 / sigma, so Newton's steps from 0 rise to the root and never pass it.
        rate = 0.0
        for _ in range(64):
            sums = slopes = simd.splat(np.float32(0))
            for j in range(0, len(gaps), 8):
                gap = simd.load(gaps, j)
                term = _exp_of_negative(gap * simd.splat(np.float32(rate))) * simd.load(used, j)
                simd.store(terms, j, term)
                sums = sums + term
                slopes = slopes + term * gap
            mass, slope = simd.lane_sum(sums), simd.lane_sum(slopes)
            if mass <= total * 1.0001 or slope == 0 or rate == 1 / MIN_BANDWIDTH:
                break
            rate = min(rate + np.log(mass / total) * mass / slope, 1 / MIN_BANDWIDTH)
        for j in range(k):
            weights[row, j] = terms[j]


@kernel(allocates=False)
def _sort_rows(indices: Any, columns: Any, weights: Any, scratch: Any, start: int, stop: int) -> None:
    """Order each row's edges by column. Counting an entry's rank is quadratic, but has no branch to mispredict."""
    k = indices.shape[1]
    for row in range(start, stop):
        for j in range(k):
            scratch[j] = weights[row, j]
            columns[row, j] = -1
        for j in range(k):
            column, rank = indices[row, j], 0
            for other in range(k):
                rank += indices[row, other] < column
            while columns[row, rank] >= 0:  # only if a given graph lists a neighbour twice
                rank += 1
            columns[row, rank] = column
            weights[row, rank] = scratch[j]


def _transpose(columns: np.ndarray, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The incoming edges as CSR arrays, by a stable counting sort, whose result is the same for any blocks."""
    n, k = columns.shape
    size = -(-n // min(thread_count(), k, 1 + n * k // 100_000))
    cursors = np.zeros((-(-n // size), n), np.int64)
    map_blocks(lambda start, stop: _count(columns[start:stop].ravel(), cursors[start // size]), n, size)
    starts = np.concatenate([[0], np.cumsum(cursors.sum(axis=0))])
    first = starts[:-1].copy()
    for block in cursors:
        block[:], first = first, first + block
    incoming = np.empty(n * k, np.int32), np.empty(n * k, np.float32)
    map_blocks(lambda start, stop: _scatter(columns, weights, cursors[start // size], *incoming, start, stop), n, size)
    return starts, *incoming


@kernel(allocates=False)
def _count(columns: Any, counts: Any) -> None:
    for edge in range(len(columns)):
        counts[columns[edge]] += 1


@kernel(allocates=False)
def _scatter(columns: Any, weights: Any, cursors: Any, sources: Any, values: Any, start: int, stop: int) -> None:
    for row in range(start, stop):
        for j in range(columns.shape[1]):
            place = cursors[columns[row, j]]
            cursors[columns[row, j]] = place + 1
            sources[place] = row
            values[place] = weights[row, j]


@kernel(allocates=False)
def _merge(
    columns: Any,
    weights: Any,
    in_starts: Any,
    in_columns: Any,
    in_weights: Any,
    mix_ratio: float,
    starts: Any,
    merged_columns: Any,
    merged_weights: Any,
    start: int,
    stop: int,
) -> None:
    """Merge each row's outgoing and incoming edges. Given empty outputs, only count them, into starts[row + 1]."""
    n, k = columns.shape
    counting = len(merged_columns) == 0
    for row in range(start, stop):
        outgoing, incoming, end = 0, in_starts[row], in_starts[row + 1]
        place = 0 if counting else starts[row]
        while outgoing < k or incoming < end:
            target = columns[row, outgoing] if outgoing < k else n
            source = in_columns[incoming] if incoming < end else n
            # Both weights are read, and one masked, so that the choice needs no branch.
            a = np.float64(weights[row, min(outgoing, k - 1)]) * (target <= source)
            b = np.float64(in_weights[max(min(incoming, end - 1), 0)]) * (source <= target)
            outgoing += target <= source
            incoming += source <= target
            weight = np.float32(mix_ratio * (a + b - a * b) + (1 - mix_ratio) * (a * b))
            if weight > 0 and min(target, source) != row:
                if not counting:
                    merged_columns[place] = min(target, source)
                    merged_weights[place] = weight
                place += 1
        if counting:
            starts[row + 1] = place
