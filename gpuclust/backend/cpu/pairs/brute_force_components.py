"""DBSCAN's graph from one sweep over half of the pairs.

A row is core once it has `need` neighbours besides itself. Each row notes its first `need`, so a pair that
neither end has room for joins two core rows, and is united at once. The noted pairs are settled afterwards, and
they are all the pairs of the rows that are not core. Which pairs get noted varies with the threads' timing; the
outcome does not. With weights, or too long a list, the core rows are found by a sweep of their own.
"""

import math
from typing import NamedTuple

import numpy as np

from gpuclust.backend.cpu.pairs.brute_force import (
    BruteForce,
    Scratch,
    filter_tile,
    is_within,
    map_query_blocks,
    plan_tiles,
)
from gpuclust.backend.cpu.pairs.brute_force_search import lower_labels, radius_sums
from gpuclust.backend.pairs_protocol import Components, Progress, quiet
from gpuclust.config import memory_budget
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined
from gpuclust.host.top_k import NO_ROW
from gpuclust.host.union_find import find, lowest_rows, take_number, unite

MAX_LIST = 256
EXCLUDED = -1  # the count of a row that is known not to be core


class _Graph(NamedTuple):
    """Everything goes by position."""

    limit: float
    counts: np.ndarray  # of neighbours; they stop at about `need`
    noted: np.ndarray  # (n, need) uint32
    parents: np.ndarray
    representatives: np.ndarray  # by tile: a member of the set that all its rows are core members of, or -1


def components(
    brute: BruteForce, limit: float, least: float, weights: np.ndarray | None, progress: Progress
) -> Components:
    order, n = brute.order, len(brute.order)
    need, counts = max(math.ceil(min(least, n + 1)) - 1, 0), np.zeros(n, np.int64)
    one_pass = weights is None and need <= MAX_LIST and 4 * n * need <= memory_budget() / 4 and n < 2**32
    if not one_pass:
        need, counts[radius_sums(brute, order, limit, weights, enough=least)[:, 0] < least] = 0, EXCLUDED
    graph = _Graph(limit, counts, np.empty((n, need), np.uint32), np.arange(n), np.full(len(brute.starts) - 1, -1))

    def search(start: int, stop: int, scratch: Scratch) -> None:
        _link(brute, start, stop, graph, scratch)
        progress(((n - start) ** 2 - (n - stop) ** 2) / n**2)

    map_query_blocks(search, brute, n)
    core = counts >= need
    _unite_noted(graph, core)
    roots = lowest_rows(graph.parents, core, order)
    labels, others = np.where(core, roots, NO_ROW), np.flatnonzero(~core)
    reached = np.full(len(others), NO_ROW)
    if one_pass:
        _lower_to_noted(graph, labels, others, reached)
    else:
        lower_labels(brute, order[others], limit, labels, False, reached, quiet)
    roots[others] = np.where(reached == NO_ROW, -1, reached)
    by_row = Components(np.empty(n, np.int64), np.empty(n, bool))
    by_row.roots[order], by_row.core[order] = roots, core
    return by_row


@inlined
def _note(graph: _Graph, position: int, other: int) -> bool:
    need = graph.noted.shape[1]
    if graph.counts[position] >= need:
        return False
    place = take_number(graph.counts, position)
    if place < need:
        graph.noted[position, place] = other
    return place < need


@inlined
def _joined(graph: _Graph, a: int, b: int) -> bool:
    """Whether both rows are known to be core and in one set, so that their pair can tell nothing."""
    need = graph.noted.shape[1]
    return min(graph.counts[a], graph.counts[b]) >= need and find(graph.parents, a) == find(graph.parents, b)


@kernel(allocates=False)
def _link(brute: BruteForce, start: int, stop: int, graph: _Graph, scratch: Scratch) -> None:
    rows, counts = brute.order[start:stop], graph.counts
    for tile in scratch.visits[: plan_tiles(brute, rows, scratch)]:
        first, last, representative = brute.starts[tile], brute.starts[tile + 1], graph.representatives[tile]
        if last <= start:
            continue
        for r in range(len(rows)):
            useless = counts[start + r] == EXCLUDED or (
                representative >= 0 and _joined(graph, start + r, representative)
            )
            scratch.limits[r] = -1.0 if useless else graph.limit
        hits = filter_tile(brute, tile, start, rows, scratch)
        for hit in range(hits):
            a, b = start + scratch.slots[hit], scratch.positions[hit]
            if b <= a or counts[b] == EXCLUDED or _joined(graph, a, b):
                continue
            if is_within(brute, hit, graph.limit, rows, scratch) and not _note(graph, a, b) | _note(graph, b, a):
                unite(graph.parents, a, b)
        if representative < 0 and hits >= last - first:
            graph.representatives[tile] = max(_representative(graph, first, last), graph.representatives[tile])


@inlined
def _representative(graph: _Graph, first: int, last: int) -> int:
    representative = -1
    for position in range(first, last):
        if graph.counts[position] != EXCLUDED:
            representative = position if representative < 0 else representative
            if not _joined(graph, position, representative):
                return -1
    return representative


@kernel(allocates=False)
def _unite_noted(graph: _Graph, core: np.ndarray) -> None:
    for position in range(len(core)):
        for place in range(graph.noted.shape[1] if core[position] else 0):
            other = np.int64(graph.noted[position, place])
            if core[other]:
                unite(graph.parents, position, other)


@kernel(allocates=False)
def _lower_to_noted(graph: _Graph, labels: np.ndarray, others: np.ndarray, reached: np.ndarray) -> None:
    for i in range(len(others)):
        for place in range(graph.counts[others[i]]):
            reached[i] = min(reached[i], labels[graph.noted[others[i], place]])
