"""The OPTICS ordering, in linear memory. It is sequential, so it runs on the host.

OPTICS is Prim's algorithm with the weight max(core[p], distance(p, q)) from a visited row p, so it needs only the
sparse graph of prim.py, whose edges the device finds. Where distances tie, as on a lattice, that graph may hold just
one of the equal edges, and the ordering, though valid, may not be the one that prefers lower rows. So small inputs,
and middling ones with ties, compare all pairs by brute force instead.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.density.prim import Graph, Visits, undirected_graph, visit
from gpuclust.backend.arrays import to_host
from gpuclust.backend.pairs_protocol import PairIndex, Progress
from gpuclust.backend.protocol import Backend
from gpuclust.backend.routes import take_route
from gpuclust.config import memory_budget
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined
from gpuclust.neighbors.core_graph import CoreGraph, core_graph
from gpuclust.neighbors.index import capabilities, has_coordinates
from gpuclust.neighbors.knn_graph import KnnGraph
from gpuclust.neighbors.spanning_tree import reachability_tree

# Neighbours listed beyond the core distance, so that rows which tie with it are listed too.
SPARE = 4
# The most work, as n^2 (d + 12), for brute force on any input and on one with ties. 4 units take about a cycle.
MAX_WORK, MAX_WORK_IF_TIED = 2e7, 2e10
# scikit-learn rounds distances to 15 decimals, so that most which differ by rounding errors alone tie.
DECIMALS = 1e15
ROUTES = ("brute_force", "graph")
MAX_ROWS_BY_CALLS = 5000


class _Waiting(NamedTuple):
    """The rows that brute force has yet to visit, packed at the start of each array."""

    rows: np.ndarray
    reach: np.ndarray
    predecessors: np.ndarray
    columns: np.ndarray  # (d, n) coordinates, or (0, n) if the index gives the distances


def order_rows(
    index: PairIndex, backend: Backend, given: KnnGraph | None, min_samples: int, max_eps: float, progress: Progress
) -> tuple[Visits, np.ndarray]:
    """The visits and the core distances, exact unless a graph is `given`. `progress` is told of 3 in all."""
    all_pairs, _, stored = capabilities(index)
    min_k = min_samples - 1 + SPARE if all_pairs else 1
    near = core_graph(index, backend, min_samples, given, min_k, whole=True, progress=progress)
    if not all_pairs:
        graph = Graph(stored.indptr.astype(np.int64), stored.indices.astype(np.int64), stored.data.astype(np.float64))
    elif given is None and take_route("optics", _preferred_route(index, near), ROUTES) == "brute_force":
        return _brute_force(index, backend, near, min_samples, max_eps, lambda fraction: progress(2 * fraction))
    else:
        graph = undirected_graph(near, reachability_tree(index, backend, near, progress), mutual=False)
        graph = graph._replace(weights=index.metric.distance(graph.weights))
    core = _as_core(index.metric.distance(near.core), max_eps)
    _weigh(graph, core, max_eps)
    return visit(graph, progress), core


def _preferred_route(index: PairIndex, near: CoreGraph) -> str:
    if not capabilities(index).geometric:
        return "brute_force"  # Every search of such an index reads all pairs anyway.
    n, d = index.points.shape
    work, reduced = n * n * (d + 12), near.graph.distances
    if index.metric.name == "haversine":
        return "graph"
    if not has_coordinates(index):  # Each row is a call of the index, and the distances of counts tie often.
        return "brute_force" if n <= MAX_ROWS_BY_CALLS else "graph"
    if work > MAX_WORK_IF_TIED or 16 * n * d > memory_budget():
        return "graph"
    return "brute_force" if work <= MAX_WORK or (reduced[:, :-1] >= reduced[:, 1:] * (1 - 1e-9)).any() else "graph"


def _as_core(distances: np.ndarray, max_eps: float) -> np.ndarray:
    return np.where(distances > max_eps, np.inf, np.rint(distances * DECIMALS) / DECIMALS)


def _brute_force(
    index: PairIndex, backend: Backend, near: CoreGraph, min_samples: int, max_eps: float, progress: Progress
) -> tuple[Visits, np.ndarray]:
    """Compare each visited row with all unvisited ones.

    Which distances tie depends on their last bits, so core distances are measured again in the same arithmetic.
    """
    n, metric, core, columns = index.size, index.metric, near.core, np.empty((0, index.size))
    if has_coordinates(index):
        columns, listed = np.array(to_host(index.points.take()).T, order="C"), np.empty(near.graph.indices.shape)
        _listed_distances(columns, metric.p, near.graph.indices, listed)
        core = np.partition(listed, min_samples - 2)[:, min_samples - 2]
    core, reduced, out = _as_core(metric.distance(core), max_eps), np.empty(n), Visits.pending(n)
    waiting = _Waiting(np.arange(n), np.full(n, np.inf), np.full(n, -1), columns)
    for count in range(n - 1, -1, -1):
        row = _visit_next(waiting, count, out)
        progress(2 * count / n**2)
        if not count or core[row] == np.inf:
            continue
        if len(columns):
            _waiting_distances(columns, metric.p, count, reduced)
            distances = metric.distance(reduced[:count])
        else:
            pairs = backend.asarray([row], np.int64), backend.asarray(waiting.rows[:count])
            distances = to_host(index.distances(*pairs))[0]
        _lower_reach(distances, row, core[row], max_eps, waiting.reach, waiting.predecessors)
    return out, core


@inlined
def _add_difference(total: float, gap: float, p: float) -> float:
    """One term of a reduced distance, in the order and with the roundings of SciPy's and scikit-learn's distances."""
    if p == 2:
        return total + gap * gap
    if p == np.inf:
        return max(total, abs(gap))
    return total + (abs(gap) if p == 1 else abs(gap) ** p)


@kernel(allocates=False)
def _listed_distances(columns: np.ndarray, p: float, listed: np.ndarray, out: np.ndarray) -> None:
    for u in range(len(columns)):
        for i in range(len(listed)):
            for place in range(listed.shape[1]):
                out[i, place] = _add_difference(
                    out[i, place] if u else 0.0, columns[u, listed[i, place]] - columns[u, i], p
                )


@kernel(allocates=False)
def _waiting_distances(columns: np.ndarray, p: float, count: int, out: np.ndarray) -> None:
    """The reduced distances from the row at place `count` to those before it."""
    for i in range(count):
        out[i] = 0.0
    for u in range(len(columns)):
        column, own = columns[u], columns[u, count]
        # With a constant power, the usual loop is vectorised.
        if p == 2:
            for i in range(count):
                out[i] = _add_difference(out[i], column[i] - own, 2.0)
        else:
            for i in range(count):
                out[i] = _add_difference(out[i], column[i] - own, p)


@inlined
def _reach(distance: float, core: float, max_eps: float) -> float:
    return max(np.rint(distance * DECIMALS) / DECIMALS, core) if distance <= max_eps else np.inf


@kernel(allocates=False)
def _lower_reach(
    distances: np.ndarray, row: int, core: float, max_eps: float, reach: np.ndarray, predecessors: np.ndarray
) -> None:
    for i in range(len(distances)):
        offered, held, source = _reach(distances[i], core, max_eps), reach[i], predecessors[i]
        reach[i], predecessors[i] = min(offered, held), row if offered < held else source


@kernel(allocates=False)
def _visit_next(waiting: _Waiting, last: int, out: Visits) -> int:
    """Take the least (reach, row) among places 0..last, record it, and swap it to the place `last`."""
    rows, reach, predecessors, place = waiting.rows, waiting.reach, waiting.predecessors, last
    least = reach[last]
    for i in range(last):
        if reach[i] <= least and (reach[i] < least or rows[i] < rows[place]):
            place, least = i, reach[i]
    row = rows[place]
    out.order[len(rows) - 1 - last], out.reach[row], out.predecessors[row] = row, least, predecessors[place]
    rows[place], reach[place], predecessors[place] = rows[last], reach[last], predecessors[last]
    for column in waiting.columns:
        column[place], column[last] = column[last], column[place]
    return row


@kernel(allocates=False)
def _weigh(graph: Graph, core: np.ndarray, max_eps: float) -> None:
    """Turn the edges' distances into reachability distances."""
    for p in range(len(core)):
        for edge in range(graph.starts[p], graph.starts[p + 1]):
            graph.weights[edge] = _reach(graph.weights[edge], core[p], max_eps)
