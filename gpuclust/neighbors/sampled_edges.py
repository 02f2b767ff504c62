"""A round of Boruvka's method on a kNN graph that may be approximate or disconnected, in near-linear time.

Each component starts from its lightest listed edge, whichever end lists it. That edge is not trusted if it is longer
than the component's typical listed edge: two tight clusters list only their own rows, however near they are to each
other. Such an isolated component looks for a lighter edge in a sample of the rows, and then moves both ends of that
edge along the graph while it gets lighter. Every edge has its true weight, so the tree errs only by being heavier.
"""

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.backend.protocol import Backend
from gpuclust.backend.routes import take_route
from gpuclust.host.jit import kernel
from gpuclust.neighbors.core_graph import CoreGraph
from gpuclust.neighbors.graph import neighbor_graph
from gpuclust.structures.spanning_tree import Edges

# Rows sampled from the isolated components, and again from the others.
SAMPLE_ROWS = 4096
# With more isolated components than this, one row stands for each, and its nearest CANDIDATES rows are tried.
MAX_BRUTE_FORCE, CANDIDATES = 512, 6
# The most moves of the ends of an edge, and the edges that move at once.
MAX_MOVES, EDGES_AT_ONCE = 200, 4096


class SampledSearch:
    """An `EdgeSearch` for a metric whose reduced distance is the squared distance between the Points."""

    def __init__(self, index: PairIndex, backend: Backend, near: CoreGraph) -> None:
        self.index, self.backend = index, backend
        self.graph, self.core = near.graph, near.core
        self.typical = np.maximum(near.core, near.graph.distances[:, near.graph.k // 2])
        self.random = np.random.default_rng(0)
        self.found: list[Edges] = []

    def __call__(self, components: np.ndarray, sizes: np.ndarray, lightest: Edges) -> None:
        offer_to_both_ends(self.graph.indices, self.graph.distances, self.core, components, lightest)
        # In a component of at most k rows, every row lists a row outside it.
        isolated = (sizes > self.graph.k) & (lightest.weights * sizes > np.bincount(components, self.typical))
        isolated |= lightest.first < 0
        isolated[sizes.argmax()] = False
        if isolated.any():
            first, second = self._sample_edges(components, sizes, isolated)
            for start in range(0, len(first), EDGES_AT_ONCE):
                block = slice(start, start + EDGES_AT_ONCE)
                self.found.append(self._shorten(first[block], second[block], components))
        # Edges of earlier rounds were found for smaller components, which a sample represents better.
        for edges in self.found:
            _offer_edges(edges, components, lightest)

    def _sample_edges(
        self, components: np.ndarray, sizes: np.ndarray, isolated: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Short edges out of each isolated component, between sampled rows."""
        n, count = len(components), int(isolated.sum())
        members = np.zeros(len(sizes), np.int64)
        np.maximum.at(members, components, np.arange(n))
        others = np.flatnonzero(~isolated[components])
        others = self.random.choice(others, min(len(others), max(SAMPLE_ROWS, count)), replace=False)
        preferred = "brute_force" if count <= MAX_BRUTE_FORCE else "knn_graph"
        if take_route("spanning_tree.sample", preferred, ("brute_force", "knn_graph")) == "knn_graph":
            sample = np.concatenate([members[isolated], others])
            k = min(CANDIDATES, len(sample) - 1)
            found = neighbor_graph(self._rows(sample), k, self.index.metric, device=self.backend.name)
            return np.repeat(sample[:count], k), sample[to_host(found.indices)[:count].ravel()]
        drawn = self.random.random(n) < (isolated * SAMPLE_ROWS / (count * sizes))[components]
        drawn[members[isolated]] = True
        return self._lightest_in_sample(np.flatnonzero(drawn), others, components)

    def _lightest_in_sample(
        self, queries: np.ndarray, others: np.ndarray, components: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each component with rows in `queries`, its lightest edge to a row of `queries` or `others`."""
        backend, metric, sample = self.backend, self.index.metric, np.concatenate([queries, others])
        index = backend.pairs.index(backend.points(self._rows(sample), metric.unit_rows), metric)
        groups = np.unique(components[sample], return_inverse=True)[1]
        arguments = groups, self.core[sample], np.arange(len(queries)), np.full(len(sample), np.inf)
        weights, found = map(to_host, index.nearest_other(*map(backend.asarray, arguments)))
        order = np.argsort(np.where(found < 0, np.inf, weights), kind="stable")
        best = order[np.unique(groups[order], return_index=True)[1]]
        return queries[best], sample[found[best]]

    def _shorten(self, first: np.ndarray, second: np.ndarray, components: np.ndarray) -> Edges:
        """Greedy descent: in turn, each end moves to the best of its listed rows, until neither gains.

        The first end stays in its component, and the second outside it.
        """
        edges = Edges(first, second, self._weigh(first, second[:, None])[:, 0])
        active, failures = np.arange(len(first)), np.zeros(len(first), np.int64)
        for move in range(MAX_MOVES):
            fixed, moving = (second, first) if move % 2 else (first, second)
            candidates = self.graph.indices[moving[active]]
            weights = self._weigh(fixed[active], candidates)
            inside = components[candidates] == components[first[active], None]
            weights[~inside if moving is first else inside] = np.inf
            best = np.arange(len(active)), weights.argmin(axis=1)
            gains = weights[best] < edges.weights[active]
            moving[active[gains]] = candidates[best][gains]
            edges.weights[active[gains]] = weights[best][gains]
            failures[active] = np.where(gains, 0, failures[active] + 1)
            active = active[failures[active] < 2]
            if not len(active):
                break
        return edges

    def _weigh(self, rows: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """The weights of the edges from each row to its line of candidates."""
        points, to_device = self.index.points, self.backend.asarray
        places = np.repeat(np.arange(len(rows), dtype=np.int32), candidates.shape[1])
        reduced = points.squared_to(points.take(to_device(rows)), to_device(places), to_device(candidates.ravel()))
        cores = np.maximum(self.core[rows, None], self.core[candidates])
        return np.maximum(to_host(reduced).reshape(candidates.shape), cores)

    def _rows(self, sample: np.ndarray) -> np.ndarray:
        return self.index.points.values[self.backend.asarray(sample)]


@kernel(allocates=False, forceinline=True)
def _offer_edge(lightest: Edges, component: int, inside: int, outside: int, weight: float) -> None:
    if weight < lightest.weights[component]:
        lightest.first[component], lightest.second[component], lightest.weights[component] = inside, outside, weight


@kernel(allocates=False)
def _offer_edges(edges: Edges, components: np.ndarray, lightest: Edges) -> None:
    for e in range(len(edges.weights)):
        i, j = edges.first[e], edges.second[e]
        if components[i] != components[j]:
            _offer_edge(lightest, components[i], i, j, edges.weights[e])
            _offer_edge(lightest, components[j], j, i, edges.weights[e])


@kernel(allocates=False)
def offer_to_both_ends(
    indices: np.ndarray, reduced: np.ndarray, core: np.ndarray, components: np.ndarray, lightest: Edges
) -> None:
    """Offer each listed edge between two components to both of them."""
    for i in range(len(indices)):
        own = components[i]
        for place in range(indices.shape[1]):
            j = indices[i, place]
            if components[j] != own:
                weight = max(reduced[i, place], max(core[i], core[j]))
                _offer_edge(lightest, own, i, j, weight)
                _offer_edge(lightest, components[j], j, i, weight)
