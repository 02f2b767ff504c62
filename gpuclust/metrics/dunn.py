"""Dunn's index (1974)."""

import math
from typing import Any

import numpy as np

from gpuclust.backend import get_backend
from gpuclust.backend.arrays import result_dtype, to_host
from gpuclust.backend.metric import parse_metric
from gpuclust.backend.pairs_protocol import PairIndex
from gpuclust.backend.protocol import Backend
from gpuclust.data.executor import ResidentExecutor
from gpuclust.data.inputs import as_dataset
from gpuclust.metrics.blocks import sorted_blocks
from gpuclust.metrics.partition import NOISE, Partition, centroids
from gpuclust.neighbors.index import open_index


def dunn_score(
    X: Any, labels: Any, *, metric: Any = "euclidean", noise: str = "cluster", device: str = "auto", **options: Any
) -> float:
    """The least distance between rows of different clusters, over the greatest between rows of one. Higher is better.

    It is 0 if two clusters share a point, and otherwise infinite if each cluster is copies of one point.
    The parameters are those of `silhouette_samples`.

    Examples
    --------
    >>> from gpuclust.metrics import dunn_score
    >>> dunn_score([[0], [2], [10], [11]], [0, 0, 1, 1])
    4.0
    """
    parsed, backend, dataset = parse_metric(metric, None, options), get_backend(device), as_dataset(X)
    partition = Partition.of(labels, len(dataset), noise, "Dunn's index")
    with backend.active():
        index = open_index(dataset, backend, parsed, "Dunn's index")
        if not (separation := _least_separation(index, backend, partition)):
            return 0.0
        diameter = _greatest_diameter(index, backend, partition, result_dtype(dataset.dtype))
    return separation / diameter if diameter else math.inf


def _least_separation(index: PairIndex, backend: Backend, partition: Partition) -> float:
    xp, left_out = backend.xp, partition.codes == NOISE
    # Any edge to a row that is left out weighs at least that row's core distance.
    core = backend.asarray(np.where(left_out, np.inf, 0))
    components = backend.asarray(np.maximum(partition.codes, 0), np.int64)
    rows, ceiling = np.flatnonzero(~left_out), math.inf
    # Only the lightest edge of all matters, so a few rows first give every cluster a ceiling.
    for part in (rows[:: max(1, len(rows) // 256)], rows):
        found = index.nearest_other(components, core, backend.asarray(part), xp.full(index.size, ceiling))
        ceiling = float(to_host(found.reduced)[to_host(found.rows) >= 0].min(initial=ceiling))
    return float(index.metric.distance(np.float64(ceiling)))


def _greatest_diameter(index: PairIndex, backend: Backend, partition: Partition, dtype: np.dtype[Any]) -> float:
    """Two rows are no farther apart than the sum of their distances to their centroid, so the outermost go first."""
    radii = np.full(index.size, np.inf)
    if index.metric.squares:
        radii = np.sqrt(centroids(ResidentExecutor(backend, index.points, dtype, None), partition)[1]) * (1 + 1e-9)
    blocks, greatest = sorted_blocks(backend, partition.codes, -radii), 0.0
    block_radii = np.array([radii[to_host(block.rows)].max() for block in blocks])
    for number, rows in enumerate(blocks):
        for other in range(number, len(blocks)):
            columns = blocks[other]
            if columns.first > rows.last:
                break
            if (
                not index.metric.squares
                or index.metric.distance((block_radii[number] + block_radii[other]) ** 2) > greatest
            ):
                distances = index.distances(rows.rows, columns.rows, dtype=dtype)
                if rows.first != columns.last:
                    distances = backend.xp.where(rows.codes[:, None] == columns.codes, distances, 0)
                greatest = max(greatest, float(distances.max()))
    return greatest
