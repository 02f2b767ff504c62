"""What STING and WaveCluster share: their parameters, and the clusters of cells."""

import numpy as np

from gpuclust.algorithms.base import Estimator
from gpuclust.backend.protocol import Backend
from gpuclust.sklearn_private import POSITIVE_INTEGER, StrOptions
from gpuclust.structures import cells

COUNT_OR_AUTO = [StrOptions({"auto"}), POSITIVE_INTEGER]
GRID_CONSTRAINTS = {
    **Estimator._parameter_constraints,
    "n_cells": [*COUNT_OR_AUTO, "array-like"],
    "min_cluster_size": COUNT_OR_AUTO,
    "borders": ["boolean"],
    "bounds": ["array-like", None],
}
FEWER_COLUMNS = "use fewer cells or fewer columns (PCA), or CLIQUE or HDBSCAN, which need no full grid"


def label_cells(
    backend: Backend,
    coordinates: np.ndarray,
    density: np.ndarray,
    threshold: float,
    min_cluster_size: float | str,
    n: int,
    borders: bool,
) -> np.ndarray:
    """The cluster of each cell, or -1: regions of cells that have the density `threshold`, out of n rows.

    Under "auto", a cluster must be larger than chance makes one, or hold a large fraction of the rows.
    """
    if isinstance(min_cluster_size, str):
        min_cluster_size = min(2 * cells.typical(density[density > 0]), n / 20)
    dense, labels = density >= threshold, np.full(len(density), -1, np.int32)
    labels[dense] = cells.label_regions(backend, coordinates[dense], density[dense], min_cluster_size)
    return cells.with_borders(backend, coordinates, labels) if borders else labels
