"""Ward's linkage in linear memory, by rounds of reciprocal nearest neighbours.

Ward's cost is reducible: a merged cluster is no nearer to a third than the nearer of its parts was. So all pairs
that are each other's nearest can merge at once, a cluster whose partner did not merge keeps it, and the old cost
of one whose partner did merge stays a floor under its new cost. Only clusters with low floors are searched again:
the others would lose their partners once more before their turn came.
"""

import numpy as np

from gpuclust.algorithms.hierarchical.distance_matrix import blank_merges
from gpuclust.backend.arrays import exact_offset, to_host
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.protocol import Backend, Points
from gpuclust.backend.ward_protocol import MergeSearch
from gpuclust.config import require_memory
from gpuclust.host.jit import kernel
from gpuclust.structures.dendrogram import linkage_from_edges
from gpuclust.structures.spanning_tree import Edges

# Searches are dear in many dimensions. There, only this fraction of the clusters, the cheapest, take part in a round.
SEARCHED_FRACTION = 0.4
MAX_CHEAP_FEATURES = 8
UNKNOWN, MERGED = -1, -2


def ward_linkage(points: Points, backend: Backend, progress: Progress, sizes: np.ndarray | None = None) -> np.ndarray:
    """SciPy's linkage matrix of the points. With `sizes`, each point stands for that many rows, one or more."""
    n, d = points.shape
    job, instead = f"Ward's linkage of {n:,} rows", "raise the budget, or reduce the rows with Birch first"
    require_memory(n * (14 * d + 200), job, instead)
    if not backend.on_host:
        require_memory(n * 16 * d, job, instead, backend.memory_budget())
    sizes = np.ones(n, np.int64) if sizes is None else sizes.astype(np.int64)
    search = MergeSearch(_without_offset(to_host(points.take())), sizes, np.full(n, UNKNOWN), np.zeros(n))
    merges = blank_merges(n)
    members, places = np.arange(n), np.empty(n, np.int64)
    _merge_copies(search, members, *_sorted_projection(search.centres), merges)
    while (m := _compact(search, members, places)) > 1:
        progress((len(search.sizes) - m) / n)
        search = MergeSearch(*(column[:m] for column in search))
        unknown = search.partners == UNKNOWN
        if d > MAX_CHEAP_FEATURES and m > 256:
            unknown &= (
                search.costs <= np.partition(search.costs, int(SEARCHED_FRACTION * m))[int(SEARCHED_FRACTION * m)]
            )
        rows = np.flatnonzero(unknown)
        floors, search.costs[rows] = search.costs[rows], np.inf
        backend.ward.cheapest_merges(backend, search, rows)
        # Rounding must not put a merge below one that it contains.
        search.costs[rows] = np.maximum(search.costs[rows], floors)
        _merge_reciprocal(search, members, merges)
    return linkage_from_edges(merges.first, merges.second, np.sqrt(2 * merges.weights))


def _without_offset(rows: np.ndarray) -> np.ndarray:
    """Shift columns such as timestamps, whose means would lose digits."""
    if (offset := exact_offset(rows.min(axis=0), rows.max(axis=0))).any():
        rows -= offset
    return rows


def _sorted_projection(rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """An order that brings equal rows together, and the keys that it sorts."""
    keys = rows @ np.random.default_rng(0).uniform(1, 2, rows.shape[1])
    return np.argsort(keys, kind="stable"), keys


@kernel(allocates=False)
def _merge(search: MergeSearch, members: np.ndarray, kept: int, gone: int, merges: Edges, number: int) -> None:
    merges.first[number], merges.second[number] = members[kept], members[gone]
    merges.weights[number] = search.costs[kept]
    search.sizes[kept] += search.sizes[gone]
    fraction, centre, other = search.sizes[gone] / search.sizes[kept], search.centres[kept], search.centres[gone]
    for u in range(len(centre)):
        centre[u] += fraction * (other[u] - centre[u])
    search.sizes[gone] = 0
    search.partners[kept] = search.partners[gone] = MERGED


@kernel(allocates=False)
def _merge_copies(search: MergeSearch, members: np.ndarray, order: np.ndarray, keys: np.ndarray, merges: Edges) -> None:
    """Copies of a row would each have to be compared with all the others, to settle their ties."""
    first, number = order[0], 0
    for row in order[1:]:
        u = 0
        while keys[row] == keys[first] and u < search.centres.shape[1]:
            if search.centres[row, u] != search.centres[first, u]:
                break
            u += 1
        if u == search.centres.shape[1]:
            _merge(search, members, first, row, merges, number)
            number += 1
        else:
            first = row


@kernel(allocates=False)
def _merge_reciprocal(search: MergeSearch, members: np.ndarray, merges: Edges) -> None:
    """Merge each cluster with its partner, if the partner has nothing cheaper."""
    number = len(members) - len(search.sizes)
    for i in range(len(search.sizes)):
        j = search.partners[i]
        if j >= 0 and search.partners[j] != MERGED and search.costs[i] <= search.costs[j]:
            _merge(search, members, i, j, merges, number)
            number += 1


@kernel(allocates=False)
def _compact(search: MergeSearch, members: np.ndarray, places: np.ndarray) -> int:
    """Move the last clusters into the places of those that are gone, and return how many are left."""
    partners, sizes, left = search.partners, search.sizes, len(search.sizes)
    for i in range(left):
        places[i] = UNKNOWN if partners[i] == MERGED else i
    for i in range(len(sizes)):
        while not sizes[left - 1]:
            left -= 1
        if i < left and not sizes[i]:
            left -= 1
            for u in range(search.centres.shape[1]):
                search.centres[i, u] = search.centres[left, u]
            sizes[i], partners[i], search.costs[i] = sizes[left], partners[left], search.costs[left]
            members[i], places[left] = members[left], min(places[left], i)
    for i in range(left):
        partners[i] = places[partners[i]] if partners[i] >= 0 else UNKNOWN
    return left
