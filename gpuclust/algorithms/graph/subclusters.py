"""Chameleon's two phases: cutting a graph into small pieces, and joining them as their own structure suggests."""

import heapq
import math
from importlib.util import find_spec
from typing import NamedTuple

import numpy as np
import scipy.sparse
from scipy.sparse.csgraph import connected_components

from gpuclust.algorithms.graph.bisection import bisect
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.routes import take_route
from gpuclust.host.grouping import members_by_label
from gpuclust.structures.dendrogram import number_by_first_row

# The partitioners take integer weights, from 1 to this.
WEIGHT_STEPS = 1000


class _Bisection(NamedTuple):
    imbalance: int  # thousandths by which a side may exceed half of the rows: METIS's `ufactor`
    tries: int  # of METIS. Our own search exploits the imbalance more, and finds as light a cut in one.


# A piece that straddles two clusters later joins them. So the first phase tries several times for the lightest
# cut, and allows sides as uneven as 1 to 9, where the paper's 1 to 3 would force cuts through a cluster's edge.
PARTITIONING = _Bisection(imbalance=800, tries=6)
MEASURING = _Bisection(imbalance=30, tries=1)
PARTITIONERS = ("metis", "numba") if find_spec("pymetis") else ("numba",)


class _Cut(NamedTuple):
    """Edges between two sets of rows."""

    weight: float  # their interconnectivity
    edges: int
    anchor: tuple[float, int, int] = (0, 0, 0)  # the weight between the two best linked pieces, and those pieces

    @property
    def closeness(self) -> float:
        return self.weight / self.edges


def _bisect(graph: scipy.sparse.csr_matrix, settings: _Bisection, seed: int) -> np.ndarray:
    """A mask of one side of a light cut through a connected graph of at least two rows."""
    starts, ends = graph.indptr.astype(np.int64), graph.indices.astype(np.int64)
    weights = np.ceil(graph.data * (WEIGHT_STEPS / graph.data.max())).astype(np.int64)
    if take_route("bisection", PARTITIONERS[0], PARTITIONERS) == "metis":
        import pymetis

        options = pymetis.Options(seed=seed, ufactor=settings.imbalance, ncuts=settings.tries)
        adjacency = pymetis.CSRAdjacency(starts, ends)
        side = np.array(pymetis.part_graph(2, adjacency, eweights=weights, recursive=True, options=options)[1], bool)
    else:
        rounded = scipy.sparse.csr_matrix((weights, ends, starts), graph.shape)
        side = bisect(rounded, 0.5 + settings.imbalance / 2000, seed)
    # METIS can leave a side of a tiny graph empty.
    side[0] ^= side.all() or not side.any()
    return side


def partition(graph: scipy.sparse.csr_matrix, largest: int, seed: int, progress: Progress) -> np.ndarray:
    """Labels of connected pieces of at most `largest` rows, by repeated bisection."""
    n = graph.shape[0]
    pieces, pending = np.empty(n, np.int64), [(np.arange(n), graph)]
    while pending:
        rows, part = pending.pop()
        count, sides = connected_components(part, directed=False)
        if count == 1 and len(rows) <= largest:
            pieces[rows] = rows[0]
            progress(len(rows) / n)
        else:
            groups = members_by_label(sides if count > 1 else _bisect(part, PARTITIONING, seed).astype(np.int64))
            pending += [(rows[group], part[group][:, group]) for group in groups]
    return number_by_first_row(pieces)


class Joiner:
    """Joins the adjacent pair with the greatest RI * RC^alpha, each relative to the clusters' own bisections:

    RI = weight(A, B) / mean(weight(A), weight(B)),
    RC = closeness(A, B) / (the mean of closeness(A) and closeness(B), weighted by their sizes).
    """

    def __init__(self, graph: scipy.sparse.csr_matrix, pieces: np.ndarray, alpha: float, seed: int) -> None:
        self.graph, self.alpha, self.seed = graph, alpha, seed
        self.members = dict(enumerate(members_by_label(pieces)))
        self.inner = {name: self._bisection(rows) for name, rows in self.members.items()}
        self.links: dict[int, dict[int, _Cut]] = {name: {} for name in self.members}
        self.heap: list[tuple[float, int, int]] = []
        self.named = len(self.members)
        edges = graph.tocoo()
        first, second = pieces[edges.row].astype(np.int64), pieces[edges.col]
        across = first < second
        pairs, pair_of_edge = np.unique(first[across] * self.named + second[across], return_inverse=True)
        weights, counts = np.bincount(pair_of_edge, edges.data[across]).tolist(), np.bincount(pair_of_edge).tolist()
        for pair, weight, count in zip(pairs.tolist(), weights, counts, strict=True):
            a, b = divmod(pair, self.named)
            self._link(a, b, _Cut(weight, count, (weight, a, b)))

    def join_all(self, progress: Progress) -> list[tuple[int, int]]:
        """The joins in order, until no edges are left between clusters, each as an adjacent piece of either side."""
        joins, fraction = [], 1 / len(self.members)
        while self.heap:
            _, a, b = heapq.heappop(self.heap)
            if a in self.members and b in self.members:
                joins.append(self.links[a][b].anchor[1:])
                self._join(a, b)
                progress(fraction)
        return joins

    def _join(self, a: int, b: int) -> None:
        name, self.named = self.named, self.named + 1
        self.members[name] = np.sort(np.concatenate([self.members.pop(a), self.members.pop(b)]))
        self.inner[name], self.links[name] = self._bisection(self.members[name]), {}
        for other in sorted((self.links.pop(a).keys() | self.links.pop(b).keys()) - {a, b}):
            cuts = [self.links[other].pop(part) for part in (a, b) if part in self.links[other]]
            weights, counts, anchors = zip(*cuts, strict=True)
            self._link(other, name, _Cut(sum(weights), sum(counts), max(anchors)))

    def _link(self, a: int, b: int, cut: _Cut) -> None:
        self.links[a][b] = self.links[b][a] = cut
        size_a, size_b = len(self.members[a]), len(self.members[b])
        # A single row has no inside to compare with, and takes the cut itself for one.
        inner_a, inner_b = self.inner[a] or cut, self.inner[b] or cut
        interconnectivity = 2 * cut.weight / (inner_a.weight + inner_b.weight)
        closeness = cut.closeness * (size_a + size_b) / (size_a * inner_a.closeness + size_b * inner_b.closeness)
        heapq.heappush(self.heap, (-math.log(interconnectivity) - self.alpha * math.log(closeness), a, b))

    def _bisection(self, rows: np.ndarray) -> _Cut | None:
        if len(rows) == 1:
            return None
        part = self.graph[rows][:, rows]
        side = _bisect(part, MEASURING, self.seed)
        crossing = part.data[np.repeat(side, np.diff(part.indptr)) & ~side[part.indices]]
        return _Cut(float(crossing.sum()), len(crossing))
