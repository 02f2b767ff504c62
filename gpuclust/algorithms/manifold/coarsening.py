"""Coarsening a graph, by merging every node with the neighbour to which it is most strongly tied."""

from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gpuclust.algorithms.community.leiden_steps import Graph as WeightedGraph
from gpuclust.algorithms.community.leiden_steps import aggregate
from gpuclust.backend.sparse_protocol import Csr
from gpuclust.host.grouping import renumber
from gpuclust.host.jit import kernel
from gpuclust.host.threads import map_rows

COARSEST = 300  # nodes, which are few enough to find their places from a rough start
MAX_KEPT_FRACTION = 0.8  # of the nodes; a merge that keeps more has run out of edges


class Graph(NamedTuple):
    """A symmetric graph as CSR arrays."""

    starts: np.ndarray  # int64
    targets: np.ndarray  # int32
    weights: np.ndarray  # float32
    masses: np.ndarray  # float32: the rows that each node stands for

    @property
    def n(self) -> int:
        return len(self.masses)

    @classmethod
    def of(cls, matrix: scipy.sparse.csr_matrix) -> "Graph":
        """This drops any stored zeros from `matrix`, as `aggregate` needs positive weights."""
        matrix.eliminate_zeros()
        masses = np.ones(matrix.shape[0], np.float32)
        return cls(matrix.indptr.astype(np.int64), matrix.indices.astype(np.int32, copy=False), matrix.data, masses)


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable argsort of keys below 2^32. NumPy sorts plain integers several times faster than it argsorts."""
    packed = keys.astype(np.uint64) << np.uint64(32) | np.arange(len(keys), dtype=np.uint64)
    packed.sort()
    return packed.astype(np.int32)


def coarsen(graph: Graph, levels: np.ndarray) -> tuple[list[Graph], list[np.ndarray]]:
    """Ever smaller graphs, from `graph` on, and for each but the last the node of the next that its nodes go into.

    `levels` are (levels, n) int32 labels, coarse to fine. Nodes merge within the clusters of the finest level until
    each of those is one node, then within those of the next. Negative labels are noise, which is not made one node.
    """
    graphs, parents = [graph], []
    delegates = np.arange(graph.n)  # a row of each node, whose labels stand for the node's

    def descend(groups: np.ndarray) -> None:
        nonlocal delegates
        graphs.append(contract(graphs[-1], groups))
        parents.append(groups)
        members = np.empty(graphs[-1].n, np.intp)
        members[groups] = delegates
        delegates = members

    def merge_within(labels: np.ndarray, enough: int) -> None:
        while graphs[-1].n > enough:
            groups = merge_neighbors(graphs[-1], labels[delegates])
            if groups.max() >= MAX_KEPT_FRACTION * len(groups):
                return
            descend(groups)

    for labels in levels[::-1]:
        merge_within(labels, 4 * len(np.unique(labels[delegates])))
        keys = np.where(labels[delegates] < 0, -1 - delegates, labels[delegates])
        clusters, groups = np.unique(keys, return_inverse=True)
        if 1 < len(clusters) < len(groups):
            descend(groups.astype(np.int32))
    merge_within(np.zeros(graph.n, np.int32), COARSEST)
    return graphs, parents


def merge_neighbors(graph: Graph, clusters: np.ndarray) -> np.ndarray:
    """The group of each node, from 0, once each has joined its best neighbour in its own cluster (int32 labels)."""
    best = np.empty(graph.n, np.int32)
    map_rows(lambda *nodes: _choose(*graph, clusters, best, *nodes), graph.n, 8 * len(graph.targets) / graph.n)
    # The score is symmetric and ties go to the lower node, so choices end in a pair, whose lower node is the root.
    # Rounding can make a longer cycle, which only splits a group.
    nodes = np.arange(graph.n, dtype=np.int32)
    roots = np.where((best[best] == nodes) & (nodes < best), nodes, best)
    for _ in range(graph.n.bit_length()):
        roots, before = roots[roots], roots
        if np.array_equal(roots, before):
            break
    return renumber(roots)


def contract(graph: Graph, groups: np.ndarray) -> Graph:
    """The graph of the groups, with summed weights and masses, and no edges within a group."""
    edges, masses = aggregate(WeightedGraph(Csr(*graph[:3]), graph.masses), groups)
    return Graph(*edges, masses.astype(np.float32))


@kernel(allocates=False)
def _choose(
    starts: Any, targets: Any, weights: Any, masses: Any, clusters: Any, best: Any, start: int, stop: int
) -> None:
    """Weights count relative to both masses, which keeps the groups of similar size."""
    for node in range(start, stop):
        chosen, highest = node, 0.0
        for edge in range(starts[node], starts[node + 1]):
            other = targets[edge]
            score = weights[edge] / (masses[node] * masses[other])
            if (score > highest or (score == highest and other < chosen)) and clusters[other] == clusters[node]:
                chosen, highest = other, score
        best[node] = chosen
