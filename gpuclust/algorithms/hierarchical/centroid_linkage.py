"""Centroid linkage in few dimensions, where recomputing distances between centroids costs less than keeping a matrix.

The search for the closest pair is that of closest_pair.py, and so are its ties. Clusters lie in the order of a k-d
tree's leaves, in blocks with bounding boxes, so a search scans only the blocks near it. The arrays are compacted as
clusters merge.
"""

from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from gpuclust.algorithms.hierarchical.distance_matrix import ENTRIES_PER_CALL, blank_merges, first_least
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.host.jit import kernel
from gpuclust.structures.dendrogram import linkage_from_merges
from gpuclust.structures.spanning_tree import Edges

MAX_FEATURES = 8
BLOCK = 128


class _Clusters(NamedTuple):
    centroids: np.ndarray  # (d, clusters)
    sizes: np.ndarray
    rows: np.ndarray  # the lowest row of each
    partners: np.ndarray  # the nearest cluster of the last search, or -1
    floors: np.ndarray  # the squared distance to it
    searched: np.ndarray  # the step of that search
    merged: np.ndarray  # the last step that changed the cluster, or -1. Searches until then that found it are void.
    penalties: np.ndarray  # infinite for a cluster that is gone, else 0


class _Blocks(NamedTuple):
    low: np.ndarray  # (d, blocks)
    high: np.ndarray
    leaders: np.ndarray  # the cluster with the least floor, and its floor and row
    floors: np.ndarray
    rows: np.ndarray
    zeros: np.ndarray
    gaps: np.ndarray  # scratch: the squared distance to each box


