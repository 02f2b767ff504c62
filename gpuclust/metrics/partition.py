"""Checked labels, and the centroids of their clusters."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend.arrays import to_host
from gpuclust.backend.protocol import Array
from gpuclust.config import require_memory
from gpuclust.data.executor import Chunk, Executor
from gpuclust.errors import RowError

NOISE = -1
# Rows are widened to float64 in blocks of about this many values.
ROW_RANGE_VALUES = 2**20


class Partition(NamedTuple):
    """Clusters numbered from 0, none of them empty."""

    codes: np.ndarray  # (n,) int32, NOISE for a row that is left out
    sizes: np.ndarray  # (k,) int64

    @classmethod
    def of(cls, labels: Any, n: int, noise: str, index: str) -> Partition:
        """Check the labels of n rows for the named `index`, which needs 2 clusters and a cluster of 2 rows."""
        check_noise_rule(noise, "cluster", "exclude")
        labels = as_labels(labels, "labels")
        if len(labels) != n:
            raise ValueError(f"There are {len(labels):,} labels for {n:,} rows.")
        kept = labels != NOISE if noise == "exclude" else np.ones(n, bool)
        codes = np.full(n, NOISE, np.int32)
        _, codes[kept], sizes = rank_labels(labels[kept])
        if not 2 <= len(sizes) < sizes.sum():
            raise ValueError(
                f"{index} needs at least 2 clusters, and fewer clusters than rows, but the labels give "
                f"{len(sizes):,} cluster{'s' * (len(sizes) != 1)} of {sizes.sum():,} rows in all."
            )
        return cls(codes, sizes)

    def of_chunk(self, chunk: Chunk) -> np.ndarray:
        return self.codes[chunk.start : chunk.start + chunk.points.shape[0]]


def rank_labels(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The distinct labels, each row's int32 rank among them, and their counts. Small whole numbers need no sort."""
    if labels.dtype.kind not in "iu" or not len(labels) or labels.min() < NOISE or labels.max() > len(labels):
        distinct, ranks, counts = np.unique(labels, return_inverse=True, return_counts=True)
        return distinct, ranks.astype(np.int32), counts
    counts = np.bincount(places := np.add(labels, 1, dtype=np.intp))
    ranks = (np.cumsum(counts > 0, dtype=np.int32) - 1)[places]
    return (np.flatnonzero(counts) - 1).astype(labels.dtype), ranks, counts[counts > 0]


def check_noise_rule(noise: str, *allowed: str) -> None:
    if noise not in allowed:
        raise ValueError(f"noise must be one of {', '.join(map(repr, allowed))}, not {noise!r}.")


def as_labels(labels: Any, name: str) -> np.ndarray:
    """A host vector of numbers or text, with none missing."""
    labels = to_host(labels)
    labels = labels[:, 0] if labels.ndim == 2 and labels.shape[1] == 1 else labels
    if labels.ndim != 1:
        raise ValueError(f"{name} must be 1D, with one label for each row, but has shape {labels.shape}.")
    if labels.dtype.kind in "fO":
        missing = np.isnan(labels) if labels.dtype.kind == "f" else [x is None or (x == x) is not True for x in labels]
        if np.any(missing):
            raise RowError(int(np.argmax(missing)), "is missing or NaN", name)
    return np.array(labels.tolist()) if labels.dtype == object else labels


def centroids(executor: Executor, partition: Partition, spherical: bool = False) -> tuple[Array, np.ndarray]:
    """The (k, d) means on the device, and on the host each row's squared distance to its own (0 if left out).

    If `spherical`, the means are scaled to unit length.
    """
    xp, k = executor.backend.xp, len(partition.sizes)
    if executor.is_sparse:  # Dense rows are at least as large as their centroids, and were checked.
        job = f"Keeping {k:,} centroids of {executor.shape[1]:,} dimensions"
        require_memory(centroid_bytes(k, executor.shape[1]), job, "raise the budget", executor.backend.memory_budget())
    sums, mass = executor.fold(partial(_add_members, partition), (xp.zeros((k, executor.shape[1])), xp.zeros(k)))
    means = sums / (xp.maximum(xp.sqrt(xp.square(sums).sum(axis=1)), 1e-300) if spherical else mass)[:, None]
    (squared,) = executor.map(partial(_squared_to_own, partition, means))
    return means, np.where(partition.codes == NOISE, 0, squared)


def centroid_bytes(k: int, d: int) -> int:
    return 3 * 8 * k * d


def cluster_means(partition: Partition, values: np.ndarray) -> np.ndarray:
    return np.bincount(partition.codes + 1, values)[1:] / partition.sizes


def _add_members(partition: Partition, chunk: Chunk, total: tuple[Array, Array]) -> None:
    chunk.points.add_sums(total[0], total[1], chunk.backend.asarray(partition.of_chunk(chunk)))


def _squared_to_own(partition: Partition, means: Array, chunk: Chunk) -> tuple[Array]:
    return (chunk.points.squared_to(means, chunk.backend.asarray(np.maximum(partition.of_chunk(chunk), 0))),)
