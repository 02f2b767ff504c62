"""Rows grouped by label, and how central each is to its group."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.config import memory_budget
from gpuclust.data.binding import open_executor
from gpuclust.data.dataset import Dataset
from gpuclust.data.inputs import as_dataset
from gpuclust.metrics.earth import SphereDataset
from gpuclust.metrics.partition import Partition, centroid_bytes, centroids, rank_labels


class Groups(NamedTuple):
    """Rows grouped by label. Noise, if there is any, is a group but not a cluster."""

    labels: np.ndarray  # those that occur, ascending
    codes: np.ndarray  # for each row, the place of its label in `labels`
    sizes: np.ndarray
    is_cluster: np.ndarray

    @classmethod
    def of(cls, row_labels: np.ndarray, has_noise: bool = True) -> Groups:
        labels, codes, sizes = rank_labels(row_labels)
        is_cluster = labels != -1 if has_noise and labels.dtype.kind == "i" else np.ones(len(labels), bool)
        return cls(labels, codes, sizes, is_cluster)

    @property
    def clusters(self) -> int:
        return int(self.is_cluster.sum())

    @property
    def noise(self) -> int:
        return int(self.sizes[~self.is_cluster].sum())


def lowest_rows(groups: Groups, ranks: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` rows of lowest rank from each cluster, by cluster and then by rank, with ties to the earlier row.

    Only a row that beats its cluster's last place so far is ever sorted, which few rows do.
    """
    kept, bar = np.empty(0, np.int64), np.where(groups.is_cluster, np.inf, -np.inf)
    step = max(2**14, 4 * count * len(bar))
    for start in range(0, len(ranks), step):
        block = slice(start, start + step)
        rows = np.concatenate([kept, start + np.flatnonzero(ranks[block] < bar[groups.codes[block]])])
        rows = rows[np.lexsort((ranks[rows], groups.codes[rows]))]
        codes = groups.codes[rows]
        places = np.arange(len(rows)) - np.searchsorted(codes, codes)
        kept, last = rows[places < count], places == count - 1
        bar[codes[last]] = ranks[rows[last]]
    return kept


def distance_to_means(rows: Any, groups: Groups, metric: Any, device: str = "auto") -> np.ndarray | None:
    """Each row's distance to the mean of its cluster, in two passes; NaN for noise, and None if rows have no mean.

    It is 1 - cosine under that metric, an angle under haversine, and Euclidean otherwise. It is also None for
    sparse rows whose dense means would not fit the budget.
    """
    if metric in ("precomputed", "bit_hamming", "bit_jaccard") or rows.dtype == object:
        return None
    dataset: Dataset = SphereDataset(as_dataset(rows)) if metric == "haversine" else as_dataset(rows)
    if dataset.sparse() is not None and centroid_bytes(len(groups.sizes), dataset.shape[1]) > memory_budget() / 2:
        return None
    spherical, backend = metric in ("cosine", "haversine"), get_backend(device)
    with backend.active():
        executor = open_executor(dataset, backend, unit_rows=spherical, one_pass=True, keep_sparse=True)
        _, squared = centroids(executor, Partition(groups.codes, groups.sizes), spherical)
    squared[~groups.is_cluster[groups.codes]] = np.nan
    if metric == "haversine":
        return 2 * np.arcsin(np.minimum(np.sqrt(squared) / 2, 1))
    return squared / 2 if spherical else np.sqrt(squared)
