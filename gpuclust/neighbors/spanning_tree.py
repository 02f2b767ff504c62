"""Minimum spanning trees of indexed rows, under mutual reachability or plain distance.

The edge between rows i and j weighs max(d(i, j), core[i], core[j]), all as reduced distances. In a round of Boruvka's
method, most components find their lightest edge in the kNN graph. Each row also has a lower bound on its unlisted
edges, which only rises, and the device searches just the rows whose bound is below their component's best edge.

Among edges of equal weight a listed one wins, then the lower row. Searches may give up on different rows from run
to run, but never on one that this rule could choose, so the tree is always the same.

That search is quadratic in many dimensions. A large graph that the caller gives is completed by sampled_edges.py.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.pairs_protocol import PairIndex, Progress, quiet
from gpuclust.backend.protocol import Backend
from gpuclust.backend.routes import take_route
from gpuclust.host.jit import kernel
from gpuclust.host.threads import map_rows
from gpuclust.neighbors.core_graph import CoreGraph, core_graph
from gpuclust.neighbors.index import capabilities, has_coordinates
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.neighbors.sampled_edges import SampledSearch, offer_to_both_ends
from gpuclust.structures.spanning_tree import Edges, boruvka

# The exact search for unlisted edges is cheap up to this many rows, or, by a tree search, this many features.
MAX_EXACT_ROWS, MAX_EXACT_FEATURES = 8192, 8


class _Best(NamedTuple):
    """The lightest edge that is known out of each row's component, among some kind of edges from that row."""

    rows: np.ndarray  # the far end, or -1
    weights: np.ndarray


def spanning_tree(
    index: PairIndex, backend: Backend, min_samples: int = 1, progress: Progress = quiet, graph: KnnGraph | None = None
) -> Edges:
    """The n - 1 edges of a minimum spanning tree, on the host, in no order, with distances for weights.

    A row's core distance is that to its `min_samples`-th nearest row, counting itself: 1 gives plain distances.
    Parts that no finite distance joins are joined at infinity. `linkage_from_edges(*tree)` is single linkage.
    The tree is exact unless it is built on a given `graph`.
    """
    near = core_graph(index, backend, min_samples, graph, progress=lambda fraction: progress(fraction / 2))
    tree = reachability_tree(index, backend, near, lambda fraction: progress(fraction / 2))
    return tree._replace(weights=index.metric.distance(tree.weights))


def reachability_tree(index: PairIndex, backend: Backend, near: CoreGraph, progress: Progress) -> Edges:
    """`spanning_tree` for any core distances, with reduced distances for weights."""
    if near.given and index.metric.squares and has_coordinates(index):
        cheap = index.size <= MAX_EXACT_ROWS or index.points.shape[1] <= MAX_EXACT_FEATURES
        if take_route("spanning_tree", "exact" if cheap else "sampled", ("exact", "sampled")) == "sampled":
            return boruvka(index.size, SampledSearch(index, backend, near), progress)
    return boruvka(index.size, _ExactSearch(index, backend, near), progress)


class _ExactSearch:
    def __init__(self, index: PairIndex, backend: Backend, near: CoreGraph) -> None:
        n, graph = index.size, near.graph
        self.index, self.backend, self.near = index, backend, near
        self.device_core = backend.asarray(near.core)
        if graph.k == n - 1:
            bounds = np.full(n, np.inf)
        else:
            # An approximate list may lack a row that is nearer than its last one.
            bounds = np.maximum(near.core, graph.distances[:, -1] if graph.recall == 1 else 0)
            if capabilities(index).geometric:
                # A copy of a lower row joins it in the first round, and has no edge that the lower row lacks.
                bounds[(graph.distances[:, 0] == 0) & (graph.indices[:, 0] < np.arange(n))] = np.inf
        # A row that points at itself is stale, and gets its first edge as it will get later ones.
        self.listed = _Best(np.arange(n), np.empty(n))
        self.searched = _Best(np.full(n, -1), bounds)

    def __call__(self, components: np.ndarray, sizes: np.ndarray, lightest: Edges) -> None:
        n, graph, searched, to_device = len(components), self.near.graph, self.searched, self.backend.asarray
        lists = graph.indices, graph.distances, self.near.core
        map_rows(lambda start, stop: _renew_listed(*lists, components, start, stop, self.listed), n, 20 + 4 * graph.k)
        _offer(self.listed, components, lightest)
        if self.near.given:
            offer_to_both_ends(*lists, components, lightest)
        ceilings, rows = np.empty(n), np.empty(n, np.int64)
        rows = rows[: _rows_to_search(searched, components, lightest.weights, int(sizes.argmax()), ceilings, rows)]
        if len(rows):
            found = self.index.nearest_other(
                to_device(components), self.device_core, to_device(rows), to_device(ceilings)
            )
            searched.rows[rows] = to_host(found.rows)
            searched.weights[rows] = np.maximum(searched.weights[rows], to_host(found.reduced))
        _offer(searched, components, lightest)


@kernel(allocates=False)
def _renew_listed(
    indices: np.ndarray,
    reduced: np.ndarray,
    core: np.ndarray,
    components: np.ndarray,
    start: int,
    stop: int,
    listed: _Best,
) -> None:
    """Replace the edges that now lie inside a component by the lightest listed ones that leave it, nearest first."""
    for i in range(start, stop):
        own = components[i]
        if listed.rows[i] < 0 or components[listed.rows[i]] != own:
            continue
        best, least = -1, np.inf
        for place in range(indices.shape[1]):
            bound = max(reduced[i, place], core[i])
            if bound >= least:
                break
            j = indices[i, place]
            if components[j] != own and max(bound, core[j]) < least:
                best, least = j, max(bound, core[j])
        listed.rows[i], listed.weights[i] = best, least


@kernel(allocates=False)
def _offer(best: _Best, components: np.ndarray, lightest: Edges) -> None:
    for i in range(len(components)):
        own = components[i]
        if best.rows[i] >= 0 and best.weights[i] < lightest.weights[own]:
            lightest.first[own], lightest.second[own], lightest.weights[own] = i, best.rows[i], best.weights[i]


@kernel(allocates=False)
def _rows_to_search(
    searched: _Best, components: np.ndarray, listed: np.ndarray, largest: int, ceilings: np.ndarray, out: np.ndarray
) -> int:
    """List the rows that could beat their component's `listed` weight, and match its best searched edge."""
    for own in range(len(listed)):
        ceilings[own] = listed[own]
    for i in range(len(components)):
        own, j = components[i], searched.rows[i]
        if j >= 0 and components[j] == own:
            searched.rows[i] = -1
        elif j >= 0:
            ceilings[own] = min(ceilings[own], searched.weights[i])
    count = 0
    for i in range(len(components)):
        own, bound = components[i], searched.weights[i]
        out[count] = i
        count += (searched.rows[i] < 0) & (own != largest) & (bound < listed[own]) & (bound <= ceilings[own])
    return count
