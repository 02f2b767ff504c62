"""Agglomeration along the edges of a connected graph, in memory linear in the edges.

Each step contracts the lightest edge. The cluster with fewer edges hands them to the other, so an edge moves
O(log n) times. Where both had an edge to a third cluster, the two become one by scikit-learn's rule: the least, the
greatest, or the mean weighted by the clusters' sizes. Ward and centroid linkage weigh the new cluster's edges afresh.

A cluster goes by the number of one of its rows. Edge e is two half-edges, 2e and 2e + 1, one in the list of each end.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.hierarchical.distance_matrix import blank_merges
from gpuclust.backend.arrays import to_host
from gpuclust.backend.pairs_protocol import PairIndex, Progress
from gpuclust.backend.protocol import Backend
from gpuclust.config import require_memory
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined, reduced_distance
from gpuclust.host.rows import squared_distance
from gpuclust.host.threads import map_rows
from gpuclust.neighbors.index import has_coordinates
from gpuclust.structures.dendrogram import linkage_from_merges
from gpuclust.structures.spanning_tree import Edges

LINKAGES = ("single", "complete", "average", "centroid", "ward")
SINGLE, COMPLETE, AVERAGE, CENTROID, WARD = range(len(LINKAGES))
# A call returns to Python after this many merges, for Ctrl-C and the progress bar.
MERGES_PER_CALL = 256
NONE = -1


class _Graph(NamedTuple):
    owners: np.ndarray  # for each half-edge: its cluster
    following: np.ndarray  # the next in that cluster's list
    weights: np.ndarray  # for each edge; infinite once it is gone, though it may still be in a list
    chained: np.ndarray  # the next edge in its bucket
    buckets: np.ndarray  # a hash table from two clusters to their edge: the first edge of each bucket
    winners: np.ndarray  # a tournament tree: place i holds the lighter edge of places 2i and 2i + 1
    heads: np.ndarray  # for each cluster: its first half-edge
    lengths: np.ndarray  # the length of its list
    sizes: np.ndarray  # float64
    centres: np.ndarray  # for Ward and centroid linkage


def graph_linkage(
    index: PairIndex, backend: Backend, edges: np.ndarray, linkage: str, progress: Progress
) -> np.ndarray:
    """SciPy's linkage matrix when only clusters that an edge joins may merge. Of equal edges, the first goes first."""
    n, count, rule = index.size, len(edges), LINKAGES.index(linkage)
    if has_coordinates(index) or rule >= CENTROID:
        require_memory(8 * n * index.points.shape[1], f"A float64 copy of {n:,} rows", "fit on fewer rows or columns")
        rows, weights = np.require(to_host(index.points.take()), np.float64, ["C", "W"]), np.empty(count)
        p = float(index.metric.p)
        map_rows(
            lambda start, stop: _measure(p, rows, edges[start:stop], weights[start:stop]), count, 50 + rows.shape[1]
        )
        weights = weights if rule >= CENTROID else index.metric.distance(weights)
    else:
        rows, weights = np.empty((0, 0)), _distances_by_row(index, backend, edges)
    if not np.isfinite(weights).all():
        first, second = edges[np.isfinite(weights).argmin()]
        raise ValueError(f"connectivity joins rows {first} and {second}, whose distance is not finite.")
    graph = _Graph(
        owners=edges.flatten(),
        following=np.empty(2 * count, np.int64),
        weights=weights,
        chained=np.empty(count, np.int64),
        buckets=np.full(1 << count.bit_length(), NONE),
        winners=np.tile(np.arange(count), 2),
        heads=np.full(n, NONE),
        lengths=np.zeros(n, np.int64),
        sizes=np.ones(n),
        centres=rows,
    )
    _prepare(graph)
    merges = blank_merges(n)
    for start in range(0, n - 1, MERGES_PER_CALL):
        stop = min(start + MERGES_PER_CALL, n - 1)
        _merge(graph, rule, merges, start, stop)
        progress((stop - start) / (n - 1))
    heights = np.sqrt(merges.weights) if rule >= CENTROID else merges.weights
    return linkage_from_merges(merges.first, merges.second, heights)


def _distances_by_row(index: PairIndex, backend: Backend, edges: np.ndarray) -> np.ndarray:
    weights, order = np.empty(len(edges)), np.argsort(edges[:, 0], kind="stable")
    for chosen in np.split(order, np.unique(edges[order, 0], return_index=True)[1])[1:]:
        row, columns = backend.asarray(edges[chosen[:1], 0]), backend.asarray(edges[chosen, 1])
        weights[chosen] = to_host(index.distances(row, columns))[0]
    return weights


@kernel(allocates=False)
def _measure(p: float, rows: np.ndarray, edges: np.ndarray, out: np.ndarray) -> None:
    for edge in range(len(edges)):
        out[edge] = reduced_distance(p, rows[edges[edge, 0]], rows[edges[edge, 1]])


