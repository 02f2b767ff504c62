"""Centroid and Hausdorff linkage, by merging the closest pair at every step.

Under these two, a merged cluster can be nearer to a third than both its parts were. That breaks a
nearest-neighbour chain, and lets heights descend. Each cluster caches the nearest cluster of its last search.
Every pair was compared by its newer member, so the least cached distance is a lower bound for all pairs.
A cluster whose partner has merged searches again only when its bound is the least. That takes O(n^2) time on
ordinary data, and O(n^3) at worst.

Centroid linkage keeps squared distances between centroids, by the Lance-Williams formula. Hausdorff linkage keeps
reach[A, p], the distance from cluster A to row p, and directed[A, B], the greatest reach of B to a row of A.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.hierarchical.distance_matrix import blank_merges, first_least, in_steps
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.host.jit import kernel
from gpuclust.structures.dendrogram import linkage_from_merges
from gpuclust.structures.spanning_tree import Edges


class Candidates(NamedTuple):
    """Each cluster's remembered partner. A cluster goes by its lowest row."""

    partners: np.ndarray  # -1 if the cluster must search again
    floors: np.ndarray
    penalties: np.ndarray  # infinite for a cluster that is gone, else 0


class _Clusters(NamedTuple):
    matrix: np.ndarray  # squared distances between centroids, or `directed`
    reach: np.ndarray  # empty under centroid linkage
    owners: np.ndarray  # the cluster of each row
    sizes: np.ndarray
    line: np.ndarray  # scratch


def closest_pair_linkage(matrix: np.ndarray, hausdorff: bool, progress: Progress) -> np.ndarray:
    """SciPy's linkage matrix from Hausdorff's distances or the centroids' squared ones, which it overwrites."""
    n = len(matrix)
    reach = matrix.copy() if hausdorff else np.empty((0, 0))
    clusters = _Clusters(matrix, reach, np.arange(n), np.ones(n), np.empty(n))
    candidates = Candidates(np.full(n, -1), np.full(n, -np.inf), np.zeros(n))
    merges = blank_merges(n)
    in_steps(lambda start, stop: _merge_closest(clusters, candidates, merges, start, stop), n - 1, 8 * n, progress)
    return linkage_from_merges(merges.first, merges.second, merges.weights if hausdorff else np.sqrt(merges.weights))


@kernel(allocates=False)
def forget(candidates: Candidates, kept: int, gone: int) -> None:
    """Note a merge: the new cluster must search, and those that pointed at its parts must search again."""
    partners = candidates.partners
    for j in range(len(partners)):
        partners[j] = -1 if (partners[j] == kept) | (partners[j] == gone) else partners[j]
    partners[kept], candidates.floors[kept], candidates.penalties[gone] = -1, -np.inf, np.inf
    candidates.floors[gone] = 0


@kernel(allocates=False)
def _look(clusters: _Clusters, candidates: Candidates, own: int) -> None:
    line = clusters.matrix[own]
    if len(clusters.reach):
        line = clusters.line
        for j in range(len(line)):
            line[j] = clusters.matrix[own, j]
        for row in range(len(line)):
            line[clusters.owners[row]] = max(line[clusters.owners[row]], clusters.reach[own, row])
    line[own] = np.inf
    nearest = first_least(line, candidates.penalties)
    candidates.partners[own], candidates.floors[own] = nearest, line[nearest]


@kernel(allocates=False)
def _merge_closest(clusters: _Clusters, candidates: Candidates, merges: Edges, start: int, stop: int) -> None:
    for number in range(start, stop):
        first = first_least(candidates.floors, candidates.penalties)
        while candidates.partners[first] < 0:
            _look(clusters, candidates, first)
            first = first_least(candidates.floors, candidates.penalties)
        kept, gone = min(first, candidates.partners[first]), max(first, candidates.partners[first])
        merges.first[number], merges.second[number], merges.weights[number] = kept, gone, candidates.floors[first]
        forget(candidates, kept, gone)
        if len(clusters.reach):
            _join_reaches(clusters, kept, gone)
        else:
            _join_centroids(clusters, kept, gone)
        clusters.sizes[kept] += clusters.sizes[gone]
        for j in range(len(clusters.sizes)):
            if not candidates.penalties[j]:
                clusters.matrix[j, kept] = clusters.line[j]


@kernel(allocates=False)
def _join_centroids(clusters: _Clusters, kept: int, gone: int) -> None:
    """Rewrite the kept row of the matrix, and leave its column in `line`."""
    own, other, column = clusters.matrix[kept], clusters.matrix[gone], clusters.line
    fraction = clusters.sizes[gone] / (clusters.sizes[kept] + clusters.sizes[gone])
    within = fraction * (1 - fraction) * own[gone]
    for j in range(len(own)):
        own[j] = column[j] = max((1 - fraction) * own[j] + fraction * other[j] - within, 0.0)


@kernel(allocates=False)
def _join_reaches(clusters: _Clusters, kept: int, gone: int) -> None:
    """Rewrite the kept rows of both matrices, and leave the column of `directed` in `line`."""
    directed, reach, owners, column = clusters.matrix, clusters.reach, clusters.owners, clusters.line
    for j in range(len(owners)):
        directed[kept, j], column[j] = max(directed[kept, j], directed[gone, j]), 0
        reach[kept, j] = min(reach[kept, j], reach[gone, j])
        owners[j] = kept if owners[j] == gone else owners[j]
    for row in range(len(owners)):
        column[owners[row]] = max(column[owners[row]], reach[kept, row])
