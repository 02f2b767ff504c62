"""Ward's linkage in linear memory, by rounds of reciprocal nearest neighbours.

Ward's cost is reducible: a merged cluster is no nearer to a third than the nearer of its parts was. So all pairs
that are each other's nearest can merge at once, a cluster whose partner did not merge keeps it, and the old cost
of one whose partner did merge stays a floor under its new cost. Only clusters with low floors are searched again:
the others would lose their partners once more before their turn came.

For the same reason, clusters that have no merge with any outsider below some cost can make all their merges below
it among themselves, in smaller searches. That serves groups of near-duplicates, and data where a few hubs are the
partners of most rows, so that each round merges little.
"""

import numpy as np

from gpuclust.algorithms.hierarchical.distance_matrix import blank_merges
from gpuclust.algorithms.hierarchical.tight_groups import tight_groups
from gpuclust.backend.arrays import exact_offset, to_host
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.protocol import Backend, Points
from gpuclust.backend.ward_protocol import MergeSearch
from gpuclust.config import memory_budget, require_memory
from gpuclust.host.jit import kernel
from gpuclust.structures.dendrogram import linkage_from_edges
from gpuclust.structures.spanning_tree import Edges

# Searches are dear in many dimensions. There, only this fraction of the clusters, the cheapest, take part in a round.
SEARCHED_FRACTION = 0.4
MAX_CHEAP_FEATURES = 8
MIN_SELECTIVE = 256
# After a round that merges less than this fraction of many clusters, the cheapest go on apart from the rest.
SLOW_ROUND, MIN_APART = 0.04, 1024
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
    rounds = _Rounds(search, merges, backend, lambda count: progress(count / n))
    _merge_copies(search, rounds.members, *_sorted_projection(search.centres), merges)
    rounds.compact()
    progress(rounds.done / n)
    rounds.merge_below(np.inf)
    return linkage_from_edges(merges.first, merges.second, np.sqrt(2 * merges.weights))


class _Rounds:
    """Some clusters, and room for their merges, which name them by the places that they had at first."""

    def __init__(self, search: MergeSearch, merges: Edges, backend: Backend, count_merges: Progress) -> None:
        self.search, self.merges, self.backend, self.count_merges = search, merges, backend, count_merges
        self.members = np.arange(len(search.sizes))
        self.done = 0

    def compact(self) -> None:
        left = _compact(self.search, self.members, np.empty(len(self.search.sizes), np.int64))
        self.search = MergeSearch(*(column[:left] for column in self.search))
        self.done = len(self.members) - left

    def merge_below(self, ceiling: float) -> None:
        """Make all the merges that cost less than `ceiling`."""
        is_dear = self.search.centres.shape[1] > MAX_CHEAP_FEATURES
        if is_dear and not self.search.costs.any():
            # Nothing has been searched yet. A merge with a row outside a group costs at least gap^2 / 2.
            for group, gap in tight_groups(self.search.centres):
                if self._has_room(len(group)):
                    self._merge_apart(group, min(gap**2 / 2 * (1 - 1e-9), ceiling))
            self.compact()
        while (m := len(self.search.sizes)) > 1 and self.search.costs.min() < ceiling:
            self._round(ceiling, self._low_floor() if is_dear and m > MIN_SELECTIVE else np.inf)
            if is_dear and m > MIN_APART and m - len(self.search.sizes) < SLOW_ROUND * m:
                limit = min(self._low_floor(), ceiling)
                self._merge_apart(np.flatnonzero(self.search.costs < limit), limit)
                self.compact()

    def _has_room(self, count: int) -> bool:
        """Whether `count` clusters fit beside these, with their filter. SEARCHED_FRACTION of them always do."""
        return (8 * len(self.members) + 14 * count) * self.search.centres.shape[1] <= memory_budget()

    def _low_floor(self) -> float:
        place = int(SEARCHED_FRACTION * len(self.search.costs))
        return float(np.partition(self.search.costs, place)[place])

    def _round(self, ceiling: float, highest_floor: float) -> None:
        search, done = self.search, self.done
        rows = np.flatnonzero((search.partners == UNKNOWN) & (search.costs <= highest_floor) & (search.costs < ceiling))
        floors, search.costs[rows] = search.costs[rows], np.inf
        self.backend.ward.cheapest_merges(self.backend, search, rows)
        # Rounding must not put a merge below one that it contains.
        search.costs[rows] = np.maximum(search.costs[rows], floors)
        _merge_reciprocal(search, self.members, self.merges, ceiling)
        self.compact()
        self.count_merges(self.done - done)

    def _merge_apart(self, chosen: np.ndarray, ceiling: float) -> None:
        """`merge_below` among the `chosen` alone. No merge with any other cluster may cost less than `ceiling`."""
        search = self.search
        places = np.full(len(search.sizes), UNKNOWN)
        places[chosen] = np.arange(len(chosen))
        part = MergeSearch(*(column[chosen] for column in search))
        part.partners[:] = np.where(part.partners >= 0, places[part.partners], UNKNOWN)
        apart = _Rounds(part, Edges(*(column[self.done :] for column in self.merges)), self.backend, self.count_merges)
        apart.merge_below(ceiling)
        for ends in (apart.merges.first[: apart.done], apart.merges.second[: apart.done]):
            ends[:] = self.members[chosen[ends]]
        self.done += apart.done
        left = chosen[apart.members[: len(apart.search.sizes)]]
        has_grown = apart.search.sizes != search.sizes[left]
        search.centres[left[has_grown]] = apart.search.centres[has_grown]
        search.sizes[chosen] = 0
        search.sizes[left] = apart.search.sizes
        search.costs[chosen] = ceiling
        search.partners[chosen] = MERGED
        search.partners[left[~has_grown]] = UNKNOWN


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
def _merge_reciprocal(search: MergeSearch, members: np.ndarray, merges: Edges, ceiling: float) -> None:
    """Merge each cluster with its partner, if the partner has nothing cheaper."""
    number = len(members) - len(search.sizes)
    for i in range(len(search.sizes)):
        j = search.partners[i]
        if j >= 0 and search.partners[j] != MERGED and search.costs[i] <= search.costs[j] and search.costs[i] < ceiling:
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