@inlined
def _bucket(graph: _Graph, a: int, b: int) -> int:
    mixed = (min(a, b) * 0x2545F4914F6CDD1D + max(a, b)) * 0x5851F42D4C957F2D
    return (mixed >> 24) & (len(graph.buckets) - 1)


@inlined
def _find(graph: _Graph, a: int, b: int) -> int:
    edge = graph.buckets[_bucket(graph, a, b)]
    while edge != NONE:
        first, second = graph.owners[2 * edge], graph.owners[2 * edge + 1]
        if (first == a and second == b) or (first == b and second == a):
            break
        edge = graph.chained[edge]
    return edge


@inlined
def _hash(graph: _Graph, edge: int) -> None:
    bucket = _bucket(graph, graph.owners[2 * edge], graph.owners[2 * edge + 1])
    graph.chained[edge], graph.buckets[bucket] = graph.buckets[bucket], edge


@inlined
def _unhash(graph: _Graph, edge: int) -> None:
    links, place = graph.buckets, _bucket(graph, graph.owners[2 * edge], graph.owners[2 * edge + 1])
    while links[place] != edge:
        links, place = graph.chained, links[place]
    links[place] = graph.chained[edge]


@inlined
def _attach(graph: _Graph, half: int, cluster: int) -> None:
    graph.owners[half] = cluster
    graph.following[half], graph.heads[cluster] = graph.heads[cluster], half
    graph.lengths[cluster] += 1


@inlined
def _lighter(graph: _Graph, place: int) -> int:
    a, b = graph.winners[2 * place], graph.winners[2 * place + 1]
    return a if (graph.weights[a], a) < (graph.weights[b], b) else b


@kernel(allocates=False)
def _set_weight(graph: _Graph, edge: int, weight: float) -> None:
    """Replay the edge's matches, up to the first that another edge wins as it did before."""
    graph.weights[edge] = weight
    place = (len(graph.weights) + edge) // 2
    while place:
        winner = _lighter(graph, place)
        if winner != edge and winner == graph.winners[place]:
            break
        graph.winners[place] = winner
        place //= 2


@kernel(allocates=False)
def _prepare(graph: _Graph) -> None:
    for half in range(len(graph.owners)):
        _attach(graph, half, graph.owners[half])
    for edge in range(len(graph.weights)):
        _hash(graph, edge)
    for place in range(len(graph.weights) - 1, 0, -1):
        graph.winners[place] = _lighter(graph, place)


@kernel(allocates=False)
def _merge(graph: _Graph, rule: int, merges: Edges, start: int, stop: int) -> None:
    for step in range(start, stop):
        edge = graph.winners[1]
        kept, gone = graph.owners[2 * edge], graph.owners[2 * edge + 1]
        if graph.lengths[kept] < graph.lengths[gone]:
            kept, gone = gone, kept
        merges.first[step], merges.second[step], merges.weights[step] = kept, gone, graph.weights[edge]
        _unhash(graph, edge)
        _set_weight(graph, edge, np.inf)
        _hand_over(graph, rule, kept, gone)
        graph.sizes[kept] += graph.sizes[gone]
        if rule >= CENTROID:
            centre, fraction = graph.centres[kept], graph.sizes[gone] / graph.sizes[kept]
            for u in range(len(centre)):
                centre[u] += (graph.centres[gone, u] - centre[u]) * fraction
            _weigh_afresh(graph, rule, kept)


@kernel(allocates=False)
def _hand_over(graph: _Graph, rule: int, kept: int, gone: int) -> None:
    following = graph.heads[gone]
    while following != NONE:
        half, following = following, graph.following[following]
        edge, weight = half // 2, graph.weights[half // 2]
        if weight == np.inf:
            continue
        _unhash(graph, edge)
        twin = _find(graph, kept, graph.owners[half ^ 1])
        if twin == NONE:
            _attach(graph, half, kept)
            _hash(graph, edge)
            continue
        _set_weight(graph, edge, np.inf)
        other = graph.weights[twin]
        if rule == SINGLE:
            _set_weight(graph, twin, min(weight, other))
        elif rule == COMPLETE:
            _set_weight(graph, twin, max(weight, other))
        elif rule == AVERAGE:
            _set_weight(graph, twin, other + (weight - other) / (1 + graph.sizes[kept] / graph.sizes[gone]))


@kernel(allocates=False)
def _weigh_afresh(graph: _Graph, rule: int, cluster: int) -> None:
    """Set the cluster's edges to their squared heights, and drop those that are gone from its list."""
    following, size = graph.heads[cluster], graph.sizes[cluster]
    graph.heads[cluster], graph.lengths[cluster] = NONE, 0
    while following != NONE:
        half, following = following, graph.following[following]
        if graph.weights[half // 2] < np.inf:
            _attach(graph, half, cluster)
            other = graph.owners[half ^ 1]
            factor = 2 * size * graph.sizes[other] / (size + graph.sizes[other]) if rule == WARD else 1.0
            _set_weight(graph, half // 2, factor * squared_distance(graph.centres[cluster], graph.centres[other]))
