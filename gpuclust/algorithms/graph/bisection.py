"""Multilevel graph bisection (Karypis and Kumar, 1998), for the platforms where METIS has no wheel.

Heavy edges are contracted until the graph is small. A side is grown there from one vertex, and its cut is refined
at each level on the way back.
"""

import heapq

import numpy as np
import scipy.sparse

from gpuclust.host.jit import kernel

COARSEST_VERTICES = 40
INITIAL_TRIES = 5
# A pass of refinement ends after this many moves without a better cut.
PATIENCE = 100


def bisect(graph: scipy.sparse.csr_matrix, max_fraction: float, seed: int) -> np.ndarray:
    """A mask of one side of a light cut, with at most about `max_fraction` of the vertices a side.

    The graph is connected and symmetric, with integer weights and an empty diagonal.
    """
    sizes = np.ones(graph.shape[0], np.int64)
    limit = max(int(max_fraction * len(sizes)), -(-len(sizes) // 2))
    return _bisect(graph, sizes, limit, np.random.default_rng(seed))


def _bisect(graph: scipy.sparse.csr_matrix, sizes: np.ndarray, limit: int, random: np.random.Generator) -> np.ndarray:
    """`sizes` counts the original vertices in each vertex."""
    n, total = len(sizes), int(sizes.sum())
    edges = graph.indptr.astype(np.int64), graph.indices.astype(np.int64), graph.data
    order = random.permutation(n)
    parents = _match(*edges, sizes, order, 2 * total // COARSEST_VERTICES)
    if n > COARSEST_VERTICES and parents.max() < 0.95 * n:
        contraction = scipy.sparse.csr_matrix((np.ones(n, np.int64), parents, np.arange(n + 1)))
        coarse = contraction.T.tocsr() @ graph @ contraction
        sides = [_bisect(coarse, contraction.T @ sizes, limit, random)[parents]]
    else:
        sides = [np.arange(n) == start for start in order[:INITIAL_TRIES]]
        for side in sides:  # Under the tightest limit, refinement grows a side to half of the graph.
            _refine(*edges, sizes, side, -(-total // 2))
    return min(sides, key=lambda side: _refine(*edges, sizes, side, limit))


@kernel
def _match(
    starts: np.ndarray, ends: np.ndarray, weights: np.ndarray, sizes: np.ndarray, order: np.ndarray, max_size: int
) -> np.ndarray:
    """Each vertex's number in the coarser graph, where it is merged with its most heavily linked free neighbour."""
    parents = np.full(len(sizes), -1)
    count = 0
    for vertex in order:
        if parents[vertex] < 0:
            parents[vertex] = count
            partner, heaviest = vertex, 0
            for edge in range(starts[vertex], starts[vertex + 1]):
                other = ends[edge]
                if parents[other] < 0 and weights[edge] > heaviest and sizes[vertex] + sizes[other] <= max_size:
                    partner, heaviest = other, weights[edge]
            parents[partner] = count
            count += 1
    return parents


@kernel
def _refine(
    starts: np.ndarray, ends: np.ndarray, weights: np.ndarray, sizes: np.ndarray, side: np.ndarray, limit: int
) -> tuple[int, int]:
    """Improve `side` in place, after Fiduccia and Mattheyses. Returns the larger side's excess and the cut's weight.

    A pass moves each vertex at most once, the cheapest first and even at a loss, and then returns to its best state.
    """
    n, total = len(sizes), sizes.sum()
    while True:
        costs = np.zeros(n, np.int64)  # what moving each vertex would add to the cut
        heaps = [[(0, 0)][:0], [(0, 0)][:0]]  # each side's vertices at the cut, by cost; Numba needs the type
        cut = held = 0
        for vertex in range(n):
            across = 0
            for edge in range(starts[vertex], starts[vertex + 1]):
                if side[ends[edge]] != side[vertex]:
                    across += weights[edge]
                elif ends[edge] != vertex:  # Contracted edges have become loops.
                    costs[vertex] += weights[edge]
            costs[vertex] -= across
            cut += across * side[vertex]
            held += sizes[vertex] * side[vertex]
            if across:
                heapq.heappush(heaps[int(side[vertex])], (costs[vertex], vertex))

        best = max(held - limit, total - held - limit, 0), cut
        moved_at = np.full(n, -1)
        moves = kept = 0
        while moves - kept < PATIENCE and heaps[0] and heaps[1]:
            too_uneven = max(held, total - held) >= limit
            source = int(2 * held > total if too_uneven else heaps[1][0] < heaps[0][0])
            cost, vertex = heapq.heappop(heaps[source])
            if moved_at[vertex] >= 0 or cost != costs[vertex]:  # The entry is out of date.
                continue
            side[vertex] = not source
            moved_at[vertex] = moves
            moves += 1
            cut += cost
            held += -sizes[vertex] if source else sizes[vertex]
            for edge in range(starts[vertex], starts[vertex + 1]):
                other = ends[edge]
                costs[other] += 2 * weights[edge] if side[other] == side[vertex] else -2 * weights[edge]
                heapq.heappush(heaps[int(side[other])], (costs[other], other))
            state = max(held - limit, total - held - limit, 0), cut
            if state < best:
                best, kept = state, moves
        for vertex in range(n):
            side[vertex] ^= moved_at[vertex] >= kept
        if not kept:
            return best
