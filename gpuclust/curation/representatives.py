"""Representative rows: those nearest to the centres of k-means with a centre for each row that is wanted.

A large sample is first shared among coarse clusters, in proportion to their sizes. That keeps it proportional, which
k-means alone is not, and makes the time grow with the rows rather than with rows x centres.
"""

import warnings
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning

from gpuclust.algorithms.centroid.kmeans import WORKING_COPIES, KMeans
from gpuclust.backend.arrays import to_host
from gpuclust.backend.coarse_quantizer import TRAINING_ROWS_PER_CENTRE, train_centres
from gpuclust.backend.pairs_protocol import Progress
from gpuclust.backend.protocol import Array, Detail, Points
from gpuclust.backend.routes import take_route
from gpuclust.centroids.steps import assign, column_means, label_rows
from gpuclust.curation.quotas import proportional_quotas, split_by
from gpuclust.curation.rule import held_rows
from gpuclust.data.executor import Executor, ResidentExecutor

MAX_CENTRES = 1024  # of one k-means
MAX_COARSE_CLUSTERS = 256
# k-means sees a random part of a group: this many rows for each centre, and at least MIN_TRAINING_ROWS.
ROWS_PER_CENTRE = 128
MIN_TRAINING_ROWS = 1 << 15


class Sampler:
    def __init__(self, executor: Executor, random: np.random.Generator, progress: Progress) -> None:
        self.executor, self.backend, self.random, self.progress = executor, executor.backend, random, progress
        self.held = held_rows(executor)
        self.max_centres = min(MAX_CENTRES, self.held // (2 * WORKING_COPIES))

    def representatives(self, rows: np.ndarray, quota: int) -> np.ndarray:
        """`quota` of these rows."""
        if quota == len(rows):
            self.progress(quota)
            return rows
        preferred = "k-means" if quota <= self.max_centres else "coarse clusters"
        if take_route("sample", preferred, ["coarse clusters"] if quota > 3 else []) == "coarse clusters":
            return np.concatenate([self.representatives(*share) for share in self._coarse_shares(rows, quota)])
        rows = self.training_rows(rows, quota)
        nearest = self.kmeans(rows, quota)[1]
        self.progress(quota)
        # Clusters are empty only if there are too few distinct rows, and then copies make up the number.
        return np.append(nearest, self.random.choice(np.setdiff1d(rows, nearest), quota - len(nearest), replace=False))

    def training_rows(self, rows: np.ndarray, k: int) -> np.ndarray:
        return self._draw(rows, max(ROWS_PER_CENTRE * k, MIN_TRAINING_ROWS))

    def kmeans(self, rows: np.ndarray, k: int) -> tuple[np.ndarray, np.ndarray]:
        """For rows that can be held: the centres of the clusters that are not empty, and the row nearest to each."""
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

    def labels(self, rows: np.ndarray, centres: Array) -> np.ndarray:
        """The nearest centre of each of any number of ascending rows."""
        if len(rows) == self.executor.shape[0]:
            return self.executor.map(partial(label_rows, centres, Detail.LABELS))[0]
        blocks = np.array_split(rows, -(-len(rows) // min(self.held, MIN_TRAINING_ROWS)))
        return np.concatenate([to_host(self._points(block).nearest(centres).labels) for block in blocks])

    def _coarse_shares(self, rows: np.ndarray, quota: int) -> list[tuple[np.ndarray, int]]:
        count = min(max(2, 4 * quota // self.max_centres), MAX_COARSE_CLUSTERS, self.max_centres)
        training = self._points(self._draw(rows, 8 * TRAINING_ROWS_PER_CENTRE * count))
        labels = self.labels(rows, train_centres(self.backend.xp, training, count, self.random))
        if np.bincount(labels).max() > 0.99 * len(rows):  # Nearly all are copies of one row, so any split will do.
            labels = np.arange(len(rows)) * count // len(rows)
        return split_by(rows, labels, proportional_quotas(np.bincount(labels), quota))

    def _draw(self, rows: np.ndarray, size: int) -> np.ndarray:
        size = min(size, self.held)
        return rows if size >= len(rows) else np.sort(self.random.choice(rows, size, replace=False, shuffle=False))

    def _points(self, rows: np.ndarray) -> Points:
        return self.backend.points(self.executor.take(rows))
