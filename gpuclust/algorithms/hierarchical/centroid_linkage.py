"""Centroid linkage in few dimensions, where recomputing distances between centroids costs less than keeping a matrix.

The search for the closest pair is that of closest_pair.py. The arrays are compacted as clusters merge.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.hierarchical.closest_pair import Candidates, forget
from gpuclust.algorithms.hierarchical.distance_matrix import ENTRIES_PER_CALL, blank_merges, first_least
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.host.jit import kernel
from gpuclust.structures.dendrogram import linkage_from_merges
from gpuclust.structures.spanning_tree import Edges

MAX_FEATURES = 8


class _Clusters(NamedTuple):
    centroids: np.ndarray  # (d, clusters)
    sizes: np.ndarray
    rows: np.ndarray  # a row of each


def centroid_linkage(values: np.ndarray, progress: Progress) -> np.ndarray:
    """SciPy's linkage matrix of (n, d) float64 rows, in linear memory."""
    n, done = len(values), 0
    clusters = _Clusters(np.ascontiguousarray((values - np.median(values, axis=0)).T), np.ones(n), np.arange(n))
    candidates, merges = Candidates(np.full(n, -1), np.full(n, -np.inf), np.zeros(n)), blank_merges(n)
    while (left := n - done) > 1:
        steps = max(min(left // 8, ENTRIES_PER_CALL // (8 * left)), 1)
        _merge_closest(clusters, candidates, np.empty(left), merges, done, done + steps)
        alive, done = candidates.penalties == 0, done + steps
        places = np.append(np.cumsum(alive) - 1, -1)
        clusters = _Clusters(*(np.ascontiguousarray(column[..., alive]) for column in clusters))
        candidates = Candidates(places[candidates.partners[alive]], candidates.floors[alive], np.zeros(n - done))
        progress(steps / (n - 1))
    return linkage_from_merges(merges.first, merges.second, np.sqrt(merges.weights))


@kernel(allocates=False)
def _merge_closest(
    clusters: _Clusters, candidates: Candidates, line: np.ndarray, merges: Edges, start: int, stop: int
) -> None:
    centroids, sizes = clusters.centroids, clusters.sizes
    for step in range(start, stop):
        own = first_least(candidates.floors, candidates.penalties)
        while candidates.partners[own] < 0:
            _look(centroids, candidates, line, own)
            own = first_least(candidates.floors, candidates.penalties)
        kept, gone = min(own, candidates.partners[own]), max(own, candidates.partners[own])
        merges.first[step], merges.second[step] = clusters.rows[kept], clusters.rows[gone]
        merges.weights[step] = candidates.floors[own]
        sizes[kept] += sizes[gone]
        for u in range(len(centroids)):
            centroids[u, kept] += (centroids[u, gone] - centroids[u, kept]) * (sizes[gone] / sizes[kept])
        forget(candidates, kept, gone)


@kernel(allocates=False)
def _look(centroids: np.ndarray, candidates: Candidates, line: np.ndarray, own: int) -> None:
    for u in range(len(centroids)):
        column, value = centroids[u], centroids[u, own]
        for j in range(len(line)):
            line[j] = (line[j] if u else 0.0) + (column[j] - value) ** 2
    line[own] = np.inf
    nearest = first_least(line, candidates.penalties)
    candidates.partners[own], candidates.floors[own] = nearest, line[nearest]
