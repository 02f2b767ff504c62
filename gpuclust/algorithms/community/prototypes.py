"""Placing new rows: the means of the leaves, and how far from them the fitted rows lie."""

from __future__ import annotations

from functools import partial
from typing import NamedTuple

import numpy as np

from gpuclust.algorithms.community.leaf_tree import sum_rows
from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array, Backend, Detail, Points
from gpuclust.data.executor import Chunk, Executor

# This fraction of the fitted rows, each left out, is past the threshold. New rows are a little more often (2 to 2.5%),
# as they had no part in forming the leaves.
FALSE_ALARMS = 0.018
CALIBRATION_ROWS = 16384
# A row is as far from a leaf as its squared distance to the mean, less this fraction of the leaf's variance.
# Without it, the usual rows of loose leaves would use up the false alarms.
VARIANCE_DISCOUNT = 0.5


class Prototypes(NamedTuple):
    """On the host."""

    origin: np.ndarray  # (d,) float64
    scale: float
    offsets: np.ndarray  # (leaves, d) float32: each mean less the origin, over the scale
    variances: np.ndarray  # each leaf's mean squared distance to its mean
    threshold: float  # rows that are farther than this from every leaf are unknown

    def take(self, leaves: np.ndarray) -> Prototypes:
        return self._replace(offsets=self.offsets[leaves], variances=self.variances[leaves])

    def nearest(self, executor: Executor) -> tuple[np.ndarray, np.ndarray]:
        """Each row's nearest leaf, and its outlier score."""
        centres = self.origin + self.scale * self.offsets.astype(np.float64)
        discounts = VARIANCE_DISCOUNT * self.variances
        leaves, squared = executor.map(partial(_nearest, centres, discounts.max() - discounts))
        return leaves, outlier_scores(np.maximum(squared - discounts.max(), 0), self.threshold)


def _nearest(centres: np.ndarray, penalties: np.ndarray, chunk: Chunk) -> tuple[Array, ...]:
    asarray = chunk.backend.asarray
    return chunk.points.nearest(asarray(centres), detail=Detail.DISTANCES, penalties=asarray(penalties))[:2]


def outlier_scores(distances: np.ndarray, threshold: float) -> np.ndarray:
    """Distances as float32 in [0, 1], with the threshold at 0.5."""
    total = distances + threshold
    return np.divide(distances, total, out=np.zeros(len(total)), where=total > 0).astype(np.float32)


def threshold_of(distances: np.ndarray) -> float:
    return float(np.quantile(distances, 1 - FALSE_ALARMS, method="higher"))


def fit_prototypes(
    points: Points, rows: np.ndarray, leaves: np.ndarray, backend: Backend, random: np.random.Generator
) -> Prototypes:
    """The prototypes of these rows. The threshold comes from a sample of them, each left out of its leaf."""
    numbers = backend.asarray(rows)
    sums = sum_rows(points, leaves, backend, numbers)
    centres, sizes = sums.rows / sums.mass[:, None], to_host(sums.mass)
    squared = to_host(points.squared_to(centres, backend.asarray(leaves), numbers))
    variances = np.bincount(leaves, squared) / sizes
    discounts = VARIANCE_DISCOUNT * variances

    sample = np.sort(random.choice(len(rows), min(len(rows), CALIBRATION_ROWS), replace=False))
    penalties = backend.asarray(discounts.max() - discounts)
    found = points.nearest(centres, backend.asarray(rows[sample]), Detail.RUNNER_UP, penalties)
    own, squared = leaves[sample], squared[sample]
    to_other = (
        np.where(to_host(found.labels) == own, to_host(found.runner_up), to_host(found.squared)) - discounts.max()
    )
    # Without one of its m rows, a leaf's mean is m / (m - 1) times as far from that row.
    size, others = sizes[own], np.maximum(sizes[own] - 1, 1)
    variance_without = (variances[own] - squared / others) * size / others
    to_own = np.where(size > 1, squared * (size / others) ** 2 - VARIANCE_DISCOUNT * variance_without, np.inf)
    threshold = threshold_of(np.maximum(np.minimum(to_own, to_other), 0)) if len(rows) > 1 else 0.0

    centres = to_host(centres)
    origin = centres.mean(axis=0)
    scale = float(np.abs(centres - origin).max()) or 1.0
    return Prototypes(origin, scale, ((centres - origin) / scale).astype(np.float32), variances, threshold)
