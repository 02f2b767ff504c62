"""The Leiden algorithm for modularity (Traag, Waltman and van Eck, 2019): move nodes, refine, aggregate, repeat.

Every step is parallel, and none depends on the number of threads. Moves are proposed for a batch of nodes from a
state that no thread changes, and then applied in order. Communities are refined and aggregated independently.
Refinement is greedy, as in GVE-Leiden (Sahu, 2023). It all runs on the host.
"""

from __future__ import annotations

import threading
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.sparse

from gpuclust.algorithms.community import leiden_kernels as kernels
from gpuclust.backend.routes import take_route
from gpuclust.backend.sparse_protocol import Csr
from gpuclust.host.grouping import group_by_label, renumber
from gpuclust.host.threads import map_rows

# A sweep over the nodes has this many batches, so few of a node's neighbours move at the same time as it does.
BATCHES = 8
# A sweep over fewer edges than this moves one node at a time: its batches would not pay for waking threads.
MIN_PARALLEL_EDGES = 400_000
# Sweeps end when one adds less than this to the modularity. Later levels and iterations pick up the rest.
TOLERANCE, MAX_SWEEPS = 1e-3, 20
MIN_RUNS, MAX_RUN = 2048, 32
EDGE_CYCLES = 12


class Graph(NamedTuple):
    """A symmetric graph on the host. A node's edge to itself counts in its mass alone."""

    edges: Csr  # positive float32 weights
    masses: np.ndarray  # float64 weighted degrees

    @classmethod
    def from_sparse(cls, matrix: Any) -> Graph:
        """From a symmetric SciPy matrix of weights that are not negative, which is left unchanged."""
        loops = matrix.diagonal()
        if loops.any():
            matrix = matrix - scipy.sparse.diags(loops, dtype=loops.dtype)
        matrix = scipy.sparse.csr_matrix(matrix, dtype=np.float32)
        if not matrix.data.all():
            matrix = matrix.copy()
            matrix.eliminate_zeros()
        graph = cls(Csr.from_scipy(matrix), loops)
        return graph._replace(masses=graph.degrees() + loops)

    @property
    def size(self) -> int:
        return len(self.masses)

    def degrees(self) -> np.ndarray:
        """The weight of each node's edges to other nodes."""
        return weight_inside(self.edges, np.zeros(self.size, np.int32))

    @property
    def mean_edges(self) -> float:
        """The mean number of edges of a node."""
        return len(self.edges.columns) / self.size


def weight_inside(edges: Csr, labels: np.ndarray) -> np.ndarray:
    """The weight of each node's edges to nodes with the same int32 label."""
    inside = np.empty(len(labels))
    map_rows(partial(kernels.sum_rows, tuple(edges), labels, inside), len(labels), 4 * len(edges.columns) / len(labels))
    return inside


def modularity(graph: Graph, labels: np.ndarray, resolution: float = 1.0) -> float:
    """The fraction of the weight that lies inside communities, less `resolution` times what chance would put there."""
    total = graph.masses.sum()
    if total == 0:
        return 0.0
    between = graph.degrees().sum() - weight_inside(graph.edges, labels).sum()
    return float(1 - between / total - resolution * ((np.bincount(labels, graph.masses) / total) ** 2).sum())


def leiden(graph: Graph, resolution: float, random: np.random.Generator, iterations: int = 2) -> np.ndarray:
    """Connected communities as int32 labels 0, 1, ... Each iteration starts from the last."""
    labels = np.arange(graph.size, dtype=np.int32)
    penalty = resolution / (graph.masses.sum() or 1.0)
    scratch = _Scratch(graph.size)
    for iteration in range(iterations):
        # Weak communities take many small steps to find, and a small gain is a larger part of their modularity.
        tolerance = TOLERANCE * (modularity(graph, labels, resolution) ** 2 if iteration else 1)
        labels = _iterate(graph, penalty, tolerance, labels, random, scratch)
    return labels


