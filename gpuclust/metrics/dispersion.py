"""Indices that compare the spread about each centroid with the distances between centroids. Both stream."""

from collections.abc import Callable
from typing import Any

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import to_host
from gpuclust.backend.metric import Metric, parse_metric
from gpuclust.data.binding import open_executor
from gpuclust.data.executor import Executor
from gpuclust.data.inputs import as_dataset
from gpuclust.metrics.partition import ROW_RANGE_VALUES, Partition, centroids, cluster_means
from gpuclust.neighbors.index import index_of


def calinski_harabasz_score(
    X: Any, labels: Any, *, metric: str = "euclidean", noise: str = "cluster", device: str = "auto"
) -> float:
    """The variance between clusters over that within them. Higher is better.

    With `metric="cosine"`, rows are first scaled to unit length. The label -1 is one more cluster, as in
    scikit-learn, or with `noise="exclude"` its rows are left out.
    """
    return _score(calinski_harabasz, "The Calinski-Harabasz index", X, labels, metric, noise, device)


def davies_bouldin_score(
    X: Any, labels: Any, *, metric: str = "euclidean", noise: str = "cluster", device: str = "auto"
) -> float:
    """The mean over clusters of the worst ratio of two clusters' radii to their distance. Lower is better.

    `metric` and `noise` are as in `calinski_harabasz_score`.
    """
    return _score(davies_bouldin, "The Davies-Bouldin index", X, labels, metric, noise, device)


def calinski_harabasz(executor: Executor, partition: Partition) -> float:
    means, squared = centroids(executor, partition)
    means, sizes, within = to_host(means), partition.sizes, squared.sum()
    n, k = sizes.sum(), len(sizes)
    between = sizes @ np.square(means - sizes @ means / n).sum(axis=1)
    # The ratio is undefined without any spread; 1 is scikit-learn's value for it.
    return float(between / (k - 1) / (within / (n - k))) if within else 1.0


def davies_bouldin(executor: Executor, partition: Partition) -> float:
    backend, xp, k = executor.backend, executor.backend.xp, len(partition.sizes)
    means, squared = centroids(executor, partition)
    radii = backend.asarray(cluster_means(partition, np.sqrt(squared)))
    index, total = index_of(backend.points(means), backend, Metric()), 0.0
    row_range = max(1, backend.block_values(ROW_RANGE_VALUES) // k)
    for start in range(0, k, row_range):
        apart = index.distances(xp.arange(start, min(start + row_range, k)))
        # As in scikit-learn, clusters with the same centroid are not compared.
        ratios = (radii[start : start + row_range, None] + radii) / xp.where(apart > 0, apart, np.inf)
        total += float(ratios.max(axis=1).sum())
    return total / k


def _score(
    index: Callable[[Executor, Partition], float], name: str, X: Any, labels: Any, metric: str, noise: str, device: str
) -> float:
    unit_rows = parse_metric(metric, allowed=("euclidean", "cosine")).unit_rows
    backend, dataset = get_backend(device), as_dataset(X)
    partition = Partition.of(labels, len(dataset), noise, name)
    with backend.active():
        return index(open_executor(dataset, backend, unit_rows=unit_rows, keep_sparse=True), partition)
