"""CURE's merging: clusters are as far apart as their nearest representatives.

The closest pair is found as in closest_pair.py, with no matrix. A cluster is a linked list of rows that starts at
its lowest. It has no more representatives than rows, so they are stored in the slots of the first rows of its list.
"""

from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.hierarchical.closest_pair import Candidates, forget
from gpuclust.algorithms.hierarchical.distance_matrix import first_least, in_steps
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.protocol import Backend, Points
from gpuclust.host.jit import kernel
from gpuclust.host.rows import squared_distance
from gpuclust.host.simd import load, minimum, multiply_add, splat, store

PANEL = 16


class _Clusters(NamedTuple):
    rows: np.ndarray  # (n, d) float64
    following: np.ndarray  # the next row in each row's list, or -1
    owners: np.ndarray  # the cluster of each row
    sizes: np.ndarray  # by cluster; 0 if it is gone
    slots: np.ndarray  # (n / PANEL, d, PANEL): the representatives
    vacant: np.ndarray  # infinite for a slot that holds none, else 0
    shrink: float
    own: np.ndarray  # scratch: (most representatives, d)
    mean: np.ndarray  # scratch: (d,)
    line: np.ndarray  # scratch: a value for each slot


class Merger:
    """The clusters of a sample, which start as single rows."""

    def __init__(self, points: Points, backend: Backend, representatives: int, shrink: float) -> None:
        rows = to_host(points.take())
        (n, d), padding = rows.shape, -len(rows) % PANEL
        slots = np.pad(rows, ((0, padding), (0, 0))).reshape(-1, PANEL, d).transpose(0, 2, 1).copy()
        vacant = np.pad(np.zeros(n), (0, padding), constant_values=np.inf)
        scratch = np.empty((min(representatives, n), d)), np.empty(d), np.empty(n + padding)
        self.clusters = _Clusters(
            rows, np.full(n, -1), np.arange(n), np.ones(n, np.int64), slots, vacant, float(shrink), *scratch
        )
        self.candidates = Candidates(np.full(n, -1), np.zeros(n), np.zeros(n))
        if n > 1:
            reduced, nearest = backend.pairs.index(points, Metric()).neighbors(1)
            self.candidates.floors[:], self.candidates.partners[:] = to_host(reduced)[:, 0], to_host(nearest)[:, 0]

    @property
    def count(self) -> int:
        return int(np.count_nonzero(self.clusters.sizes))

    def merge_until(self, count: int, progress: Progress) -> None:
        steps, clusters = max(self.count - count, 0), self.clusters
        work = len(clusters.rows) * (clusters.own.size // 4 + 4)
        in_steps(
            lambda start, stop: _merge_closest(clusters, self.candidates, stop - start),
            steps,
            work,
            lambda fraction: progress(fraction * steps / len(clusters.rows)),
        )

    def drop_small(self, size: int, keep: int) -> None:
        """Drop the clusters of up to `size` rows, unless that leaves under `keep` or copies are still being merged."""
        sizes, alive = self.clusters.sizes, self.clusters.sizes > 0
        if np.count_nonzero(sizes > size) < keep or self.count < 2:
            return
        if self.candidates.floors[_closest(self.clusters, self.candidates)] > 0:
            small = alive & (sizes <= size)
            self.clusters.vacant[: len(sizes)][small[self.clusters.owners]] = np.inf
            self.candidates.partners[small[self.candidates.partners]] = -1
            self.candidates.penalties[small], sizes[small] = np.inf, 0

    def representatives(self) -> tuple[np.ndarray, np.ndarray]:
        """All representatives, and the cluster of each, in the order of the clusters."""
        used = np.flatnonzero(self.clusters.vacant == 0)
        used = used[np.argsort(self.clusters.owners[used], kind="stable")]
        return self.clusters.slots[used // PANEL, :, used % PANEL], self.clusters.owners[used]


@kernel(allocates=False)
def _merge_closest(clusters: _Clusters, candidates: Candidates, steps: int) -> None:
    for _ in range(steps):
        first = _closest(clusters, candidates)
        kept, gone = min(first, candidates.partners[first]), max(first, candidates.partners[first])
        forget(candidates, kept, gone)
        last = kept
        while clusters.following[last] >= 0:
            last = clusters.following[last]
        clusters.following[last] = gone
        clusters.sizes[kept] += clusters.sizes[gone]
        clusters.sizes[gone] = 0
        _scatter(clusters, kept)


@kernel(allocates=False)
def _closest(clusters: _Clusters, candidates: Candidates) -> int:
    """A cluster of the closest pair."""
    while True:
        first = first_least(candidates.floors, candidates.penalties)
        if candidates.partners[first] >= 0:
            return first
        _look(clusters, candidates, first)


@kernel(allocates=False)
def _look(clusters: _Clusters, candidates: Candidates, cluster: int) -> None:
    slots, own, line, d = clusters.slots, clusters.own, clusters.line, len(clusters.mean)
    count, slot = min(clusters.sizes[cluster], len(own)), cluster
    for t in range(count):
        for u in range(d):
            own[t, u] = slots[slot // PANEL, u, slot % PANEL]
        slot = clusters.following[slot]
    for first in range(0, len(line), PANEL):
        low_a = low_b = low_c = low_e = splat(np.inf)
        for t in range(count):
            a = b = c = e = splat(0.0)
            for u in range(d):
                value, at = splat(own[t, u]), first * d + u * PANEL
                gap_a, gap_b = load(slots, at) - value, load(slots, at + 4) - value
                gap_c, gap_e = load(slots, at + 8) - value, load(slots, at + 12) - value
                a, b = multiply_add(gap_a, gap_a, a), multiply_add(gap_b, gap_b, b)
                c, e = multiply_add(gap_c, gap_c, c), multiply_add(gap_e, gap_e, e)
            low_a, low_b, low_c, low_e = minimum(low_a, a), minimum(low_b, b), minimum(low_c, c), minimum(low_e, e)
        store(line, first, low_a)
        store(line, first + 4, low_b)
        store(line, first + 8, low_c)
        store(line, first + 12, low_e)
    slot = cluster
    for _ in range(count):
        line[slot], slot = np.inf, clusters.following[slot]
    nearest = first_least(line, clusters.vacant)
    candidates.partners[cluster], candidates.floors[cluster] = clusters.owners[nearest], line[nearest]


@kernel(allocates=False)
def _scatter(clusters: _Clusters, cluster: int) -> None:
    """Choose the row farthest from the mean, then each time the row farthest from those chosen, and shrink them."""
    rows, following, mean, gaps = clusters.rows, clusters.following, clusters.mean, clusters.line
    for u in range(len(mean)):
        mean[u] = 0
    row = cluster
    while row >= 0:
        clusters.owners[row], clusters.vacant[row] = cluster, np.inf
        for u in range(len(mean)):
            mean[u] += rows[row, u] - rows[cluster, u]
        row = following[row]
    for u in range(len(mean)):
        mean[u] = rows[cluster, u] + mean[u] / clusters.sizes[cluster]
    slot, latest = cluster, mean
    for t in range(min(clusters.sizes[cluster], len(clusters.own))):
        row = chosen = cluster
        while row >= 0:
            gap = squared_distance(rows[row], latest)
            gaps[row] = gap if t < 2 else min(gaps[row], gap)
            if gaps[row] > gaps[chosen] or (gaps[row] == gaps[chosen] and row < chosen):
                chosen = row
            row = following[row]
        latest = rows[chosen]
        for u in range(len(mean)):
            clusters.slots[slot // PANEL, u, slot % PANEL] = latest[u] + clusters.shrink * (mean[u] - latest[u])
        clusters.vacant[slot], slot = 0, following[slot]