def aggregate(graph: Graph, labels: np.ndarray, scratch: _Scratch | None = None) -> Graph:
    """The graph with a node for each of the int32 labels 0, 1, ..., all of which occur."""
    members, bounds = group_by_label(labels, int(labels.max()) + 1)
    count = len(bounds) - 1
    space = scratch or _Scratch(count)
    edges_before = np.concatenate([[0], np.cumsum(np.diff(graph.edges.starts)[members])])[bounds]

    def merge(start: int, stop: int) -> tuple[np.ndarray, ...]:
        room = min(edges_before[stop] - edges_before[start], (stop - start) * count)
        degrees, columns, weights = out = np.empty(stop - start, np.int64), np.empty(room, "i4"), np.empty(room, "f4")
        filled = kernels.merge_edges(tuple(graph.edges), labels, members, bounds[start : stop + 1], out, space.arrays)
        return degrees, columns[:filled], weights[:filled]

    blocks = map_rows(merge, count, EDGE_CYCLES * len(graph.edges.columns) / count)
    degrees, columns, weights = map(np.concatenate, zip(*blocks, strict=True))
    return Graph(Csr(np.concatenate([[0], np.cumsum(degrees)]), columns, weights), np.bincount(labels, graph.masses))


class _Scratch(threading.local):
    """The kernels' scratch space, made once for each thread that asks."""

    def __init__(self, size: int) -> None:
        self.arrays = np.zeros(size), np.empty(size + 1, np.int32)


def _iterate(
    graph: Graph, penalty: float, tolerance: float, labels: np.ndarray, random: np.random.Generator, scratch: _Scratch
) -> np.ndarray:
    """The result is the nodes of the last graph. Each is a union of connected parts along edges, so it is connected."""
    node_of_row = np.arange(graph.size, dtype=np.int32)
    while True:
        order = _visiting_order(graph.size, random)
        _move_nodes(graph, penalty, tolerance, labels, order, scratch)
        labels = renumber(labels)
        parts = _refine(graph, penalty, labels, order, scratch)
        count = int(parts.max()) + 1
        if count == graph.size:
            return node_of_row
        node_of_row = parts[node_of_row]
        graph = aggregate(graph, parts, scratch)
        of_parts = np.empty(count, np.int32)
        of_parts[parts] = labels
        labels = of_parts


def _visiting_order(n: int, random: np.random.Generator) -> np.ndarray:
    """All nodes, as short runs of consecutive ones in a random order. A run's edges lie together in memory."""
    run = min(max(n // MIN_RUNS, 1), MAX_RUN)
    order = (random.permutation(-(-n // run))[:, None] * run + np.arange(run)).ravel()
    return order[order < n].astype(np.int32)


def _move_nodes(
    graph: Graph, penalty: float, tolerance: float, labels: np.ndarray, order: np.ndarray, scratch: _Scratch
) -> None:
    """Improve `labels` in place. After the first sweep, only the neighbours of nodes that moved are visited."""
    n, edges, masses = graph.size, tuple(graph.edges), graph.masses
    totals, sizes = np.bincount(labels, masses, n), np.bincount(labels, minlength=n)
    communities = kernels.Communities(masses, penalty, labels, totals, sizes)
    revisit = np.zeros(n, bool)
    moves = kernels.Moves(np.empty(n, np.int32), np.empty(n), revisit)

    def propose(batch: np.ndarray, start: int, stop: int) -> None:
        kernels.propose_moves(edges, communities, batch[start:stop], moves, scratch.arrays)

    nodes, enough = order, tolerance * masses.sum() / 2
    for _ in range(MAX_SWEEPS):
        preferred = "batches" if len(nodes) * graph.mean_edges >= MIN_PARALLEL_EDGES else "in turn"
        if take_route("leiden moves", preferred, ("batches", "in turn")) == "in turn":
            gained = kernels.move_in_turn(edges, communities, nodes, moves, scratch.arrays)
        else:
            gained = 0.0
            for batch in np.array_split(nodes, BATCHES):
                map_rows(partial(propose, batch), len(batch), EDGE_CYCLES * graph.mean_edges)
                gained += kernels.apply_moves(communities, batch, moves)
        if gained <= enough:
            return
        nodes = order[revisit[order]]
        revisit[:] = False


def _refine(graph: Graph, penalty: float, labels: np.ndarray, order: np.ndarray, scratch: _Scratch) -> np.ndarray:
    """Labels of small connected parts of the communities."""
    places, bounds = group_by_label(labels[order], int(labels.max()) + 1)
    members = order[places]
    parts = np.arange(graph.size, dtype=np.int32)
    state = parts, graph.masses.copy(), np.ones(graph.size, bool)

    def refine(start: int, stop: int) -> None:
        first, last = bounds[np.searchsorted(bounds, [start, stop])]  # The communities that begin in this range.
        kernels.refine(tuple(graph.edges), graph.masses, penalty, labels, members[first:last], *state, scratch.arrays)

    map_rows(refine, graph.size, EDGE_CYCLES * graph.mean_edges)
    return renumber(parts)
