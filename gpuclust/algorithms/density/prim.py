"""Prim's algorithm on a sparse graph, on the host: the order of OPTICS' visits, and of HDBSCAN's equal edges.

Both weigh an edge by its distance or a core distance, whichever is greater. The lightest edge across a cut is either
within a core distance, so that one end lists the other among its neighbours, or it is longer than both, and then it
lies in the mutual-reachability spanning tree. So the lists and that tree are all the graph that is needed.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.pairs_protocol import Progress, quiet
from gpuclust.config import require_memory
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined
from gpuclust.host.top_k import precedes
from gpuclust.neighbors.core_graph import CoreGraph
from gpuclust.structures.spanning_tree import Edges

VISITS_BETWEEN_REPORTS = 2**16
UNSEEN, VISITED = -1, -2
# For each entry of a list: itself, its edges both ways, and their weights while they are worked out.
ENTRY_BYTES = 72


class Graph(NamedTuple):
    """The edges from row p are entries starts[p]..starts[p + 1]."""

    starts: np.ndarray  # int64
    targets: np.ndarray  # int64
    weights: np.ndarray  # float64


class Visits(NamedTuple):
    order: np.ndarray  # the rows as they are visited; the rest is by row
    reach: np.ndarray  # the weight of the edge that led to the row, or infinity
    predecessors: np.ndarray  # the row that it came from, or -1

    @classmethod
    def pending(cls, n: int) -> "Visits":
        return cls(np.empty(n, np.int64), np.full(n, np.inf), np.full(n, -1))


class _Heap(NamedTuple):
    """Rows by (key, row), with each row's place in the heap, or UNSEEN or VISITED."""

    rows: np.ndarray
    keys: np.ndarray
    places: np.ndarray


def undirected_graph(near: CoreGraph, tree: Edges, mutual: bool) -> Graph:
    """Every listed pair and tree edge, both ways, weighted by reduced distance or by `mutual` reachability."""
    n, k = near.graph.indices.shape
    require_memory(n * k * ENTRY_BYTES, f"A graph of {n:,} rows with {k} neighbours each", "lower min_samples")
    # An exact list holds every row that is nearer than its last. An approximate one promises nothing.
    radii = np.zeros(n) if near.given else near.graph.distances[:, -1].copy()
    inputs = near.graph.indices, near.graph.distances, near.core if mutual else np.zeros(n), radii, tree
    places = np.zeros(n + 1, np.int64)
    _add_edges(*inputs, Graph(places[1:], np.empty(0, np.int64), np.empty(0)))
    starts = np.cumsum(places)
    graph = Graph(starts, np.empty(starts[-1], np.int64), np.empty(starts[-1]))
    _add_edges(*inputs, graph._replace(starts=starts.copy()))
    return graph


def visit(graph: Graph, progress: Progress = quiet) -> Visits:
    """Always go to the waiting row of least (reach, row), and credit the first visited row that offered that reach."""
    n = len(graph.starts) - 1
    heap, out = _Heap(np.empty(n, np.int64), np.empty(n), np.full(n, UNSEEN)), Visits.pending(n)
    size = lowest = 0
    for start in range(0, n, VISITS_BETWEEN_REPORTS):
        stop = min(start + VISITS_BETWEEN_REPORTS, n)
        size, lowest = _visit(graph, heap, size, lowest, start, stop, out)
        progress((stop - start) / n)
    return out


@inlined
def _add_edge(graph: Graph, p: int, q: int, weight: float) -> None:
    for source, target in ((p, q), (q, p)):
        if len(graph.targets):
            graph.targets[graph.starts[source]], graph.weights[graph.starts[source]] = target, weight
        graph.starts[source] += 1


@kernel(allocates=False)
def _add_edges(
    indices: np.ndarray, reduced: np.ndarray, core: np.ndarray, radii: np.ndarray, tree: Edges, graph: Graph
) -> None:
    """Write each edge at its rows' `starts`, and advance those. A graph with no room just counts."""
    for p in range(len(indices)):
        for place in range(indices.shape[1]):
            q, distance = indices[p, place], reduced[p, place]
            # Padding is no edge. A pair that both rows are sure to list is added from the lower row's list.
            if distance < np.inf and (p < q or distance >= radii[q]):
                _add_edge(graph, p, q, max(distance, max(core[p], core[q])))
    # A tree edge weighs its distance, or else it is within a core distance, and was added with its distance above.
    for edge in range(len(tree.weights)):
        _add_edge(graph, tree.first[edge], tree.second[edge], tree.weights[edge])


@kernel(allocates=False)
def _visit(graph: Graph, heap: _Heap, size: int, lowest: int, start: int, stop: int, out: Visits) -> tuple[int, int]:
    """Make visits start..stop. Returns the heap's size, and a row below which all are visited."""
    for step in range(start, stop):
        if size:
            p, size = heap.rows[0], size - 1
            _sink(heap, size)
        else:
            while heap.places[lowest] == VISITED:
                lowest += 1
            p = lowest
        out.order[step], heap.places[p] = p, VISITED
        for edge in range(graph.starts[p], graph.starts[p + 1]):
            q, weight = graph.targets[edge], graph.weights[edge]
            if weight < out.reach[q] and heap.places[q] != VISITED:
                out.reach[q], out.predecessors[q] = weight, p
                if heap.places[q] == UNSEEN:
                    heap.places[q] = size
                    size += 1
                _rise(heap, heap.places[q], q, weight)
    return size, lowest


@inlined
def _put(heap: _Heap, place: int, row: int, key: float) -> None:
    heap.rows[place], heap.keys[place], heap.places[row] = row, key, place


@inlined
def _rise(heap: _Heap, place: int, row: int, key: float) -> None:
    """Put a row in the hole at `place`, or as far above it as its key allows."""
    while place:
        parent = (place - 1) >> 1
        if precedes(heap.keys[parent], heap.rows[parent], key, row):
            break
        _put(heap, place, heap.rows[parent], heap.keys[parent])
        place = parent
    _put(heap, place, row, key)


@inlined
def _sink(heap: _Heap, size: int) -> None:
    """Move the hole at the top down to a leaf, and fill it with the entry that lies just past the heap's new end."""
    place, child = np.int64(0), np.int64(1)
    while child < size:
        if child + 1 < size:
            child += precedes(heap.keys[child + 1], heap.rows[child + 1], heap.keys[child], heap.rows[child])
        _put(heap, place, heap.rows[child], heap.keys[child])
        place, child = child, 2 * child + 1
    _rise(heap, place, heap.rows[size], heap.keys[size])
