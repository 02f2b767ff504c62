"""Assigning rows under a cap when each has two choices: a min-cost flow between clusters.

The rows that choose between the same two clusters form an edge. Sorted by how much more the upper cluster costs
them, those before a cut go to it and the rest to the lower one, so flow along the edge moves the cut. Successive
shortest paths carry each crowded cluster's excess to one with room, and their potentials are the clusters' prices.
A path carries several rows at once, which makes the result slightly dearer than the optimum.
"""

import heapq
from typing import NamedTuple

import numpy as np

from gpuclust.host.jit import kernel

# A path carries at most one in this many of the rows that could still cross any of its edges.
CARRIED = 8
# The search gives up after looking at this many arcs for each row.
ARCS_PER_ROW = 32


class _Graph(NamedTuple):
    """Arc 2e leads along edge e from its lower cluster to its upper one, and arc 2e + 1 leads back."""

    costs: np.ndarray  # by sorted row
    starts: np.ndarray  # by edge, and one more: its first sorted row
    cuts: np.ndarray  # by edge
    tails: np.ndarray  # by arc: the cluster that it leaves
    arcs: np.ndarray  # sorted by tail
    firsts: np.ndarray  # by cluster, and one more: its first place in `arcs`


def sorted_by_cluster(order: np.ndarray, clusters: np.ndarray, k: int) -> np.ndarray:
    """`order`, stably sorted by clusters[order]. NumPy sorts 16-bit keys in linear time."""
    return order[np.argsort(clusters[order].astype(np.min_scalar_type(k)), kind="stable")]


def choose_by_flow(
    first: np.ndarray, second: np.ndarray, extra: np.ndarray, k: int, cap: int
) -> tuple[np.ndarray, np.ndarray]:
    """Which rows take their `second` cluster, at an `extra` cost of either sign, and the k prices.

    A cluster stays crowded if no path leads from it to one with room, or if the search gave up.
    """
    lower, upper = np.minimum(first, second), np.maximum(first, second)
    costs = np.where(first < second, extra, -extra)
    order = sorted_by_cluster(sorted_by_cluster(np.argsort(costs), upper, k), lower, k)
    lower, upper, costs = lower[order], upper[order], costs[order]
    starts = np.flatnonzero(np.r_[True, (lower[1:] != lower[:-1]) | (upper[1:] != upper[:-1]), True])
    heads = starts[:-1]
    cuts = heads + np.add.reduceat(costs < 0, heads)
    tails = np.column_stack([lower[heads], upper[heads]]).ravel().astype(np.int64)
    arcs = sorted_by_cluster(np.arange(len(tails)), tails, k)
    graph = _Graph(costs, starts, cuts, tails, arcs, np.searchsorted(tails[arcs], np.arange(k + 1)))
    prices = np.zeros(k)
    _drain(graph, np.bincount(np.where(costs < 0, upper, lower), minlength=k) - cap, prices)
    goes_up = np.empty(len(order), bool)
    goes_up[order] = np.arange(len(order)) < np.repeat(cuts, np.diff(starts))
    return goes_up == (first < second), prices


@kernel(allocates=False)
def _crossing(graph: _Graph, arc: int) -> tuple[int, float]:
    """How many rows could cross the arc, and what the first of them would pay."""
    edge = arc >> 1
    cut = graph.cuts[edge]
    if arc & 1:
        return cut - graph.starts[edge], -graph.costs[max(cut - 1, 0)]
    return graph.starts[edge + 1] - cut, graph.costs[min(cut, len(graph.costs) - 1)]


@kernel()
def _drain(graph: _Graph, excess: np.ndarray, prices: np.ndarray) -> None:
    """Move the cuts until no `excess` is positive. Each path is Dijkstra's, under costs reduced by the prices."""
    k, budget = len(prices), ARCS_PER_ROW * len(graph.costs)
    distances, via, reached = np.full(k, np.inf), np.empty(k, np.int64), np.empty(k, np.int64)
    for source in np.argsort(-excess):
        while excess[source] > 0 and budget > 0:
            distances[source], reached[0], count = 0.0, source, 1
            heap, target = [(0.0, source)], -1
            while heap:
                distance, cluster = heapq.heappop(heap)
                if distance > distances[cluster]:
                    continue
                if excess[cluster] < 0:
                    target = cluster
                    break
                for arc in graph.arcs[graph.firsts[cluster] : graph.firsts[cluster + 1]]:
                    rows, cost = _crossing(graph, arc)
                    head = graph.tails[arc ^ 1]
                    # Carrying several rows at once can leave the way back a little below zero.
                    further = distance + max(cost + prices[head] - prices[cluster], 0.0)
                    if rows and further < distances[head]:
                        if distances[head] == np.inf:
                            reached[count] = head
                            count += 1
                        distances[head], via[head] = further, arc
                        heapq.heappush(heap, (further, head))
                    budget -= 1
            for cluster in reached[:count]:
                prices[cluster] += max(distance - distances[cluster], 0.0)
                distances[cluster] = np.inf
            if target < 0:
                break
            _carry(graph, via, source, target, excess)


@kernel(allocates=False)
def _carry(graph: _Graph, via: np.ndarray, source: int, target: int, excess: np.ndarray) -> None:
    rows, cluster = min(excess[source], -excess[target]), target
    while cluster != source:
        rows = min(rows, 1 + _crossing(graph, via[cluster])[0] // (CARRIED + 1))
        cluster = graph.tails[via[cluster]]
    cluster = target
    while cluster != source:
        graph.cuts[via[cluster] >> 1] += -rows if via[cluster] & 1 else rows
        cluster = graph.tails[via[cluster]]
    excess[source] -= rows
    excess[target] += rows
