"""Representative rows: those nearest to the centres of k-means with a centre for each row that is wanted.

The sample is first shared among coarse clusters, in proportion to their sizes, because k-means alone favours rows
that are spread thin. That also makes the time grow as rows x sqrt(n) rather than rows x n.
"""

import math
import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust.algorithms.centroid.kmeans import WORKING_COPIES, KMeans
from gpuclust.backend.arrays import to_host
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.protocol import Detail, Points
from gpuclust.centroids.steps import assign, column_means, label_rows
from gpuclust.curation.quotas import filled_up, proportional_quotas, split_by
from gpuclust.curation.rule import held_rows
from gpuclust.data.executor import Executor, ResidentExecutor

MAX_CENTRES = 1024  # of one k-means
# A cluster is divided further if its quota is above both this and the square root of the sample's size.
MIN_DIVIDED_QUOTA = 16
# k-means sees a random part of a group: this many rows for each centre, and more while they are few and small.
ROWS_PER_CENTRE = 128
FEW_ROWS, FEW_VALUES = 1 << 12, 1 << 21
LABELLED_AT_ONCE = 1 << 15
# With heavy tails, k-means spends its centres on outliers and leaves one cluster with over this fraction of the quota.
# That cluster is divided with twice the centres, or it would shed a few rows at each of many levels.
LOPSIDED_FRACTION = 0.75


class Sampler:
    """Draws the parts of a sample of n rows. Lists of rows are ascending."""

    def __init__(self, executor: Executor, n: int, random: np.random.Generator, progress: Progress) -> None:
        self.executor, self.backend, self.random, self.progress = executor, executor.backend, random, progress
        self.held = held_rows(executor)
        self.max_centres = min(MAX_CENTRES, self.held // (2 * WORKING_COPIES))
        self.max_quota = min(max(MIN_DIVIDED_QUOTA, math.isqrt(n)), self.max_centres)

    def representatives(self, rows: np.ndarray, quota: int, min_clusters: int = 0) -> np.ndarray:
        """`quota` of these rows."""
        if self.max_quota < quota < len(rows):
            count = min(max(-(-2 * quota // self.max_quota), min_clusters), self.max_centres, len(rows))
            parts = [
                self.representatives(part, share, 2 * count if share > LOPSIDED_FRACTION * quota else 0)
                for part, share in self._coarse_shares(rows, quota, count)
            ]
            return np.concatenate(parts)
        chosen = rows if quota == len(rows) else self.kmeans(rows, quota)[1]
        self.progress(quota)
        return filled_up(chosen, rows, quota, self.random)

    def kmeans(self, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """The centres of the clusters that are not empty, and the row nearest to each."""
        few = min(FEW_ROWS, FEW_VALUES // self.executor.shape[1])
        size = min(max(ROWS_PER_CENTRE * k, few), self.held)
        if size < len(rows):
            rows = np.sort(self.random.choice(rows, size, replace=False, shuffle=False))
        held = ResidentExecutor(self.backend, self._points(rows), np.dtype(np.float64), None)
        if k == 1:
            centres = column_means(held)
            labels, squared = assign(held, self.backend.asarray(centres))
        else:
            model = KMeans(k, random_state=int(self.random.integers(2**32)))
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", ConvergenceWarning)  # Few distinct rows are no fault here.
                squared = model.fit_executor(held)
            centres, labels = model.cluster_centers_, model.labels_
        order = np.lexsort((squared, labels))
        clusters, firsts = np.unique(labels[order], return_index=True)
        return centres[clusters], rows[order[firsts]]

    def labels(self, rows: np.ndarray, centres: np.ndarray) -> np.ndarray:
        """The nearest centre of each of any number of rows."""
        on_device = self.backend.asarray(centres)
        if isinstance(self.executor, ResidentExecutor):
            return to_host(self.executor.points.nearest(on_device, self.backend.asarray(rows, np.int64)).labels)
        if 2 * len(rows) > self.executor.shape[0]:
            return self.executor.map(partial(label_rows, on_device, Detail.LABELS))[0][rows]
        blocks = np.array_split(rows, -(-len(rows) // min(self.held, LABELLED_AT_ONCE)))
        return np.concatenate([to_host(self._points(block).nearest(on_device).labels) for block in blocks])

    def _coarse_shares(self, rows: np.ndarray, quota: int, count: int) -> list[tuple[np.ndarray, int]]:
        labels = self.labels(rows, self.kmeans(rows, count)[0])
        if np.bincount(labels).max() == len(rows):  # k-means cannot tell the rows apart, so any split will do.
            labels = np.arange(len(rows)) * count // len(rows)
        return split_by(rows, labels, proportional_quotas(np.bincount(labels), quota))

    def _points(self, rows: np.ndarray) -> Points:
        return self.backend.points(self.executor.take(rows))
