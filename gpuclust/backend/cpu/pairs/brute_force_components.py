"""DBSCAN's graph by brute force, from one pass over half of the pairs.

A row is core once it has `need` neighbours besides itself. Each row notes its first `need`, so a pair that
neither end has room for joins two core rows, and is united at once. The noted pairs are settled afterwards, and
they are all the pairs of the rows that are not core. Which pairs get noted varies with the threads' timing; the
outcome does not. Where the core rows are known already, `need` is 0. Results go by position.
"""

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
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.host.jit import kernel
from gpuclust.host.reduced_distance import inlined
from gpuclust.host.union_find import find, lowest_rows, take_number, unite

EXCLUDED = -1  # the count of a row that is known not to be core


class _Graph(NamedTuple):
    """Everything goes by position."""

    limit: float
    counts: np.ndarray  # of neighbours; they stop at about `need`
    noted: np.ndarray  # (n, need) uint32
    parents: np.ndarray
    representatives: np.ndarray  # by tile: a member of the set that all its rows are core members of, or -1


def in_one_pass(brute: BruteForce, limit: float, need: int, progress: Progress) -> tuple[np.ndarray, np.ndarray]:
    """Each row's root or -1, and whether it is core."""
    graph = _link_all(brute, limit, np.zeros(len(brute.order), np.int64), need, progress)
    core = graph.counts >= need
    _unite_noted(graph, core)
    roots = lowest_rows(graph.parents, core, brute.order)
    _label_border(graph, core, roots)
    return roots, core


def core_roots(brute: BruteForce, limit: float, core: np.ndarray, progress: Progress) -> np.ndarray:
    """The root of each core row, and -1 for the rest."""
    return lowest_rows(_link_all(brute, limit, np.where(core, 0, EXCLUDED), 0, progress).parents, core, brute.order)


def _link_all(brute: BruteForce, limit: float, counts: np.ndarray, need: int, progress: Progress) -> _Graph:
    n = len(counts)
    graph = _Graph(limit, counts, np.empty((n, need), np.uint32), np.arange(n), np.full(len(brute.starts) - 1, -1))

    def search(start: int, stop: int, scratch: Scratch) -> None:
        _link(brute, start, stop, graph, scratch)
        progress(((n - start) ** 2 - (n - stop) ** 2) / n**2)

    map_query_blocks(search, brute, n)
    return graph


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
            joined = representative >= 0 and _joined(graph, start + r, representative)
            scratch.limits[r] = -1.0 if joined or counts[start + r] == EXCLUDED else graph.limit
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
        if core[position]:
            for other in graph.noted[position]:
                if core[other]:
                    unite(graph.parents, position, np.int64(other))


@kernel(allocates=False)
def _label_border(graph: _Graph, core: np.ndarray, roots: np.ndarray) -> None:
    """Give each row that is not core the lowest root among its core neighbours."""
    for position in range(len(core)):
        if not core[position]:
            for other in graph.noted[position, : graph.counts[position]]:
                if core[other] and (roots[position] < 0 or roots[other] < roots[position]):
                    roots[position] = roots[other]