def centroid_linkage(values: np.ndarray, progress: Progress) -> np.ndarray:
    """SciPy's linkage matrix of (n, d) float64 rows, in linear memory."""
    n, done, merges = len(values), 0, blank_merges(len(values))
    rows = KDTree(values, BLOCK // 2, compact_nodes=False).indices.astype(np.int64)
    centroids = np.ascontiguousarray((values - np.median(values, axis=0))[rows].T)
    partners, searched, merged = np.full((3, n), -1, np.int64)
    clusters = _Clusters(centroids, np.ones(n), rows, partners, np.full(n, -np.inf), searched, merged, np.zeros(n))
    while (left := n - done) > 1:
        steps = max(min(max(left // 4, BLOCK), left - 1, ENTRIES_PER_CALL // left), 1)
        _merge_closest(clusters, _blocks(clusters.centroids), np.empty(BLOCK), merges, done, done + steps)
        alive, done = clusters.penalties == 0, done + steps
        places = np.append(np.where(alive, np.cumsum(alive) - 1, -1), -1)
        clusters.partners[:] = places[clusters.partners]
        clusters = _Clusters(*(np.ascontiguousarray(column[..., alive]) for column in clusters))
        progress(steps / (n - 1))
    return linkage_from_merges(merges.first, merges.second, np.sqrt(merges.weights))


def _blocks(centroids: np.ndarray) -> _Blocks:
    starts = np.arange(0, centroids.shape[1], BLOCK)
    low, high = (np.ascontiguousarray(end.reduceat(centroids, starts, axis=1)) for end in (np.minimum, np.maximum))
    (leaders, rows), (floors, zeros, gaps) = np.empty((2, len(starts)), np.int64), np.zeros((3, len(starts)))
    return _Blocks(low, high, leaders, floors, rows, zeros, gaps)


@kernel(allocates=False)
def _merge_closest(
    clusters: _Clusters, blocks: _Blocks, line: np.ndarray, merges: Edges, start: int, stop: int
) -> None:
    centroids, sizes, rows = clusters.centroids, clusters.sizes, clusters.rows
    for block in range(len(blocks.leaders)):
        _find_leader(clusters, blocks, block)
    step = start
    while step < stop:
        own = blocks.leaders[_least(blocks.floors, blocks.zeros, blocks.rows)]
        other = clusters.partners[own]
        if other < 0 or clusters.merged[other] >= clusters.searched[own]:
            _look(clusters, blocks, line, own)
            clusters.searched[own] = step
            _find_leader(clusters, blocks, own // BLOCK)
            continue
        kept, gone = (own, other) if rows[own] < rows[other] else (other, own)
        merges.first[step], merges.second[step], merges.weights[step] = rows[kept], rows[gone], clusters.floors[own]
        sizes[kept] += sizes[gone]
        for u in range(len(centroids)):
            centroids[u, kept] += (centroids[u, gone] - centroids[u, kept]) * (sizes[gone] / sizes[kept])
            blocks.low[u, kept // BLOCK] = min(blocks.low[u, kept // BLOCK], centroids[u, kept])
            blocks.high[u, kept // BLOCK] = max(blocks.high[u, kept // BLOCK], centroids[u, kept])
        clusters.merged[kept] = clusters.merged[gone] = step
        clusters.partners[kept], clusters.floors[kept] = -1, -np.inf
        clusters.floors[gone], clusters.penalties[gone] = 0, np.inf
        _find_leader(clusters, blocks, kept // BLOCK)
        _find_leader(clusters, blocks, gone // BLOCK)
        step += 1


@kernel(allocates=False, no_cpython_wrapper=True)
def _least(values: np.ndarray, penalties: np.ndarray, rows: np.ndarray) -> int:
    """`first_least`, with ties to the lowest row."""
    best = first_least(values, penalties)
    least, ties = values[best] + penalties[best], 0
    for j in range(len(values)):
        ties += values[j] + penalties[j] == least
    if ties > 1:
        for j in range(len(values)):
            best = j if values[j] + penalties[j] == least and rows[j] < rows[best] else best
    return best


@kernel(allocates=False, no_cpython_wrapper=True)
def _find_leader(clusters: _Clusters, blocks: _Blocks, block: int) -> None:
    part = slice(block * BLOCK, (block + 1) * BLOCK)
    leader = block * BLOCK + _least(clusters.floors[part], clusters.penalties[part], clusters.rows[part])
    blocks.leaders[block], blocks.rows[block] = leader, clusters.rows[leader]
    blocks.floors[block] = clusters.floors[leader] + clusters.penalties[leader]


@kernel(allocates=False, no_cpython_wrapper=True)
def _look(clusters: _Clusters, blocks: _Blocks, scratch: np.ndarray, own: int) -> None:
    """Find the nearest cluster, starting in its own block."""
    centroids, gaps, rows, nearest, least = clusters.centroids, blocks.gaps, clusters.rows, own, np.inf
    for u in range(len(centroids)):
        low, high, value = blocks.low[u], blocks.high[u], centroids[u, own]
        for j in range(len(gaps)):
            gaps[j] = (gaps[j] if u else 0.0) + (max(low[j] - value, 0.0) + max(value - high[j], 0.0)) ** 2
    for turn in range(-1, len(gaps)):
        if turn >= 0 and not (gaps[turn] <= least and turn != own // BLOCK):
            continue
        first = BLOCK * (turn if turn >= 0 else own // BLOCK)
        penalties = clusters.penalties[first : first + BLOCK]
        line = scratch[: len(penalties)]
        for u in range(len(centroids)):
            column, value = centroids[u, first:], centroids[u, own]
            for j in range(len(line)):
                line[j] = (line[j] if u else 0.0) + (column[j] - value) ** 2
        if turn < 0:
            line[own - first] = np.inf
        place = first_least(line, penalties)
        squared = line[place] + penalties[place]
        if squared <= least and squared < np.inf:
            found = first + _least(line, penalties, rows[first : first + BLOCK])
            nearest = found if squared < least or rows[found] < rows[nearest] else nearest
            least = squared
    clusters.partners[own], clusters.floors[own] = nearest, least
