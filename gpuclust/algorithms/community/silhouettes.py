"""Silhouettes of many cuts of one tree, under squared distances.

A row's mean squared distance to a cluster is its squared distance to the centre plus the cluster's variance, and both
follow from sums over the leaves. So a cut costs one search for the two nearest centres.
"""

import numpy as np
import scipy.sparse

from gpuclust.algorithms.community.leaf_tree import sum_rows
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Backend, Detail, Points
from gpuclust.host.grouping import renumber

SCORED_ROWS = 4096


class Silhouettes:
    """Called with each leaf's cluster, it gives the mean of the exact silhouettes of a fixed sample of the rows."""

    def __init__(self, points: Points, leaves: np.ndarray, backend: Backend, random: np.random.Generator) -> None:
        self.backend = backend
        self.present = np.flatnonzero(np.bincount(leaves))
        leaves = renumber(leaves)
        sums = sum_rows(points, leaves, backend)
        lengths = points.squared_to(backend.xp.zeros((1, points.shape[1])), backend.xp.zeros(len(leaves), np.int32))
        self.moments = np.column_stack([to_host(sums.rows), np.bincount(leaves, to_host(lengths)), to_host(sums.mass)])
        rows = np.sort(random.choice(len(leaves), min(len(leaves), SCORED_ROWS), replace=False))
        self.points = backend.points(points.take(backend.asarray(rows)))
        self.leaves = leaves[rows]

    def __call__(self, cut: np.ndarray) -> float:
        cut, asarray = renumber(cut[self.present]), self.backend.asarray
        if not cut.any():
            return 0.0
        moments = scipy.sparse.csc_matrix((np.ones(len(cut)), cut, np.arange(len(cut) + 1))) @ self.moments
        centres = moments[:, :-2] / moments[:, -1:]
        variances = np.maximum(moments[:, -2] / moments[:, -1] - (centres**2).sum(axis=1), 0)
        labels, centres = cut[self.leaves], asarray(centres)
        found = self.points.nearest(centres, detail=Detail.RUNNER_UP, penalties=asarray(variances))
        other = np.where(to_host(found.labels) == labels, to_host(found.runner_up), to_host(found.squared))
        sizes = moments[labels, -1]
        own = to_host(self.points.squared_to(centres, asarray(labels))) + variances[labels]
        own *= sizes / np.maximum(sizes - 1, 1)  # A row's distance to itself does not count.
        return float(np.mean((sizes > 1) * (other - own) / np.maximum(np.maximum(own, other), 1e-12)))
